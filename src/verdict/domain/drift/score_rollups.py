"""A series of scores as a monitor's sums, in parts that can be stored before the late scores have come."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.frame import Floats, MetricFrame
from verdict.domain.drift.lateness import Delays, Lateness, draws
from verdict.domain.drift.rollups import Rollups, Stratum, bad_outcomes, roll_up
from verdict.domain.drift.scores import ScoreRule, ScoreValues, positions_in
from verdict.domain.drift.tags import step_stratum


class ScoreRollups(Struct, frozen=True):
    """The sums of every score of some whole hours, and each rule's delays."""

    sums: Rollups
    delays: list[Delays]

    def __post_init__(self) -> None:
        # Each part has much the same strata, whose copies would take many times the memory of the sums.
        self.sums.strata[:] = map(_shared, self.sums.strata)

    @classmethod
    def of(cls, values: ScoreValues, rules: Sequence[ScoreRule], targets: MetricFrame) -> "ScoreRollups":
        """Each score counts at its target's time, in the stratum and conversation of its row in `targets`."""
        own, at = positions_in(targets, values.rows)
        columns: dict[str, Floats] = {}
        for rule in rules:
            counted = rule.decided(values)[own].astype(float)
            columns[rule.metric.name] = np.where(counted, rule.hits(values)[own], np.nan)
            columns |= {rule.metric.out_of: counted} if rule.metric.out_of else {}
        labels = {field: each.take(at) for field, each in targets.labels.items()}
        if named := labels.get("step"):
            labels["step"] = named.mapped(step_stratum)
        frame = MetricFrame(values.rows[own], values.target_at[own], targets.units[at], columns, labels)
        metrics = [rule.metric for rule in rules]
        sums = roll_up(frame, metrics).only(metrics) if len(frame) else Rollups.joined([], list(labels))
        return cls(sums, [rule.delays(values) for rule in rules])


@lru_cache(maxsize=10_000)
def _shared(stratum: Stratum) -> Stratum:
    return stratum


def in_step(parts: Sequence[ScoreRollups], rules: Sequence[ScoreRule]) -> Iterator[Rollups]:
    """The parts' sums, without the scores that came too soon to count yet."""
    paces = [Lateness.of([part.delays[at] for part in parts]) for at in range(len(rules))]
    for part in (each.sums for each in parts if each.sums):
        sums = dict(part.sums)
        for rule, pace in zip(rules, paces, strict=True):
            shares = rule.shares(pace, part.newest)
            if rule.metric.name in sums and min(each.min() for each in shares) < 1:
                sums[rule.metric.name] = _thinned(part, rule, *shares)
        yield replace(part, sums=sums)


def _thinned(part: Rollups, rule: ScoreRule, of_misses: Floats, of_hits: Floats) -> Floats:
    """With these shares of each cell's misses and hits, rounded up or down by a fixed draw."""
    n, hits, squares, pairs, culprits = part.of(rule.metric.name)
    strata = np.array([crc32(repr(each).encode()) for each in part.strata], np.int64)
    rounding = draws(strata[part.codes] + part.slots)
    kept_hits = np.floor(hits * of_hits + rounding)
    kept = kept_hits + np.floor((n - hits) * of_misses + rounding)
    bad, kept_bad = bad_outcomes(rule.metric, n, hits), bad_outcomes(rule.metric, kept, kept_hits)

    def squared(sums: Floats, was: Floats, now: Floats) -> Floats:
        """Two scores of one conversation stay a pair only if both are kept."""
        return np.asarray(now + (sums - was) * (now / np.maximum(was, 1)) ** 2)

    return np.array(
        [kept, kept_hits, squared(squares, bad, kept_bad), squared(pairs, n, kept), culprits * (kept_bad > 0)]
    )
