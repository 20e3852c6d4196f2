"""Calls that would mislead a comparison: answers that the rules cannot read, and times that cannot be right."""

import numpy as np
from msgspec.structs import replace

from verdict.domain.cohorts.facts import Facts, Mask
from verdict.domain.cohorts.results import Comparison, Untested
from verdict.domain.times import DAY_MICROS

_REFUSALS = "refusal_signature"
# More calls than this in the future are traffic with a wrong clock, which can still be compared.
_STRAY_SHARE = 0.05


def mostly_unreadable(sides: tuple[Facts, Facts]) -> bool:
    """Whether, on either side, the rules for refusals cannot read most of the answers."""
    return any(_unreadable(side).sum() > (side.column(_REFUSALS) >= 0).sum() for side in sides)


def counting_unreadable(facts: Facts) -> Facts:
    """Counts an unreadable answer as no refusal.

    Without them, the few refusals that were declared or written in English would be a rate of 100%.
    """
    column = np.where(_unreadable(facts), np.float32(0), facts.column(_REFUSALS))
    return replace(facts, columns={**facts.columns, _REFUSALS: column})


def unless_refusals_rose(comparison: Comparison) -> Comparison:
    """Where most answers are unreadable, a rise in refusals is real, but finding none shows nothing."""
    reason = "most responses were not captured, or are in a language that the rules do not know"
    blind = [
        cell
        for cell in comparison.cells
        if cell.metric == _REFUSALS and not (cell.alert and cell.direction == "worse")
    ]
    cells = [cell for cell in comparison.cells if cell not in blind]
    untested = [Untested(cell.metric, cell.label, cell.group_id, reason) for cell in blind]
    return replace(
        comparison,
        status="alert" if any(cell.alert for cell in cells) else "no_alert" if cells else "insufficient",
        cells=cells,
        untested=[*comparison.untested, *untested],
        reason=comparison.reason if cells or not blind else reason,
    )


def misdated(facts: Facts, now: int) -> Mask:
    """A few stray calls that lie more than a day after both now and the traffic before them."""
    later = np.sort(facts.started_at[facts.started_at > now])
    leaps = later[np.diff(later, prepend=now) > DAY_MICROS]
    strays = facts.started_at >= leaps[0] if len(leaps) else np.zeros(len(facts), np.bool_)
    return strays if strays.sum() <= _STRAY_SHARE * len(facts) else np.zeros_like(strays)


def _unreadable(facts: Facts) -> Mask:
    finished_in_words = (facts.column("truncated") >= 0) & (facts.column("tool_call") == 0)
    answered = (facts.column("response_empty") >= 0) | finished_in_words
    return np.asarray(answered & np.isnan(facts.column(_REFUSALS)))
