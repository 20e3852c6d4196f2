"""Writing and reading a spool. This module stays light, since `init` loads it."""

from verdict.adapters.spool.directory import SpoolDirectory, SpoolImport
from verdict.adapters.spool.writer import SpoolWriter

__all__ = ["SpoolDirectory", "SpoolImport", "SpoolWriter"]
