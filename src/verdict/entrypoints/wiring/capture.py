"""Capturing provider calls."""

from verdict.adapters.capture.instrumentation import PROVIDERS, Instrumentation

__all__ = ["PROVIDERS", "Instrumentation"]
