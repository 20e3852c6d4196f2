"""Why a receiver turns a request away. Each protocol renders the reason in its own form."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from verdict.domain.errors import StoreUnavailableError

_log = logging.getLogger("verdict")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class RefusalError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = _HEADERS.get(status, {})


class InFlight:
    """Bounds the requests being handled, and with them the memory. Routes that share one share the bound."""

    def __init__(self, limit: int) -> None:
        self._free = limit

    @contextmanager
    def place(self) -> Iterator[None]:
        """Refuses with 503, which senders retry, if there is no place or if the block finds the store busy."""
        if not self._free:
            raise RefusalError(
                503, "Too many requests are in flight. Nothing was stored; send this one again"
            )
        self._free -= 1
        try:
            yield
        except StoreUnavailableError as error:
            # Its message names the store, which is no business of a sender.
            _log.warning("%s", error)
            raise RefusalError(503, "The store is busy or unreachable. Send this request again") from None
        finally:
            self._free += 1
