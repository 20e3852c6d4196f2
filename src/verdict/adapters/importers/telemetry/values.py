from verdict.adapters.values import Fields

__all__ = ["Fields"]
