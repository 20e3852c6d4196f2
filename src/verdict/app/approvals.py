"""Reading a server's files, spending money and deleting are done only as they were just previewed."""

import asyncio
from typing import Any

from msgspec import Struct

from verdict.domain.errors import InputError

FRESH_MINUTES = 15


class _Previewed(Struct, frozen=True):
    subject: object
    held: Any
    expiry: asyncio.TimerHandle


class Approvals:
    """Of each kind, a tenant's latest preview can be approved, once. Nothing here is stored."""

    def __init__(self, fresh_seconds: float = FRESH_MINUTES * 60) -> None:
        self._fresh_seconds = fresh_seconds
        self._previews: dict[tuple[str, str], _Previewed] = {}

    def offer(self, tenant_id: str, kind: str, subject: object, held: object = None) -> None:
        key = tenant_id, kind
        self._drop(key)
        expiry = asyncio.get_running_loop().call_later(self._fresh_seconds, self._drop, key)
        self._previews[key] = _Previewed(subject, held, expiry)

    def approve(self, tenant_id: str, kind: str, subject: object) -> Any:
        """Returns what the preview held."""
        previewed = self._previews.get((tenant_id, kind))
        if previewed is None or previewed.subject != subject:
            raise InputError(
                f"Preview exactly this first. A preview can be approved once, within {FRESH_MINUTES} minutes"
            )
        self._drop((tenant_id, kind))
        return previewed.held

    def held(self, tenant_id: str, kind: str) -> Any:
        """What the latest preview holds, for another preview of the same thing. It approves nothing."""
        previewed = self._previews.get((tenant_id, kind))
        return previewed and previewed.held

    def _drop(self, key: tuple[str, str]) -> None:
        if previewed := self._previews.pop(key, None):
            previewed.expiry.cancel()
