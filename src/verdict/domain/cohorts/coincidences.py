"""What coincided: values that first appear, or take over, near the onset."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct

from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.facts import Labels, Mask
from verdict.domain.cohorts.onset import Onset, find_onset
from verdict.domain.cohorts.results import Coincidence
from verdict.domain.filters import TAG_PREFIX
from verdict.domain.trace import RELEASE_TAG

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
    evidence: Evidence, labels: Mapping[str, Labels], onset: Onset, conversation_size: float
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
    # The values of one release arrive within a few calls of each other, and its name says the most.
    found.sort(
        key=lambda each: (abs(each.at - onset.at) // slack, each.what.field != TAG_PREFIX + RELEASE_TAG)
    )
    return found[:MAX_COINCIDENCES]


def _arrivals(field: str, labels: Labels, evidence: Evidence, at: int, size: float) -> Iterator[Arrival]:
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
    return bool(holders[first:].mean() * first / conversation_size >= _MISSED_CONVERSATIONS)
