from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from verdict.domain.cohorts.facts import Facts, Ints
from verdict.domain.cohorts.traits import Traits
from verdict.domain.cohorts.verdicts import Verdicts
from verdict.domain.filters import Filter


class Stretch(Struct, frozen=True):
    """The first `limit` matches among what was stored after one position, up to and including another.

    A trace's position is its row, and a run's is that of its latest revision. Both are in commit order.
    """

    after: int
    through: int
    limit: int


class FactReads(Protocol):
    async def facts(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: Stretch | None = None
    ) -> Facts:
        """`labels` are text fields of the filter language, or `provider_model`."""

    async def run_facts(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: Stretch | None = None
    ) -> tuple[Facts, Ints]:
        """Analysed runs, and their positions. For a field that a run lacks, its first call stands in."""

    async def last_position(self, tenant_id: str) -> int:
        """Everything up to it is committed, and whatever is committed later comes after it."""

    async def traits(self, tenant_id: str, rows: Ints) -> Traits:
        """Of those of the traces and runs at `rows` that are still stored."""

    async def content_digest(self, tenant_id: str, rows: Ints) -> str:
        """Differs once any of these traces is deleted, or its text changes."""

    async def verdicts(
        self, tenant_id: str, fingerprint: str, dimension: str, *, top_ups: bool, rows: Ints | None = None
    ) -> Verdicts:
        """One evaluator's latest word on each trace, or on those at `rows`. Top-ups are sound only by cluster."""
