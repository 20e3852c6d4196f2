"""The repository of the numbers behind reports and comparisons."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import date
from typing import Protocol

from msgspec import Struct

from verdict.domain.aggregates import Days, JudgeSpend, Release, UsageSums
from verdict.domain.drift.frame import AttributeFrame, Ints, MetricFrame
from verdict.domain.drift.model import TrafficSegment
from verdict.domain.drift.rollups import ALL_TIME, Rollups
from verdict.domain.drift.scores import ScoreValues
from verdict.domain.scores.score import Series
from verdict.domain.scores.summaries import ScoreTotals
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.groups import Labels


class RowRange(Struct, frozen=True):
    """The first `limit` matches among what was stored after one position, up to and including another.

    A trace's position is its row, and a run's is that of its latest revision. Both are in commit order.
    """

    after: int
    through: int
    limit: int


class AggregateRepository(Protocol):
    """Reads totals and metrics, never text. Totals cost the same however many calls they cover."""

    async def extent(self, tenant_id: str, within: Days | None = None) -> Days | None:
        """The days from the application's first call to its last, of all or of those `within` some days."""

    async def by_workload(self, tenant_id: str, period: Days | None) -> Mapping[str, UsageSums]:
        """Sums by workload, where unknown is ''. Only these sums include Verdict's own calls."""

    async def usage(self, tenant_id: str, where: Filter, by: Sequence[str]) -> Mapping[Labels, UsageSums]:
        """Sums of the matching calls by these fields. It reads the calls only where no rollup can say."""

    async def latencies_of(self, tenant_id: str, where: Filter) -> Counter[int]:
        """The matching calls' histogram of latencies."""

    async def scores_by(
        self, tenant_id: str, where: Filter, by: Sequence[str], key_of: Callable[[Labels], Labels]
    ) -> Mapping[Labels, dict[str, ScoreTotals]]:
        """Each group's scores, by series. A score counts once in each group that has a call of its target."""

    async def tag_names(self, tenant_id: str) -> list[str]:
        """The tags that the newest calls have, commonest first."""

    async def by_step(self, tenant_id: str, period: Days, days: int) -> Mapping[date, UsageSums]:
        """Sums for each period of `days` days that has calls, keyed by its first day."""

    async def latencies(self, tenant_id: str, period: Days, days: int) -> Mapping[date, Counter[int]]:
        """Latency histograms, for the same periods as `by_step`."""

    async def releases(self, tenant_id: str, period: Days, limit: int) -> list[Release]:
        """The latest releases whose first call lies in the period, oldest first."""

    async def judge_spend(self, tenant_id: str, period: Days | None) -> JudgeSpend: ...

    async def rollups(
        self,
        tenant_id: str,
        where: Filter,
        slots: range = ALL_TIME,
        group_by: str | None = None,
        *,
        with_pruned: bool = True,
        save: bool = True,
        only: Sequence[str] = (),
        needed: Sequence[TrafficSegment] = (),
    ) -> Rollups:
        """The sums of the matching calls in these slots, by the strata found in the data and by `group_by`.

        They come from the stored sums if those can answer, and else from a scan of the calls. Only stored sums
        still count pruned calls, and without `with_pruned` they do not. With `save`, the hours that had to be
        added up are stored for the next reader. With `only`, they hold just the sums of those names.
        Tags with too many values or cells are left out, but the `needed` segments are always told apart.
        """

    async def dividing_fields(self, tenant_id: str, where: Filter) -> list[str]:
        """The fields that `rollups` would divide these calls by, judging by the oldest and newest of them."""

    async def trace_metrics(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: RowRange | None = None
    ) -> MetricFrame:
        """The metrics of the matching traces, in the order in which they were stored.

        `labels` are text fields of filters, or `provider_model`.
        """

    def trace_batches(
        self,
        tenant_id: str,
        where: Filter,
        labels: Sequence[str],
        size: int,
        *,
        by_time: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> AsyncIterator[MetricFrame]:
        """The same in one or more frames, each sorted by itself. All but the last have at least `size` calls."""

    async def run_metrics(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: RowRange | None = None
    ) -> tuple[MetricFrame, Ints]:
        """Analysed runs, and their positions. For a field that a run lacks, its first call stands in."""

    async def last_position(self, tenant_id: str) -> int:
        """The latest position. All before it is committed, and later commits come after it."""

    async def attributes(self, tenant_id: str, rows: Ints) -> AttributeFrame:
        """The attributes of the traces and runs at `rows` that are still stored."""

    async def content_digest(self, tenant_id: str, rows: Ints) -> str:
        """A digest that changes when any of these traces is deleted or its text changes."""

    async def score_values(self, tenant_id: str, series: Series, where: Filter) -> ScoreValues:
        """Each score is on the first matching call of its target, or on its run if that has no call."""
