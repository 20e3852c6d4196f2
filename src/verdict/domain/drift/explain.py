"""Explaining an alert without calling a model: since when, where, what coincided, and examples."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain.drift import wording
from verdict.domain.drift.compare import Rate, RowCounts, arcsine, spread_of, trials
from verdict.domain.drift.frame import (
    AttributeFrame,
    Floats,
    Ints,
    LabelColumn,
    Mask,
    MetricFrame,
    Selection,
    Sides,
    shuffled,
)
from verdict.domain.drift.model import Cell, Coincidence, Explanation, TrafficSegment
from verdict.domain.prompts.model import FIELD as PROMPT_VERSION
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.traces.model import RELEASE_TAG
from verdict.domain.values import from_micros

# Splits within this log-likelihood of the best make a set that holds the true one about 99% of the time.
_PLAUSIBLE = 5.0


class Onset(Struct, frozen=True):
    """Positions of the first row after the change: the likeliest, and the range of the plausible."""

    at: int
    earliest: int
    latest: int


def find_onset(
    times: Ints, calls: RowCounts, hits: RowCounts | Mask, rose: bool, design_effect: float
) -> Onset | None:
    """`times` ascend. Calls of the same instant are never parted."""
    n, x = np.cumsum(calls, dtype=np.float32), np.cumsum(hits, dtype=np.float32)
    n_after, x_after = n[-1] - n, x[-1] - x
    shift = x_after * n - x * n_after
    splits = np.flatnonzero(((shift > 0) if rose else (shift < 0))[:-1] & (np.diff(times) > 0))
    if not len(splits):
        return None
    fit = _log_likelihood(n[splits], x[splits]) + _log_likelihood(n_after[splits], x_after[splits])
    plausible = splits[fit >= fit.max() - _PLAUSIBLE * design_effect] + 1
    earliest, latest = int(plausible[0]), int(plausible[-1])
    # Where a long silence is a plausible place for the change, it came during the silence.
    gaps = np.diff(times[earliest - 1 : latest + 1])
    at = earliest + int(gaps.argmax()) if gaps.max() > gaps.sum() / 2 else int(splits[fit.argmax()]) + 1
    return Onset(at, earliest, latest)


def _log_likelihood(n: NDArray[np.float32], x: NDArray[np.float32]) -> NDArray[np.float64]:
    total = np.zeros(len(n))
    for count, sign in ((x, 1), (n - x, 1), (n, -1)):
        total += sign * count * np.log(np.maximum(count, 1), dtype=np.float64)
    return total


# The smallest change that passes the effect gate is ten standard errors wide in a sample of this size.
SAMPLE_PER_SIDE = 20_000
_AROUND_ONSET = 2_000
_BLOCK = 100
_COLUMNS = ("rows", "started_at", "units", "values", "calls", "hits")


class Evidence(Struct, frozen=True):
    """The calls behind a cell: the reference's, and from `boundary` on the current side's.

    If it is `dated`, they are all in order of time.
    `scope` is the segment that all of its current calls belong to, if the change is known to lie there.
    """

    rate: Rate
    rows: Ints
    started_at: Ints
    units: Ints
    values: Floats
    calls: RowCounts
    hits: RowCounts
    boundary: int
    dated: bool
    sampled: bool = False
    scope: TrafficSegment | None = None

    def take(self, selection: Selection) -> "Evidence":
        """`selection` must keep the order."""
        columns = {name: getattr(self, name)[selection] for name in _COLUMNS}
        boundary = int(np.count_nonzero(np.arange(len(self.rows))[selection] < self.boundary))
        return replace(self, **columns, boundary=boundary)

    @classmethod
    def of(cls, cell: Cell, rate: Rate, sides: Sides, group_by: str | None = None) -> "Evidence":
        reference, current = (_Side(cell, rate, frame, group_by) for frame in sides)
        dated = bool(len(reference.order) and len(current.order) and reference.time(-1) <= current.time(0))
        onset = None
        if dated and max(len(reference.order), len(current.order)) > SAMPLE_PER_SIDE:
            onset = _rough_onset(cell, reference, current)
        before = reference.sample(onset)
        both = MetricFrame.joined(
            [before, current.sample(None if onset is None else onset - len(reference.order))]
        )
        columns = both.rows, both.started_at, both.units, both.column(rate.metric.name)
        counts = trials(rate.metric, both), rate.hits(both, _edge(cell))
        sampled = len(both) < len(reference.order) + len(current.order)
        return cls(rate, *columns, *counts, len(before), dated, sampled)


class _Side:
    """`order` has the positions of the rows that count in the cell, by time."""

    def __init__(self, cell: Cell, rate: Rate, frame: MetricFrame, group_by: str | None) -> None:
        self._cell, self._rate = cell, rate
        wanted = trials(rate.metric, frame) > 0
        if group_by:
            wanted &= frame.labels[group_by].having(cell.group_id)
        columns = {name: frame.column(name) for name in (rate.metric.name, rate.metric.out_of) if name}
        self._frame = MetricFrame(frame.rows, frame.started_at, frame.units, columns)
        order = np.argsort(frame.started_at, kind="stable")
        self.order = order[wanted[order]]

    def time(self, at: int) -> int:
        return int(self._frame.started_at[self.order[at]])

    def blocks(self) -> Ints:
        """Rows, trials and hits, summed over consecutive rows."""
        starts = np.arange(0, len(self.order), _BLOCK)
        counts = trials(self._rate.metric, self._frame), self._rate.hits(self._frame, _edge(self._cell))
        sums = (np.add.reduceat(each[self.order], starts, dtype=np.int32) for each in counts)
        return np.stack((np.diff(starts, append=len(self.order)), *sums))

    def sample(self, onset: int | None) -> MetricFrame:
        """A random sample, and every row near the onset, so that it can be dated exactly."""
        draws = shuffled(self._frame.rows[self.order])
        chosen = draws <= min(2**64 * SAMPLE_PER_SIDE // max(len(self.order), 1), 2**64 - 1)
        if onset is not None:
            chosen[max(0, onset - _AROUND_ONSET) : max(0, onset + _AROUND_ONSET)] = True
        return self._frame.take(self.order[chosen])


def _rough_onset(cell: Cell, reference: _Side, current: _Side) -> int | None:
    """How many rows precede the onset, to within a block."""
    rows, calls, hits = np.concatenate((reference.blocks(), current.blocks()), axis=1)
    onset = find_onset(np.arange(len(rows)), calls, hits, cell.effect > 0, cell.design_effect)
    return int(rows[: onset.at].sum()) if onset else None


def _edge(cell: Cell) -> float:
    return cell.measure.threshold if cell.measure else 0


# The chance of naming a segment that is no different, shared among all that are tried.
_SEARCH_LEVEL = 0.02
_FEWEST_CALLS = 10
# A failed call has no response model, and a new one may have no cluster yet. Neither is a kind of traffic.
_KNOWN_ONLY = ("response_model", "cluster_id")
_PROMPTS = ("prompt_version", "system_prompt_fingerprint")


class Place(Struct, frozen=True):
    """`code` is the value of `field` that carries most of the change, if one does."""

    kind: Literal["within", "mix"]
    field: str
    code: int | None
    strength: float
    is_new: bool = False


class Noise(Struct, frozen=True):
    """Design effects: of the rate, and of a share, which moves a whole conversation at a time."""

    rate: float
    share: float

    @classmethod
    def of(cls, evidence: Evidence, at: int) -> "Noise":
        _, units = np.unique(evidence.units, return_inverse=True)
        after = (np.arange(len(units)) >= at).astype(np.intp)
        rates = _ratio(np.bincount(after, evidence.hits), np.bincount(after, evidence.calls))[after]
        surprise = np.bincount(units, evidence.hits - rates * evidence.calls)
        sizes = np.bincount(units, evidence.calls)
        binomial = max(float((evidence.calls * rates * (1 - rates)).sum()), 1e-9)
        return cls(max(1.0, float(surprise @ surprise) / binomial), float(sizes @ sizes / sizes.sum()))


def locate(evidence: Evidence, labels: Mapping[str, LabelColumn], at: int, noise: Noise) -> Place | None:
    """None if the change is everywhere. A mix is looked for first, as it can mimic a change in behaviour."""
    tables = [_Table(field, each, evidence, at, noise) for field, each in labels.items()]
    tables = [table for table in tables if table.candidates.any()]
    if not tables:
        return None
    bar = -NormalDist().inv_cdf(_SEARCH_LEVEL / sum(int(table.candidates.sum()) for table in tables))
    for search in (_Table.mix, _Table.within):
        if places := [place for table in tables if (place := search(table, bar))]:
            best = max(places, key=lambda place: place.strength)
            # A step has a prompt of its own. The step is where it changed, and the prompt is what came with it.
            steps = (place for place in places if place.field == "step")
            return next(steps, best) if best.field in _PROMPTS else best
    return None


class _Table:
    """Calls `n` and hits `x` of one field: a row for before and one for after, and a column for each value."""

    def __init__(self, field: str, labels: LabelColumn, evidence: Evidence, at: int, noise: Noise) -> None:
        self._field, self._noise = field, noise
        known = np.array([value is not None for value in labels.values])

        def sums(counts: NDArray[np.int32], *parts: slice) -> Floats:
            table = [np.bincount(labels.codes[part], counts[part], len(known)) for part in parts]
            return np.array(table, np.float64) * (known if field in _KNOWN_ONLY else 1)

        sides = slice(at), slice(at, None)
        self.n, self.x = sums(evidence.calls, *sides), sums(evidence.hits, *sides)
        self.totals = self.n.sum(1, keepdims=True)
        self.shares = _ratio(self.n, self.totals)
        self.overall = _ratio(self.x.sum(1), self.totals[:, 0])
        self.change = float(self.overall[1] - self.overall[0])

        # A value that arrives shortly before the onset, as in a gradual release, has no past of its own.
        (early,) = sums(evidence.calls, slice(at // 2 if evidence.dated else at))
        expected = self.shares[1] * early.sum() / noise.share
        self.is_new = (self.n[0] == 0) | ((early == 0) & (expected > 5))
        self.rates = _ratio(self.x, self.n)
        self.rates[0, self.is_new] = self.overall[0]

        after_others = self.totals[1] - self.n[1]
        sized = (self.n.sum(0) >= _FEWEST_CALLS) & (self.n.sum() - self.n.sum(0) >= _FEWEST_CALLS)
        self.candidates = known & sized & bool(self.change and self.totals.all())
        self._comparable = (self.n[1] >= _FEWEST_CALLS) & (after_others >= _FEWEST_CALLS)

    def mix(self, bar: float) -> Place | None:
        """What is left of the change once like is compared with like, by Mantel-Haenszel weights."""
        new = self.is_new & (self._field != "cluster_id")  # A new topic is new traffic, not new behaviour.
        moves = self.rates[1] - self.rates[0]
        weights = _harmonic(*self.n) * ~self.is_new
        among_old = float(_ratio(weights @ moves, weights.sum()))
        within = among_old * (1 - self.shares[1] @ new) + (self.shares[1] * moves) @ new
        mixed = 1 - within / self.change
        if mixed <= 0.5:
            return None

        others_n, others_x = self.totals - self.n, self.x.sum(1, keepdims=True) - self.x
        weights = _harmonic(self.n, others_n)
        rates, others = _ratio(self.x, self.n), _ratio(others_x, others_n)
        gap = _ratio((weights * (rates - others)).sum(0), weights.sum(0))
        gap_z = _ratio(
            (weights * (arcsine(rates) - arcsine(others))).sum(0), np.sqrt(weights.sum(0) * self._noise.rate)
        )
        shift = self.shares[1] - self.shares[0]
        shift_z = np.diff(arcsine(self.shares), axis=0)[0] * np.sqrt(
            _harmonic(*self.totals) / self._noise.share
        )
        carried = shift * gap / self.change
        real = self.candidates & ~new & (np.minimum(abs(gap_z), abs(shift_z)) > bar) & (carried > 0)
        if not real.any():
            return None
        # Of two values that trade places, people think of the one that grew.
        code = int(np.where(real, carried + 1e-6 * (shift > 0), -np.inf).argmax())
        named = carried[code] > 0.5
        return Place("mix", self._field, code if named else None, min(mixed, 1) * abs(gap_z[code]))

    def within(self, bar: float) -> Place | None:
        """Each value's change against that of the others, on the scale of Cohen's h."""
        sign = np.sign(self.change)
        parts = self.shares[1] * (self.rates[1] - self.rates[0])
        others_n = self.totals - self.n
        # The others' earlier rates are weighted as they are now, so that a shift among them is no change.
        weighted = self.shares[1] * self.rates
        others = _ratio(weighted.sum(1, keepdims=True) - weighted, 1 - self.shares[1])
        own, rest = (sign * np.diff(arcsine(rates), axis=0)[0] for rates in (self.rates, others))
        earlier = np.where(self.is_new, 0, _ratio(1.0, self.n[0]) + 1 / np.maximum(others_n[0], 1))
        variance = self._noise.rate * (earlier + _ratio(1.0, self.n[1]) + _ratio(1.0, others_n[1]))
        z = _ratio(own - rest, np.sqrt(variance))
        carries_most = sign * parts > 0.5 * abs(self.change)
        real = self.candidates & self._comparable & carries_most & (rest < own / 2) & (z > bar)
        if not real.any():
            return None
        code = int(np.where(real, z, -np.inf).argmax())
        return Place("within", self._field, code, float(z[code]), bool(self.is_new[code]))


def _ratio(top: NDArray[Any] | float, bottom: NDArray[Any]) -> Floats:
    """Zero where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 1e-12, bottom, np.inf))


def _harmonic(one: Floats, other: Floats) -> Floats:
    return _ratio(one * other, one + other)


MAX_COINCIDENCES = 4

# An absence is believed only where this many conversations should have had the value.
_MISSED_CONVERSATIONS = 8
_FEWEST_CONVERSATIONS = 5
_SMALLEST_SHARE = 0.03
_TAKEOVER_GAIN = 0.3


class Arrival(Struct, frozen=True):
    """`at` is the position at which the value appeared or took over."""

    what: Coincidence
    at: int


def arrivals(
    evidence: Evidence, labels: Mapping[str, LabelColumn], onset: Onset, conversation_size: float
) -> list[Arrival]:
    """Nearest to the onset first."""
    # Much traffic makes an onset look more exact than daily rhythms allow, so the slack grows with it.
    slack = max(20, (onset.latest - onset.earliest) // 4, (len(evidence.rows) - onset.at) // 50)
    found = [
        arrival
        for field, each in labels.items()
        for arrival in _arrivals(field, each, evidence, onset.at, conversation_size)
        if onset.earliest - slack <= arrival.at <= onset.latest + slack
    ]
    found = [_with_replaced(each, labels) if each.what.field == PROMPT_VERSION else each for each in found]
    # The values of one release arrive within a few calls of each other, and its name says the most.
    found.sort(
        key=lambda each: (abs(each.at - onset.at) // slack, each.what.field != TAG_PREFIX + RELEASE_TAG)
    )
    return found[:MAX_COINCIDENCES]


class RequestCalls(Struct, frozen=True):
    """The calls of scored requests. `scored` has, for each, the row of the call that the score counts with."""

    scored: Ints
    attributes: AttributeFrame

    def arrivals(self, evidence: Evidence, onset: Onset, conversation_size: float) -> list[Arrival]:
        """Each call stands at its score's position, since any of them may have earned the score."""
        known, order = np.flatnonzero(np.isin(self.scored, evidence.rows)), np.argsort(evidence.rows)
        places = order[np.searchsorted(evidence.rows, self.scored[known], sorter=order)]
        calls, places = known[np.argsort(places, kind="stable")], np.sort(places)
        spread = Onset(*np.searchsorted(places, (onset.at, onset.earliest, onset.latest)).tolist())
        if not 0 < spread.at < len(places):
            return []
        size = conversation_size * len(places) / len(np.unique(places))
        found = arrivals(evidence.take(places), self.attributes.take(calls).labels, spread, size)
        return [replace(each, at=int(places[each.at])) for each in found]


def _with_replaced(arrival: Arrival, labels: Mapping[str, LabelColumn]) -> Arrival:
    """Names the prompt version that lost the most calls to this one, in its step."""
    versions = labels[PROMPT_VERSION]
    holders = versions.having(arrival.what.value)
    alike = ~holders & ~versions.having(None)
    for each in filter(None, map(labels.get, ("service_name", "step"))):
        alike &= np.isin(each.codes, each.codes[holders])
    # Up to its last call, since a rollback gives the calls back.
    parts = slice(arrival.at), slice(arrival.at, len(holders) - int(holders[::-1].argmax()))
    before, after = (
        np.bincount(versions.codes[part], alike[part], len(versions.values)) / max(len(alike[part]), 1)
        for part in parts
    )
    code = int((before - after).argmax())
    replaced = versions.values[code] if before[code] > after[code] else None
    return replace(arrival, what=replace(arrival.what, replaced=replaced))


def _arrivals(field: str, labels: LabelColumn, evidence: Evidence, at: int, size: float) -> Iterator[Arrival]:
    before, after = (
        np.bincount(codes, minlength=len(labels.values)) / len(codes)
        for codes in np.split(labels.codes, [at])
    )
    for code in np.flatnonzero(after >= np.maximum(_SMALLEST_SHARE, before)):
        value, holders = labels.values[code], labels.codes == code
        if value is None or len(np.unique(evidence.units[holders])) < _FEWEST_CONVERSATIONS:
            continue
        first = int(holders.argmax())
        appeared = (evidence.dated or first >= at) and _was_missed(holders, first, size)
        took_over = before[code] < 0.5 < after[code] and after[code] - before[code] >= _TAKEOVER_GAIN
        if not evidence.dated:
            if appeared or took_over:
                yield Arrival(Coincidence(field, value, how="appeared" if appeared else "took_over"), at)
            continue
        rise = find_onset(evidence.started_at, np.ones_like(labels.codes), holders, True, size)
        # A value that was on trial long before it spread took over, and did not merely appear.
        if took_over and rise and not (appeared and first >= rise.earliest):
            yield Arrival(Coincidence(field, value, how="took_over"), rise.at)
        elif appeared:
            yield Arrival(Coincidence(field, value), first)


def _was_missed(holders: Mask, first: int, conversation_size: float) -> bool:
    """Whether a value this common would have occurred before its first call, had it been in use."""
    return bool(holders[first:].mean() * first / conversation_size >= _MISSED_CONVERSATIONS)


_EXAMPLES_AFTER, _EXAMPLES_BEFORE = 5, 3


def explain(
    cell: Cell,
    evidence: Evidence,
    attributes: AttributeFrame,
    judge_warning: str | None = None,
    requests: RequestCalls | None = None,
) -> Explanation:
    """Rows that have no attributes, because they were deleted, are left out. If the rest do not show the
    change, the explanation has only the cell's own figures.
    """
    evidence = evidence.take(np.isin(evidence.rows, attributes.rows))
    explanation = None
    if 0 < evidence.boundary < len(evidence.rows):
        own = attributes.take(np.searchsorted(attributes.rows, evidence.rows))
        explanation = _describe(cell, evidence, own, requests)
    if explanation is None or (explanation.after_value > explanation.before_value) != _rose(cell, evidence):
        explanation = with_figures_of(cell, Explanation(None, "within", None, [], 0, 0))
    explanation = replace(explanation, judge_warning=judge_warning)
    return replace(explanation, summary=wording.summary(cell, explanation))


def with_figures_of(cell: Cell, why: Explanation) -> Explanation:
    """The explanation with the cell's own values and counts."""
    return replace(
        why,
        before_value=cell.reference_value,
        after_value=cell.current_value,
        before_n=cell.reference_n,
        after_n=cell.current_n,
        sampled=False,
        before_spread=cell.measure.reference if cell.measure else None,
        after_spread=cell.measure.current if cell.measure else None,
    )


def _rose(cell: Cell, evidence: Evidence) -> bool:
    """Whether the evidence's rate rose. Inside a scope, it may move against the cell's."""
    if not evidence.scope:
        return cell.effect > 0
    hits, calls, at = evidence.hits, evidence.calls, evidence.boundary
    return int(hits[at:].sum()) * int(calls[:at].sum()) > int(hits[:at].sum()) * int(calls[at:].sum())


def _describe(
    cell: Cell, evidence: Evidence, attributes: AttributeFrame, requests: RequestCalls | None
) -> Explanation:
    """`attributes` has the same rows as `evidence`."""
    rose = _rose(cell, evidence)
    times, calls, hits = evidence.started_at, evidence.calls, evidence.hits
    found = find_onset(times, calls, hits, rose, cell.design_effect) if evidence.dated else None
    evidence = replace(evidence, dated=found is not None)
    onset = found or Onset(evidence.boundary, evidence.boundary, evidence.boundary)

    noise = Noise.of(evidence, onset.at)
    place = None if evidence.scope else locate(evidence, attributes.labels, onset.at, noise)
    segment, inside = _segment(place, attributes)
    if found and place and segment and not place.is_new:
        onset = _sharper_onset(evidence, place, inside, found, rose, noise) or found

    arrived = arrivals(evidence, attributes.labels, onset, noise.share)
    if requests and found:
        named = {(each.what.field, each.what.value) for each in arrived}
        more = requests.arrivals(evidence, onset, noise.share)
        arrived += [each for each in more if (each.what.field, each.what.value) not in named]
        del arrived[MAX_COINCIDENCES:]
    # The first call of a release dates a change more exactly than any rate can.
    at = next((each.at for each in arrived if onset.earliest <= each.at <= onset.latest), onset.at)
    after = np.arange(len(times)) >= at
    mixed = place is not None and place.kind == "mix"
    sides = [side & inside if not mixed and (side & inside).any() else side for side in (~after, after)]
    if place and place.is_new:
        sides[0] = ~after
    telling = hits > 0 if rose else hits < calls
    examples = (
        _examples(evidence, attributes, after & inside & telling, _EXAMPLES_AFTER),
        _examples(evidence, attributes, sides[0] & ~telling, _EXAMPLES_BEFORE),
    )
    of_runs = evidence.rate.metric.out_of is not None and evidence.rate.metric.of_runs
    return Explanation(
        onset=from_micros(int(times[at])) if found else None,
        kind="mix" if mixed else "within",
        segment=segment or evidence.scope,
        coincided=[replace(each.what, name=attributes.names.get(each.what.value)) for each in arrived],
        before_value=float(hits[sides[0]].sum() / calls[sides[0]].sum()),
        after_value=float(hits[sides[1]].sum() / calls[sides[1]].sum()),
        example_trace_ids=[] if of_runs else examples[0],
        before_trace_ids=[] if of_runs else examples[1],
        example_run_ids=examples[0] if of_runs else [],
        before_run_ids=examples[1] if of_runs else [],
        before_spread=spread_of(evidence.values[sides[0]]) if cell.measure else None,
        after_spread=spread_of(evidence.values[sides[1]]) if cell.measure else None,
        mixed_field=place.field if place and mixed else None,
        segment_shares=(float(inside[:at].mean()), float(inside[at:].mean())) if segment else None,
        before_n=int(calls[sides[0]].sum()),
        after_n=int(calls[sides[1]].sum()),
        sampled=evidence.sampled,
    )


def _segment(place: Place | None, attributes: AttributeFrame) -> tuple[TrafficSegment | None, Mask]:
    if place is None or place.code is None:
        return None, np.ones(len(attributes.rows), bool)
    labels = attributes.labels[place.field]
    value = labels.values[place.code] or ""
    return TrafficSegment(place.field, value, attributes.names.get(value)), labels.codes == place.code


def _sharper_onset(
    evidence: Evidence, place: Place, inside: Mask, rough: Onset, rose: bool, noise: Noise
) -> Onset | None:
    """Dates what really moved: the segment's own rate, or in a mix, its share."""
    times, calls = evidence.started_at, evidence.calls
    if place.kind == "within":
        return find_onset(times, calls * inside, evidence.hits * inside, rose, noise.rate)
    grew = bool(inside[rough.at :].mean() > inside[: rough.at].mean())
    return find_onset(times, calls, calls * inside, grew, noise.share)


def _examples(evidence: Evidence, attributes: AttributeFrame, wanted: Mask, count: int) -> list[str]:
    """Spread over the period, and each from another conversation."""
    positions = np.flatnonzero(wanted)
    positions = positions[np.sort(np.unique(evidence.units[positions], return_index=True)[1])]
    if len(positions) > count:
        positions = positions[(2 * np.arange(count) + 1) * len(positions) // (2 * count)]
    return [attributes.ids.values[code] or "" for code in attributes.ids.codes[positions]]
