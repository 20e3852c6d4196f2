"""Two sides compared like with like, and, if one came after the other, against the first one's normal range."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.changes import (
    COST,
    RELEASE_COST_GATE,
    Severity,
    graded,
    have_same_inputs,
    is_collapse,
)
from verdict.domain.drift.detection import Rules
from verdict.domain.drift.frame import Mask
from verdict.domain.drift.model import Direction, Metric, TrafficSegment
from verdict.domain.drift.normal_range import WINDOWS, Reading, Totals, learn, sizes, with_driver_doubt
from verdict.domain.drift.outages import is_outage, without_bursts
from verdict.domain.drift.rollups import DAY, ERRORS, MODEL, PAIRS, SQUARES, TOTAL, N, Rollups
from verdict.domain.drift.strata import Strata, is_version

_SIDE = "side"
# A side shorter than this may be a burst from end to end, so its errors are taken as they are.
_BURSTS_SHOW = DAY // 4


class Finding(Struct, frozen=True):
    """One metric in one scope. `reading.expected` is the reference's level for the current side's mix of calls.

    `p_value` allows for wander, and for the number of tests. `severity` is None if nothing changed.
    """

    metric: str
    scope: TrafficSegment | None
    reading: Reading
    p_value: float
    direction: Direction
    severity: Severity | None


def judge_sides(reference: Rollups, current: Rollups, rules: Rules, *, concurrent: bool) -> list[Finding]:
    """A finding for each metric and scope that has enough calls. The others could not be tested.

    Leave out of the rollups any field that defines the sides, other than the model or a version.
    """
    if not reference or not current:
        return []
    fields = (*reference.fields, _SIDE)
    both = Rollups.joined([_marked(reference, "reference"), _marked(current, "current")], fields)
    before = both.having(_SIDE, ["reference"])
    both = replace(both, fields=reference.fields).across_hours(rules.metrics)
    strata = Strata.of(both, before, [rules.group_by] if rules.group_by else [])
    strata = replace(strata, judged_from=np.full(strata.kind_count, np.iinfo(np.int64).min))
    metrics = [metric for metric in rules.metrics if metric.name in reference.sums]
    tests = 2 * len(metrics) * len(strata.scopes)
    findings = [
        finding
        for metric in metrics
        for finding in _findings(metric, both, before, strata, rules, tests, concurrent=concurrent)
    ]
    if any(is_collapse(each.metric, each.severity) for each in findings):
        return [
            replace(each, direction="changed") if each.direction == "better" else each for each in findings
        ]
    return findings


def _marked(rollups: Rollups, side: str) -> Rollups:
    return replace(
        rollups, fields=(*rollups.fields, _SIDE), strata=[(*each, side) for each in rollups.strata]
    )


def _findings(
    metric: Metric, both: Rollups, before: Mask, strata: Strata, rules: Rules, tests: int, *, concurrent: bool
) -> Iterator[Finding]:
    thresholds, raw, span = rules.thresholds, both.of(metric.name), int(np.ptp(both.slots[~before])) + 1
    sums = without_bursts(both) if metric.name == ERRORS and not concurrent and span >= _BURSTS_SHOW else raw
    if sums[N, before].sum() < thresholds.minimum_reference:
        return
    normal = learn(metric, both, strata, sums * before, over_time=not concurrent)
    expected = normal.expected if metric.unit else np.clip(normal.expected, 0, 1)
    n = sums[N] * ~before
    rows = (
        n,
        sums[TOTAL],
        n * expected,
        sums[SQUARES],
        sums[PAIRS],
        n * normal.explained,
        n * normal.doubt,
        raw[TOTAL],
    )
    by_stratum = np.array([np.bincount(both.codes, row * ~before, len(both.strata)) for row in rows])
    calls, observed, due, squares, pairs, explained, _, as_counted = by_stratum @ strata.members.T
    doubt = with_driver_doubt(strata.members @ by_stratum[6] ** 2, explained)
    totals = Totals(calls, observed, due, squares, pairs, doubt)

    window = min(int(np.searchsorted(WINDOWS, span)), len(WINDOWS) - 1)
    score = normal.scores(totals, normal.noise, normal.wander[:, window])
    unlikely = (np.abs(score) > normal.limits(thresholds, tests)[:, window]) & (score * totals.shift > 0)
    large = np.abs(sizes(metric, totals, thresholds)) >= 1
    # Sides that ran together saw the same users, so their difference in cost is their own.
    released = concurrent or _brings_release(both, before)
    if metric.name == COST and released:
        large |= totals.shift >= np.log(RELEASE_COST_GATE)
    changed = unlikely & large
    if metric.name == ERRORS:
        changed |= is_outage(totals)
    for position in np.flatnonzero(normal.worth(calls, normal.noise) >= thresholds.minimum_current):
        reading = Reading.of(
            metric, Totals(*(each[position] for each in totals._replace(observed=as_counted)))
        )
        own = strata.members[position, both.codes] > 0
        same_inputs = have_same_inputs(both, own & before, own & ~before)
        direction, severity = graded(metric, reading, with_release=released, same_inputs=same_inputs)
        p_value = min(1.0, tests * NormalDist().cdf(-abs(float(score[position]))))
        scope = strata.scopes[position]
        yield Finding(
            metric.name, scope, reading, p_value, direction, severity if changed[position] else None
        )


def _brings_release(both: Rollups, before: Mask) -> bool:
    """Whether the current side has a version or model that the reference lacks."""
    known = np.unique(both.codes[before])
    for values in (both.values(field) for field in both.fields if field == MODEL or is_version(field)):
        if set(values) - {values[code] for code in known}:
            return True
    return False
