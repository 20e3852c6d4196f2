from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol

from verdict.domain.service.notices import Delivery, Notice, Positions
from verdict.domain.service.schedule import ServiceState


class ServiceStates(Protocol):
    async def state(self, tenant_id: str) -> ServiceState: ...

    async def change(self, tenant_id: str, changed: Callable[[ServiceState], ServiceState]) -> ServiceState:
        """Applies `changed` with no other writer in between, and returns the state as it was before."""


class NoticeOutbox(Protocol):
    async def positions(self, tenant_id: str) -> Positions: ...

    async def given_cluster_names(self, tenant_id: str) -> dict[str, str]:
        """By cluster ID, the names that came from a person or an intent key, and not from prompts."""

    async def findings_after(self, tenant_id: str, position: int) -> tuple[dict[str, int], int]:
        """How many runs have each finding among those analysed after `position`, and the new position."""

    async def add(
        self, tenant_id: str, deliveries: Sequence[Delivery], old: Positions, new: Positions
    ) -> None:
        """Commits both together, or nothing if another service has already moved on from `old`."""

    async def claim(
        self, tenant_id: str, destination: str, after: int, now: datetime, *, backing_off: bool
    ) -> tuple[int, Delivery] | None:
        """Leases the oldest undelivered notice past the number `after`. If another holds it, there is none."""

    async def settle(self, tenant_id: str, number: int, delivery: Delivery, retry_at: datetime) -> None: ...

    async def recent(self, tenant_id: str, limit: int) -> list[Delivery]:
        """Newest first."""

    async def waiting(self, tenant_id: str) -> int: ...


class Channel(Protocol):
    async def send(self, notice: Notice) -> None:
        """Raises DeliveryError unless the destination took it."""
