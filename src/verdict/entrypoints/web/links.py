"""Filters that lead from a number on a page to the calls or runs behind it.

A count that no filter would match exactly gets no link.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.aggregates import DEFAULT_DAYS, PERIOD_DAYS, Days
from verdict.domain.clusters.model import Reason
from verdict.domain.clusters.reports import ClusterCoverage
from verdict.domain.drift.changes import TRAFFIC
from verdict.domain.drift.compare import Thresholds
from verdict.domain.drift.frame import grouping_field
from verdict.domain.drift.mix import MIX
from verdict.domain.drift.model import TRACE_METRICS, Cell, Comparison, Explanation, Period, TrafficSegment
from verdict.domain.drift.policy import MonitorSettings, PolicyPreview
from verdict.domain.drift.scores import hits_filter
from verdict.domain.drift.slow_calls import SLOW_CALLS
from verdict.domain.errors import InputError
from verdict.domain.ports.traces import TraceRow
from verdict.domain.runs.views import RunRow
from verdict.domain.scores.model import LabelledVerdict
from verdict.domain.traces.filters import (
    EVALUATOR_FIELD,
    JUDGE_PREFIX,
    MAX_FILTER_CHARACTERS,
    SCORE_PREFIX,
    TAG_PREFIX,
    TIME_FIELDS,
    any_of_text,
    filter_pieces,
    parse_filter,
    term_text,
)
from verdict.domain.traces.model import INTENT_TAG
from verdict.domain.values import iso
from verdict.entrypoints.context import RequestContext

# Half of the longest filter, which leaves room for a visitor's own terms and keeps the address short for proxies.
_MOST_ID_CHARACTERS = MAX_FILTER_CHARACTERS // 2
_CONFUSION = {
    (True, True): ("true_pass", "agreed"),
    (False, False): ("true_fail", "agreed"),
    (False, True): ("false_pass",),
    (True, False): ("false_fail",),
}
_NO_CLUSTER = term_text("cluster", None)

PERIODS: dict[str, int | None] = {**{str(days): days for days in PERIOD_DAYS}, "all": None}

_RUN_PREFIX = "agent."
# No filter picks out the hits of these, nor of a measure with no earlier calls to set its threshold.
_UNCOUNTED = {
    each.name for each in (TRAFFIC, MIX, SLOW_CALLS, *(each for each in TRACE_METRICS if each.unit))
}
_FINDINGS = {
    "agent.tool_error": "tool_error",
    "agent.command_failed": "command_failed",
    "agent.test_failed": "test_failed",
    "agent.tool_loop": "possible_tool_loop",
}


def agreement_filters(
    labelled: Sequence[LabelledVerdict], sessions: Mapping[str, str] | None = None
) -> dict[tuple[str, str], str]:
    """Filters for calibration's counts, by dimension. They list IDs, since filters cannot test labels.

    `sessions` has the session of each label, if conversations were judged.
    """
    trace_ids = defaultdict(list)
    for each in labelled:
        for count in _CONFUSION[each.outcome] if each.both_decided else ("left_out",):
            trace_ids[each.label.dimension, count].append(each.label.trace_id)
    filters = {
        key: any_of_text("session_id", [sessions.get(each, each) for each in found])
        if sessions
        else any_of_text("trace_id", found)
        for key, found in trace_ids.items()
    }
    return {key: text for key, text in filters.items() if len(text) <= _MOST_ID_CHARACTERS}


def coverage_filters(coverage: ClusterCoverage) -> dict[str, str]:
    """Filters for the active version's traces, by status. Only intent keys tell unclustered traces apart."""
    if coverage.pending:
        return {}
    ineligible = {each.reason for each in coverage.reasons if each.status == "ineligible"}
    if ineligible == {Reason.MISSING_INTENT_KEY}:
        key = TAG_PREFIX + INTENT_TAG
        return {
            "outlier": f"{_NO_CLUSTER} {term_text(key, None, '!=')}",
            "ineligible": f"{_NO_CLUSTER} {term_text(key, None)}",
        }
    if not ineligible:
        return {"outlier": _NO_CLUSTER}
    # This reason covers Verdict's own calls, which the list leaves out.
    is_exact = not coverage.counts.outlier and Reason.INVALID_WORKLOAD not in ineligible
    return {"ineligible": _NO_CLUSTER} if is_exact else {}


def days_of(period: str) -> int | None:
    if period not in PERIODS:
        raise InputError(f"The period is one of: {', '.join(PERIODS)}")
    return PERIODS[period]


def report_days(period: str, query: str) -> int | None:
    """Unless a period is chosen, a filter that names times is not also cut to the usual period."""
    if period:
        return days_of(period)
    return None if any(term.field in TIME_FIELDS for term in parse_filter(query).terms) else DEFAULT_DAYS


def recent_choices(query: str, today: date) -> list[tuple[str, str, bool]]:
    """Each period's label, the filter with its times replaced by that period, and whether that is the filter now."""
    pieces = filter_pieces(query)
    timed = [each for each in pieces if any(term.field == "started_at" for term in parse_filter(each).terms)]
    kept = [each for each in pieces if each not in timed]
    periods = {
        "Today": [Days(today, today).query],
        **{f"{days} days": Days.ending(today, days).query.split() for days in PERIOD_DAYS},
        "All time": [],
    }
    return [(label, " ".join(kept + terms), terms == timed) for label, terms in periods.items()]


class Drill(Struct, frozen=True):
    """Links from a comparison's numbers to the calls behind them. A side without a filter is found by its times."""

    url: Callable[..., str]
    where: str = ""
    group_by: str | None = None
    evaluator: str | None = None
    reference: str = ""
    current: str = ""
    # A live monitor's cohorts, oldest first.
    cohorts: Sequence[Period] = ()
    thresholds: Thresholds = Thresholds()
    # A live monitor's preview, whose reference is the baseline.
    approved: Comparison | None = None

    @classmethod
    def of_settings(cls, url: Callable[..., str], settings: MonitorSettings) -> "Drill":
        group_by = settings.group_by or settings.grouping_mode
        return cls(
            url, settings.where, group_by, settings.evaluator_fingerprint, thresholds=settings.thresholds
        )

    @classmethod
    def of_policy(
        cls, url: Callable[..., str], preview: PolicyPreview, cohorts: Sequence[Period] = ()
    ) -> "Drill":
        return replace(
            cls.of_settings(url, preview.policy.settings), cohorts=cohorts, approved=preview.comparison
        )

    def cohort(self, side: str, period: Period | None) -> str:
        return self._traces(getattr(self, side) or self._during(period))

    def segment(self, segment: TrafficSegment) -> str | None:
        if segment.field == "agent_name":
            return self.url("explore/runs", agent=segment.value)
        if segment.field == "configuration_fingerprint":
            return None
        return self._traces(term_text(segment.field, segment.value))

    def side(self, cell: Cell, side: str, period: Period | None) -> str | None:
        """A link to one side's hits. A live monitor's current side is its newest cohorts together."""
        if not self.cohorts:
            return self.hits(cell, side, period)
        if side == "reference":
            return self.live_reference(cell)
        pooled = self.cohorts[-(cell.window or 1) :]
        return self.hits(cell, side, Period(pooled[0].first, pooled[-1].last))

    def baseline(self) -> str | None:
        period = self.approved.reference_period if self.approved else None
        return self.cohort("reference", period) if period else None

    def live_reference(self, cell: Cell) -> str | None:
        """A link to a live monitor's reference. None once cohorts have joined it, since no filter then finds it."""
        if not self.approved or _reference(cell) not in map(_reference, self.approved.cells):
            return None
        return self.hits(cell, "reference", self.approved.reference_period)

    def hits(self, cell: Cell, side: str, period: Period | None) -> str:
        """The numerator of one side's rate."""
        if cell.metric.startswith(_RUN_PREFIX):
            return self._runs(cell, *((period.first, period.last) if period else (None, None)))
        return self._traces(*self._counted(cell, hit=True), getattr(self, side) or self._during(period))

    def affected(self, cell: Cell, until: datetime | None = None) -> str:
        """What there has been more of since the onset: the hits of a rate that rose, or else the misses."""
        why = cell.explanation
        onset = why.onset if why else None
        if cell.metric.startswith(_RUN_PREFIX):
            return self._runs(cell, onset, until)
        segment = why.segment if why and why.kind == "within" else None
        return self._traces(
            *self._counted(cell, hit=why.after_value > why.before_value if why else cell.effect > 0),
            term_text(segment.field, segment.value) if segment else "",
            self.current,
            f"started_at>={iso(onset)}" if onset else "",
            f"started_at<={iso(until)}" if until else "",
        )

    def _counted(self, cell: Cell, *, hit: bool) -> list[str]:
        field = grouping_field(self.group_by)
        terms = [term_text(field, cell.group_id)] if field and cell.group_id is not None else []
        if cell.measure:
            operator = (">" if hit else "<=") if cell.metric.endswith(".high") else ("<" if hit else ">=")
            return [*terms, f"{cell.measure.name}{operator}{cell.measure.threshold!r}"]
        if cell.metric in _UNCOUNTED:
            return terms
        if cell.metric.startswith(SCORE_PREFIX):
            return [*terms, hits_filter(cell.label, hits=hit)]
        if cell.metric.startswith(JUDGE_PREFIX):
            verdict = term_text(cell.metric.removesuffix(".pass"), "pass" if hit else "fail")
            return [
                *terms,
                verdict,
                term_text(EVALUATOR_FIELD, self.evaluator[:12]) if self.evaluator else "",
            ]
        return [*terms, f"{cell.metric}={str(hit).lower()}"]

    def _during(self, period: Period | None) -> str:
        if period is None:
            return ""
        # A cohort's period reaches back to its agent runs and late arrivals. Its calls follow the one before.
        starts = {cohort.first: earlier.last for earlier, cohort in pairwise(self.cohorts)}
        ended = starts.get(period.first)
        overlaps = ended and period.first <= ended < period.last
        start = f">{iso(ended)}" if ended and overlaps else f">={iso(period.first)}"
        return f"started_at{start} started_at<={iso(period.last)}"

    def _traces(self, *terms: str) -> str:
        return self.url("explore", q=" ".join(filter(None, (self.where, *terms))))

    def _runs(self, cell: Cell, since: datetime | None, until: datetime | None) -> str:
        days = {"since": since and since.date(), "until": until and until.date()}
        return self.url("explore/runs", finding=_FINDINGS.get(cell.metric), **days)


class Examples(Struct, frozen=True):
    """The calls and runs that an explanation gives as examples, less those that have since been deleted."""

    traces: list[TraceRow]
    runs: list[RunRow]


async def examples_of(context: RequestContext, why: Explanation) -> tuple[Examples, Examples]:
    return (
        await _found(context, why.before_trace_ids, why.before_run_ids),
        await _found(context, why.example_trace_ids, why.example_run_ids),
    )


def _reference(cell: Cell) -> tuple[str, str | None, int, int]:
    return cell.metric, cell.group_id, cell.reference_hits, cell.reference_n


async def _found(context: RequestContext, trace_ids: list[str], run_ids: list[str]) -> Examples:
    explore, runs = context.services.explore, context.services.runs
    rows = await explore.rows(context.tenant_id, trace_ids)
    details = [await runs.run(context.tenant_id, run_id) for run_id in run_ids]
    return Examples(rows, [detail.row for detail in details if detail])
