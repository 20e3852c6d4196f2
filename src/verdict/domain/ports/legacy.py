from collections.abc import Iterator, Sequence
from typing import Protocol

from verdict.domain.legacy_drift import DriftRun, DriftSignal
from verdict.domain.records import ImportItem, Skip


class LegacySource(Protocol):
    def found(self) -> dict[str, int]:
        """The number of rows in each table that is copied."""

    def left_behind(self) -> dict[str, int]:
        """The number of rows in each table that has some and is not copied."""

    def items(self) -> Iterator[ImportItem]: ...

    def drift(self) -> Iterator[DriftRun | DriftSignal | Skip]: ...


class LegacyDriftWriter(Protocol):
    async def save(self, runs: Sequence[DriftRun], signals: Sequence[DriftSignal]) -> None: ...
