"""Explaining an alert: since when, where, what coincided, and examples. No model is called."""

import numpy as np
from msgspec.structs import replace

from verdict.domain.cohorts import wording
from verdict.domain.cohorts.coincidences import arrivals
from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.facts import Mask
from verdict.domain.cohorts.onset import Onset, find_onset
from verdict.domain.cohorts.rates import spread_of
from verdict.domain.cohorts.results import Cell, Explanation, Segment
from verdict.domain.cohorts.segments import Noise, Place, locate
from verdict.domain.cohorts.traits import Traits
from verdict.domain.times import from_micros

_EXAMPLES_AFTER, _EXAMPLES_BEFORE = 5, 3


def explain(cell: Cell, evidence: Evidence, traits: Traits, judge_warning: str | None = None) -> Explanation:
    """Rows that have no traits, because they were deleted, are left out. If the rest do not show the
    change, the explanation has only the cell's own figures.
    """
    evidence = evidence.take(np.isin(evidence.rows, traits.rows))
    explanation = None
    if 0 < evidence.boundary < len(evidence.rows):
        explanation = _describe(cell, evidence, traits.take(np.searchsorted(traits.rows, evidence.rows)))
    if explanation is None or (explanation.after_value - explanation.before_value) * cell.effect <= 0:
        explanation = Explanation(None, "within", None, [], cell.reference_value, cell.current_value)
        if cell.measure:
            explanation = replace(
                explanation, before_spread=cell.measure.reference, after_spread=cell.measure.current
            )
    explanation = replace(explanation, judge_warning=judge_warning)
    return replace(explanation, summary=wording.summary(cell, explanation))


def _describe(cell: Cell, evidence: Evidence, traits: Traits) -> Explanation:
    rose = cell.effect > 0
    times, calls, hits = evidence.started_at, evidence.calls, evidence.hits
    found = find_onset(times, calls, hits, rose, cell.design_effect) if evidence.dated else None
    evidence = replace(evidence, dated=found is not None)
    onset = found or Onset(evidence.boundary, evidence.boundary, evidence.boundary)

    noise = Noise.of(evidence, onset.at)
    place = locate(evidence, traits.labels, onset.at, noise)
    segment, inside = _segment(place, traits)
    if found and place and segment and not place.is_new:
        onset = _sharper_onset(evidence, place, inside, found, rose, noise) or found

    arrived = arrivals(evidence, traits.labels, onset, noise.share)
    # The first call of a release dates a change more exactly than any rate can.
    at = next((each.at for each in arrived if onset.earliest <= each.at <= onset.latest), onset.at)
    after = np.arange(len(times)) >= at
    mixed = place is not None and place.kind == "mix"
    sides = [side & inside if not mixed and (side & inside).any() else side for side in (~after, after)]
    if place and place.is_new:
        sides[0] = ~after
    telling = hits > 0 if rose else hits < calls
    examples = (
        _examples(evidence, traits, after & inside & telling, _EXAMPLES_AFTER),
        _examples(evidence, traits, sides[0] & ~telling, _EXAMPLES_BEFORE),
    )
    of_runs = evidence.rate.metric.out_of is not None
    return Explanation(
        onset=from_micros(int(times[at])) if found else None,
        kind="mix" if mixed else "within",
        segment=segment,
        coincided=[replace(each.what, name=traits.names.get(each.what.value)) for each in arrived],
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
    )


def _segment(place: Place | None, traits: Traits) -> tuple[Segment | None, Mask]:
    if place is None or place.code is None:
        return None, np.ones(len(traits.rows), bool)
    labels = traits.labels[place.field]
    value = labels.values[place.code] or ""
    return Segment(place.field, value, traits.names.get(value)), labels.codes == place.code


def _sharper_onset(
    evidence: Evidence, place: Place, inside: Mask, rough: Onset, rose: bool, noise: Noise
) -> Onset | None:
    """Dates what really moved: the segment's own rate, or in a mix, its share."""
    times, calls = evidence.started_at, evidence.calls
    if place.kind == "within":
        return find_onset(times, calls * inside, evidence.hits * inside, rose, noise.rate)
    grew = bool(inside[rough.at :].mean() > inside[: rough.at].mean())
    return find_onset(times, calls, calls * inside, grew, noise.share)


def _examples(evidence: Evidence, traits: Traits, wanted: Mask, count: int) -> list[str]:
    """Spread over the period, and each from another conversation."""
    positions = np.flatnonzero(wanted)
    positions = positions[np.sort(np.unique(evidence.units[positions], return_index=True)[1])]
    if len(positions) > count:
        positions = positions[(2 * np.arange(count) + 1) * len(positions) // (2 * count)]
    return [traits.ids.values[code] or "" for code in traits.ids.codes[positions]]
