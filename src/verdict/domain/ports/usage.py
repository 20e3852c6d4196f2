from collections import Counter
from collections.abc import Mapping
from datetime import date
from typing import Literal, Protocol

from verdict.domain.usage import Days, JudgeSpend, Release, Sums

Label = Literal["workload", "service_name", "environment", "provider", "model"]


class UsageReads(Protocol):
    """Its cost grows with the days and labels asked about, not with the calls."""

    async def extent(self, tenant_id: str) -> Days | None:
        """From the application's first call to its last."""

    async def by_workload(self, tenant_id: str, period: Days | None) -> Mapping[str, Sums]:
        """The only sums that count Verdict's own calls. An unknown label is ''."""

    async def by_labels(
        self, tenant_id: str, period: Days, *labels: Label
    ) -> Mapping[tuple[str, ...], Sums]: ...

    async def by_step(self, tenant_id: str, period: Days, days: int) -> Mapping[date, Sums]:
        """For each stretch of `days` that has calls, by its first day."""

    async def latencies(self, tenant_id: str, period: Days, days: int) -> Mapping[date, Counter[int]]:
        """Histogram buckets, in the same stretches."""

    async def releases(self, tenant_id: str, period: Days, limit: int) -> list[Release]:
        """The latest of those whose first call ever lies in the period, oldest first."""

    async def judge_spend(self, tenant_id: str, period: Days | None) -> JudgeSpend: ...
