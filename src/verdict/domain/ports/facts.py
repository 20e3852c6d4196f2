from collections.abc import Sequence
from typing import Protocol

from verdict.domain.cohorts.facts import Facts, Ints
from verdict.domain.cohorts.traits import Traits
from verdict.domain.cohorts.verdicts import Verdicts
from verdict.domain.filters import Filter


class FactReads(Protocol):
    async def facts(self, tenant_id: str, where: Filter, labels: Sequence[str] = ()) -> Facts:
        """`labels` are text fields of the filter language, or `provider_model`."""

    async def traits(self, tenant_id: str, rows: Ints) -> Traits:
        """Of those of the traces and runs at the ascending `rows` that are still stored."""

    async def verdicts(self, tenant_id: str, fingerprint: str, dimension: str, *, top_ups: bool) -> Verdicts:
        """One evaluator's latest word on each trace. Top-ups are sound only within a cluster."""
