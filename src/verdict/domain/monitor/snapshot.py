"""A look as a comparison for people to read, and the words for what a monitor lacks."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from verdict.domain.cohorts import wording
from verdict.domain.cohorts.compare import period_of, shortfall, worst_first
from verdict.domain.cohorts.facts import Facts
from verdict.domain.cohorts.results import Cell, Comparison, Untested
from verdict.domain.monitor.baseline import Unseen
from verdict.domain.monitor.policy import DEFAULT_NAME, Settings
from verdict.domain.monitor.results import CellCount, Finding
from verdict.domain.monitor.watch import Step, Watch


def command(verb: str, name: str) -> str:
    return f"verdict monitor {verb}" + ("" if name == DEFAULT_NAME else f" --name {name}")


def staleness(unseen: Unseen, settings: Settings) -> str | None:
    if unseen.share <= settings.maximum_unseen_group_share:
        return None
    parts = [wording.count(len(unseen.new_groups), "new group")] if unseen.new_groups else []
    parts += ["no group"] if unseen.unassigned else []
    return (
        f"{wording.percent(unseen.share)} of the current calls are in {' or in '.join(parts)}, over the "
        f"limit of {wording.percent(settings.maximum_unseen_group_share)}. Take a baseline that includes them"
        + (", after a cluster refit" if settings.grouping_mode == "cluster" else "")
    )


def finding(watch: Watch, step: Step, cohort: Facts) -> Finding:
    if watch.open_holds:
        return "alert"
    if staleness(watch.baseline.unseen(cohort), watch.settings):
        return "reference_stale"
    return "no_alert" if step.family.testable.any() or step.resolved else "insufficient"


def newest_counts(watch: Watch) -> list[CellCount]:
    baseline = watch.baseline
    sums = baseline.tally(watch.recent.cohorts[-1].facts).sums(len(baseline.groups))
    return [
        CellCount(baseline.rates[rate].name, baseline.groups[group], *sums[group, [2, 1], rate].tolist())
        for group, rate in np.argwhere(sums[:, 1])
    ]


def snapshot(watch: Watch, step: Step, cohort: Facts) -> Comparison:
    """Right after the look that gave `step`. A steady cell shows its widest window."""
    baseline, unseen = watch.baseline, watch.baseline.unseen(cohort)
    cells: dict[tuple[int, int], Cell] = {}
    for hold in watch.open_holds:
        if cell := watch.held_cell(hold):
            cells[hold.group, hold.rate] = cell
    for test, p_adjusted in sorted(step.family.adjusted().items(), reverse=True):
        if test[1:] not in cells:
            cells[test[1:]] = replace(watch.cell(test, step.family.sums(test)), p_adjusted=p_adjusted)
    untested = [*_untested(watch, step, cells), *_outside(unseen)]
    status, reason = finding(watch, step, cohort), staleness(unseen, watch.settings)
    if status == "insufficient":
        first = f" ({untested[0].label}: {untested[0].reason})" if untested else ""
        remedy = (
            "Wider windows fill as traffic arrives" if watch.settings.pools_windows else "Use larger cohorts"
        )
        reason = f"no metric has enough independent calls on both sides{first}. {remedy}"
    runs = int(cohort.runs().sum())
    return Comparison(
        status=status,
        reference_units=baseline.units,
        current_units=cohort.unit_count(),
        reference_traces=baseline.traces,
        current_traces=len(cohort) - runs,
        reference_runs=baseline.runs,
        current_runs=runs,
        reference_period=baseline.period,
        current_period=period_of(cohort),
        cells=worst_first(cells.values()),
        untested=untested,
        reason=reason,
    )


def _untested(watch: Watch, step: Step, cells: dict[tuple[int, int], Cell]) -> Iterator[Untested]:
    widest = len(step.family.testable) - 1
    for group, group_id in enumerate(watch.baseline.groups):
        reasons = {}
        for number, rate in enumerate(watch.baseline.rates):
            if (group, number) not in cells:
                before, now, _ = step.family.sums((widest, group, number))
                counts = (before.n, now.n), (before.units, now.units)
                reason = shortfall(*counts, watch.settings.thresholds, rate.metric.counted)
                if np.isnan(watch.baseline.edges[group, number]):
                    reason = f"the baseline has no {rate.metric.counted}"
                reasons[rate.metric] = reason or "it has just recovered"
        yield from (Untested(each.name, each.label, group_id, reason) for each, reason in reasons.items())


def _outside(unseen: Unseen) -> Iterator[Untested]:
    for group, size in unseen.new_groups.items():
        yield Untested(
            "*", "Every metric", group, f"it is new, with {wording.count(size, 'call')} and no reference"
        )
    if unseen.unassigned:
        yield Untested("*", "Every metric", None, f"{unseen.unassigned:,} calls belong to no group")
