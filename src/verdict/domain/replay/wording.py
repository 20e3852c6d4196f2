"""A replay in words, the same in a terminal, on a page and in a file for CI."""

from collections.abc import Iterator

from msgspec import Struct

from verdict.domain.drift import wording
from verdict.domain.drift.model import Cell
from verdict.domain.replay.model import Replay, ReplayPreview, left_out_text
from verdict.domain.replay.results import NO_PAIR, SCORE_UNIT
from verdict.domain.scores.planning import RunStatus
from verdict.domain.values import amount, count, percent

TITLES = {"regression": "Regression", "no_regression": "No regression", "inconclusive": "Inconclusive"}


class CellText(Struct, frozen=True):
    """One cell as a line of a table. `grade` is empty where no change was found."""

    label: str
    original: str
    candidate: str
    evidence: str
    grade: str


def row(cell: Cell) -> CellText:
    label, measure, (low, high) = cell.label, cell.measure, cell.effect_interval
    evidence = wording.p_value(cell.p_value)
    if measure is None:
        values = percent(cell.reference_value), percent(cell.current_value)
        evidence = f"{100 * cell.effect:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f}), {evidence}"
    elif measure.unit == SCORE_UNIT:
        label, values = f"{label}, mean", (f"{cell.reference_value:.3g}", f"{cell.current_value:.3g}")
        evidence = f"{cell.effect:+.2g} ({low:+.2g} to {high:+.2g}), {evidence}"
    else:
        before, after = measure.reference, measure.current
        # A change in the tail can leave the median where it was.
        in_tail = cell.alert and abs(after.median - before.median) <= 0.1 * before.median
        statistic = "median" if not in_tail else "p10" if cell.metric.endswith(".low") else "p95"
        label += f", {statistic}"
        values = (
            amount(getattr(before, statistic), measure.unit),
            amount(getattr(after, statistic), measure.unit),
        )
    return CellText(label, *values, evidence, wording.grade(cell) if cell.alert else "")


def movement(cell: Cell) -> str:
    said = row(cell)
    return f"{said.label}{',' * bool(cell.measure)} went from {said.original} to {said.candidate}"


def summary(replay: Replay) -> str:
    pairs = count(replay.pairs, "pair")
    if replay.result == "regression":
        worse = "; ".join(movement(cell) for cell in replay.cells if cell.severity == "alert")
        return f"The candidate is worse, in a test of {pairs}. {worse}."
    if replay.result == "no_regression":
        noted = (each for each in replay.cells if each.alert and each.direction != "changed")
        moved = "".join(f" {movement(each)}." for each in noted)
        return f"On {pairs}, no rate that was tested is worse by {100 * replay.margin:g} points.{moved}"
    if replay.status is not RunStatus.COMPLETED:
        return f"The replay stopped after {pairs}. {(replay.reason or '').rstrip('.')}."
    needed = f" About {replay.pairs_needed:,} pairs would settle it." if replay.pairs_needed else ""
    return f"{pairs.capitalize()} cannot tell: {replay.reason}.{needed}"


def remarks(replay: Replay) -> Iterator[str]:
    """What was left out or not tested, and what it costs."""
    if replay.result == "regression" and replay.reason:
        yield f"It stopped early. {replay.reason.rstrip('.')}."
    if replay.left_out:
        yield f"Left out: {left_out_text(replay.left_out)}."
    if unknown := [each.label for each in replay.untested if each.reason.startswith(NO_PAIR)]:
        yield f"Not tested, for lack of data: {', '.join(unknown)}."
    for each in replay.untested:
        if each.label not in unknown:
            yield f"Not tested: {each.label}, as {each.reason}."
    if (monthly := replay.monthly_cost) and (monthly.original_usd, monthly.candidate_usd) != (None, None):
        before, after = (
            "an unknown amount" if usd is None else amount(usd, "usd")
            for usd in (monthly.original_usd, monthly.candidate_usd)
        )
        yield f"At {count(monthly.calls, 'call')} a month, the original costs {before} and the candidate {after}."
    uncosted = f"{count(replay.uncosted_calls, 'call')} of unknown cost"
    if replay.cost_usd:
        yield f"Spent: {amount(replay.cost_usd, 'usd')}{f', and {uncosted}' * bool(replay.uncosted_calls)}."
    elif replay.uncosted_calls:
        yield f"It made {uncosted}."


def price(preview: ReplayPreview) -> str:
    estimate = preview.estimate
    size = f"{count(preview.pairs, 'pair')}, {count(estimate.calls, 'model call')}"
    if estimate.cost_usd is None or estimate.most_usd is None:
        cost = f"about {estimate.input_tokens + estimate.output_tokens:,} tokens, at an unknown price"
    elif estimate.most_usd:
        cost = f"about {amount(estimate.cost_usd, 'usd')} and at most {amount(estimate.most_usd, 'usd')}"
    else:
        cost = "at no cost"
    return f"Estimate: {size}, {cost}."


def preview_remarks(preview: ReplayPreview) -> Iterator[str]:
    if preview.answered:
        yield f"It resumes a replay that did not finish, and keeps its {count(preview.answered, 'answer')}."
    if preview.left_out:
        yield f"Left out: {left_out_text(preview.left_out)}."
    yield from preview.warnings
