"""The client that `verdict.init` makes."""

from verdict.entrypoints.sdk.client import VerdictClient, get_client
from verdict.entrypoints.sdk.setup import init, shutdown

__all__ = ["VerdictClient", "get_client", "init", "shutdown"]
