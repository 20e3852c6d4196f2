"""The repository of datasets and replays. Each holds its own copies of its calls."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Protocol

from verdict.domain.access import AuditEvent
from verdict.domain.replay.model import Dataset, Pair, Replay
from verdict.domain.traces.model import Trace


class ReplayRepository(Protocol):
    """Stores datasets, and replays with their answers."""

    async def add_dataset(
        self, tenant_id: str, dataset: Dataset, calls: Sequence[Trace], replace: bool
    ) -> bool:
        """False if the name is taken and not to be replaced."""

    async def datasets(self, tenant_id: str) -> list[Dataset]:
        """By name."""

    async def remove_dataset(self, tenant_id: str, name: str, event: AuditEvent) -> None: ...

    async def pairs(self, tenant_id: str, set_id: str) -> list[Pair]:
        """The calls of a dataset or a replay, in order. Only a replay's have answers."""

    async def add_replay(self, tenant_id: str, replay: Replay, key: str, pairs: Sequence[Pair]) -> None:
        """Replays with the same `key` ask the same, so one can resume another."""

    async def save(self, tenant_id: str, replay: Replay, pairs: Sequence[Pair]) -> None:
        """Updates a replay and these of its pairs. What has been erased meanwhile stays erased."""

    async def latest(self, tenant_id: str, key: str, since: datetime) -> Replay | None: ...

    async def replay(self, tenant_id: str, replay_id: str) -> Replay | None: ...

    async def replays(self, tenant_id: str, limit: int, probe: str | None = None) -> list[Replay]:
        """Newest first: those of this probe, or else those that people started."""

    async def remove_replays(self, tenant_id: str, replay_ids: Collection[str]) -> None: ...
