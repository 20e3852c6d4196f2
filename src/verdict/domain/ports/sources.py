from datetime import datetime
from typing import Protocol

from msgspec import Struct


class ObservedSource(Struct, frozen=True):
    """`source` is None for calls that name none, as the SDK's do. Times are when the records started."""

    source: str | None
    count: int
    first: datetime
    last: datetime


class ObservedSources(Struct, frozen=True):
    """The largest first. A run's calls are among the traces, so the two are never added up."""

    traces: list[ObservedSource]
    runs: list[ObservedSource]


class SourceReads(Protocol):
    async def observed(self, tenant_id: str) -> ObservedSources: ...

    async def has_several_tenants(self) -> bool:
        """Whether more than one tenant has records or a schedule. It reveals nothing else about them."""
