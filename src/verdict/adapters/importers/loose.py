from verdict.adapters.values import mapping as as_object
from verdict.adapters.values import objects as as_objects

__all__ = ["as_object", "as_objects"]
