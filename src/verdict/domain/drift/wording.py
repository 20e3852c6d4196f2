"""A comparison in words, the same in a terminal, on a page and in a notice."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from verdict.domain.drift.frame import undated
from verdict.domain.drift.mix import MIX
from verdict.domain.drift.model import (
    Cell,
    Coincidence,
    Comparison,
    Direction,
    Explanation,
    Measure,
    Spread,
    TrafficSegment,
)
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.values import amount, count, percent

_NUMBER_WORDS = ("One", "Two", "Three", "Four", "Five")
_ARRIVAL_WORDS = {
    "appeared": ("first appeared then", "appeared only in the current calls"),
    "took_over": ("took over then", "took over in the current calls"),
}
_FIELD_WORDS = {
    "cluster_id": "cluster",
    "prompt_version": "prompt version",
    "provider_model": "model",
    "request_model": "model",
    "response_model": "model",
    "service_name": "service",
    "system_prompt_fingerprint": "system prompt",
    "tags.verdict.agent_version": "agent version",
    "tags.verdict.intent_key": "intent",
    "tags.verdict.workload": "workload",
    "agent_name": "agent",
}


def headline(comparison: Comparison) -> str:
    if comparison.status == "insufficient":
        return f"Too little to compare: {comparison.reason}."
    if comparison.status == "reference_stale":
        return f"The reference is stale: {comparison.reason}."
    changes = [*comparison.changes, *(comparison.semantic.changes if comparison.semantic else ())]
    if not changes:
        return f"No change found in {count(len(comparison.cells), 'test')}."
    worse = sum(cell.severity == "alert" for cell in comparison.changes)
    if not worse:
        return f"Behaviour changed: {count(len(changes), 'change')}, and no regression."
    others = f" and {count(len(changes) - worse, 'other change')}" if len(changes) > worse else ""
    return f"Behaviour got worse: {count(worse, 'regression')}{others}."


def grade(cell: Cell) -> Direction:
    """Only a regression is called worse."""
    return "changed" if (cell.direction, cell.severity) == ("worse", "note") else cell.direction


def before_and_after(cell: Cell) -> str:
    if not cell.measure:
        return f"{percent(cell.reference_value)} → {percent(cell.current_value)}"
    before, after, unit = cell.measure.reference, cell.measure.current, cell.measure.unit
    shown = [("median", before.median, after.median), ("p95", before.p95, after.p95)]
    if cell.metric.endswith(".low"):
        shown.insert(0, ("p10", before.p10, after.p10))
    return ", ".join(f"{name} {' → '.join(_amounts(old, new, unit))}" for name, old, new in shown)


def evidence(cell: Cell) -> str:
    said = f"{cell.reference_hits:,} of {cell.reference_n:,} → {cell.current_hits:,} of {cell.current_n:,}"
    if cell.measure:
        said = f"{_beyond(cell, cell.measure)}: {said}"
    low, high = (f"{100 * edge:+.1f}" for edge in cell.effect_interval)
    return f"{said}; {100 * cell.effect:+.1f} points (95% interval {low} to {high}); {p_value(cell.p_value)}"


def counts(cell: Cell) -> str:
    """The counts of the calls that a change's first sentence describes, with the test if they are the cell's."""
    why = cell.explanation
    if not (why and why.before_n and why.after_n):
        return evidence(cell)
    if (why.before_n, why.after_n) == (cell.reference_n, cell.current_n):
        return evidence(cell)
    sides = (why.before_value, why.before_n), (why.after_value, why.after_n)
    said = (count(n, "call") if cell.measure else f"{round(rate * n):,} of {n:,}" for rate, n in sides)
    return " → ".join(said) + ", in a sample" * why.sampled


def named(label: str, group_id: str | None, group_name: str | None = None) -> str:
    return label if group_id is None else f"{label} in {group_name or group_id}"


def summary(cell: Cell, explanation: Explanation) -> str:
    said = sentences(cell, explanation)
    if examples := len(explanation.example_trace_ids) + len(explanation.example_run_ids):
        said.append(f"{_NUMBER_WORDS[examples - 1]} example{'s' * (examples > 1)}.")
    return " ".join(said)


def sentences(cell: Cell, explanation: Explanation) -> list[str]:
    """The first is such as: Refusals rose from 2.0% to 11.0% since 21 Dec 09:14 UTC, within region=eu."""
    onset, segment = explanation.onset, explanation.segment
    change = explanation.movement or _movement(cell, explanation)
    if onset:
        change += f" since {moment(onset)}"
    if segment and explanation.kind == "within":
        # A share is the segment's part of all calls, and no rate within it.
        change += f", {'for' if cell.metric == MIX.name else 'within'} {segment_name(segment)}"
    causes = _mix(explanation), *_coincided(explanation.coincided, bool(onset)), explanation.judge_warning
    return [f"{change}.", *filter(None, (explanation.lately, *causes))]


def shared_causes(cells: Sequence[Cell]) -> list[str]:
    """What would be said of every one of several changes, so that it can be said once."""
    explanations = [cell.explanation for cell in cells if cell.explanation]
    if len(cells) < 2 or len(explanations) < len(cells):
        return []
    first, *rest = (sentences(cell, each)[1:] for cell, each in zip(cells, explanations, strict=True))
    return [sentence for sentence in first if all(sentence in others for others in rest)]


def rate_name(cell: Cell) -> str:
    """What a cell's rate is the rate of."""
    return f"{cell.label} {_beyond(cell, cell.measure)}" if cell.measure else cell.label


def _beyond(cell: Cell, measure: Measure) -> str:
    return (
        f"{'above' if cell.metric.endswith('.high') else 'below'} {amount(measure.threshold, measure.unit)}"
    )


def lowered(label: str) -> str:
    """A label inside a sentence. A name in it, such as JSON, keeps its case."""
    return label[:1].lower() + label[1:]


def segment_name(segment: TrafficSegment) -> str:
    return f"{field_name(segment.field)}={segment.name or segment.value}"


def field_name(field: str) -> str:
    return _FIELD_WORDS.get(field) or field.removeprefix(TAG_PREFIX)


def _movement(cell: Cell, explanation: Explanation) -> str:
    before, after = explanation.before_spread, explanation.after_spread
    if cell.measure and before and after:
        statistic, old, new = _telling_statistic(cell, explanation, before, after)
        subject = f"{statistic} {lowered(cell.label)}"
        shown = _amounts(old, new, cell.measure.unit)
        if subject.endswith(cell.measure.unit):
            shown = f"{old:,.0f}", f"{new:,.0f}"
    else:
        subject, old, new = cell.label, explanation.before_value, explanation.after_value
        shown = percent(old), percent(new)
    verb = "rose" if new > old else "fell"
    return f"{named(subject, cell.group_id, cell.group_name)} {verb} from {shown[0]} to {shown[1]}"


def _telling_statistic(
    cell: Cell, why: Explanation, before: Spread, after: Spread
) -> tuple[str, float, float]:
    """The median if it clearly moved along with the tail that alerted, and else that tail."""
    high = cell.metric.endswith(".high")
    onward = 1 if high == (why.after_value > why.before_value) else -1
    if onward * (after.median - before.median) > 0.1 * before.median:
        return "Median", before.median, after.median
    if high:
        return "The 90th percentile of", before.p90, after.p90
    return "The 10th percentile of", before.p10, after.p10


def _amounts(old: float, new: float, unit: str) -> tuple[str, str]:
    """A unit that is a word is said once."""
    return amount(old, unit).removesuffix(f" {unit}" if unit != "ms" else ""), amount(new, unit)


def _mix(explanation: Explanation) -> str:
    if not explanation.mixed_field:
        return ""
    if not (explanation.segment and explanation.segment_shares):
        return f"Most of that is a shift in the mix of traffic by {field_name(explanation.mixed_field)}."
    before, after = map(percent, explanation.segment_shares)
    return (
        f"Most of that is a shift in traffic: {segment_name(explanation.segment)} "
        f"went from {before} to {after} of it."
    )


def _coincided(coincided: list[Coincidence], dated: bool) -> Iterator[str]:
    for how, (in_time, side_by_side) in _ARRIVAL_WORDS.items():
        # A model that was both asked for and answered is named once.
        names = dict.fromkeys(
            f"{field_name(each.field)} {each.name or each.value}" for each in coincided if each.how == how
        )
        aliases = {undated(name) for name in names if name.startswith("model ") and undated(name) != name}
        if text := " and ".join(name for name in names if name not in aliases):
            yield f"{text[0].upper()}{text[1:]} {in_time if dated else side_by_side}."


def moment(time: datetime) -> str:
    return f"{time.day} {time:%b %H:%M} UTC"


def p_value(p: float) -> str:
    return "p < 1e-300" if p < 1e-300 else f"p = {p:.3g}"


def size(traces: int, runs: int) -> str:
    if not runs:
        return count(traces, "call")
    return f"{count(traces, 'call')} and {count(runs, 'agent run')}" if traces else count(runs, "agent run")
