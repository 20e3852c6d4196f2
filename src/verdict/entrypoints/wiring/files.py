"""The reader of `verdict import file`."""

from verdict.adapters.importers.files import FileReader

__all__ = ["FileReader"]
