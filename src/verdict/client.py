"""The client that `verdict.init` makes."""

from verdict.entrypoints.sdk.client import VerdictClient
from verdict.entrypoints.sdk.setup import get_client, init, shutdown

__all__ = ["VerdictClient", "get_client", "init", "shutdown"]
