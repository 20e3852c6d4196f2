"""An Inspect report as Markdown, which reads the same in a terminal and in a file."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from verdict.domain.drift import wording
from verdict.domain.drift.chats import ChatCounts
from verdict.domain.drift.inspection import (
    MINIMUM_TURNS,
    MINIMUM_WORDS,
    InspectReport,
    JudgePlan,
    JudgeResult,
    WindowComparison,
    WindowSummary,
)
from verdict.domain.drift.model import Cell
from verdict.domain.scores.model import FAKE_PROVIDER
from verdict.domain.values import amount, count, percent

_NOT_PLAIN = re.compile(r"[^\w .,:/()'=+$-]")
_MODELS_SHOWN = 3


def headline(report: InspectReport) -> str:
    if report.status == "insufficient":
        return f"Too little to compare: {report.reason}."
    if report.judge and report.judge.failed:
        why = report.judge.stopped or next(iter(report.judge.problems), "nothing was sent")
        return f"The judge gave no verdict: {_plain(why)}"
    if report.status == "no_alert":
        return "No change found between the early, middle and late replies."
    worse = any(each.comparison.regressed for each in report.comparisons)
    return f"Behaviour {'got worse' if worse else 'changed'} after the early replies."


def contents(counts: ChatCounts) -> str:
    found = f"{count(counts.conversations, 'conversation')} with {count(counts.pairs, 'answered prompt')}."
    omitted = {
        "entries without text": counts.entries_without_text,
        "messages off the active branch": counts.off_path_messages,
        "broken lines": counts.malformed_lines,
    }
    left_out = [f"{what} ({number:,})" for what, number in omitted.items() if number]
    return f"{found} Left out: {', '.join(left_out)}." if left_out else found


def offer(plan: JudgePlan) -> str:
    cost = plan.estimate.cost_usd
    price = "at an unknown price" if cost is None else f"for about {amount(cost, 'usd')}"
    return f"{count(plan.exchanges, 'redacted prompt')} and their answers to {_judge(plan)}, {price}"


def markdown(report: InspectReport) -> str:
    lines = [f"# {headline(report)}", "", f"Format {report.counts.format}: {contents(report.counts)}"]
    if report.comparisons:
        lines += ["", *_table(report.windows)]
    for each in report.comparisons:
        lines += ["", f"## {each.reference.title()} to {each.current}", "", *_findings(each)]
    if remarks := list(notes(report)):
        lines += ["", "## Notes", "", *(f"- {note}" for note in remarks)]
    return "\n".join(lines) + "\n"


def table(windows: list[WindowSummary]) -> list[list[str]]:
    """A column for each window. The first row and the first column are headings."""
    rows: dict[str, Callable[[WindowSummary], Any]] = {
        "": lambda each: each.name.title(),
        "Replies": lambda each: f"{each.turns:,}",
        "Conversations": lambda each: f"{each.conversations:,}",
        "From": lambda each: each.first and f"{each.first:%Y-%m-%d %H:%M}",
        "To": lambda each: each.last and f"{each.last:%Y-%m-%d %H:%M}",
        "Models": lambda each: ", ".join(map(_plain, list(each.models)[:_MODELS_SHOWN])),
        "Median characters": lambda each: f"{each.median_characters:,.0f}",
        "Refusals": lambda each: each.refusal_rate is not None and percent(each.refusal_rate),
        "Opens with an apology": lambda each: each.apology_rate is not None and percent(each.apology_rate),
        "Hedges per reply": lambda each: each.hedges_per_reply is not None and f"{each.hedges_per_reply:.2f}",
    }
    values = {label: list(map(value, windows)) for label, value in rows.items()}
    return [[label, *(each or "unknown" for each in row)] for label, row in values.items() if any(row)]


def other_findings(windows: WindowComparison) -> Iterator[str]:
    """Everything but the rates that changed."""
    comparison = windows.comparison
    if signal := windows.semantic:
        found = "CHANGED: Meaning" if signal.triggered else "No change of meaning found"
        yield f"{found} (centroid distance {signal.centroid_distance:.2f}; {wording.p_value(signal.p_value)})."
    changed = {cell.label for cell in comparison.changes}
    steady = {cell.label: cell for cell in comparison.cells if cell.label not in changed}
    if steady:
        shown = (_steady(cell) for _, cell in sorted(steady.items()))
        yield f"No change found: {', '.join(shown)}."
    for each in comparison.untested:
        yield f"Not tested: {each.label}, as {each.reason}."


def notes(report: InspectReport) -> Iterator[str]:
    if report.comparisons and report.unit == "turn":
        yield (
            f"A window has fewer than {MINIMUM_TURNS} conversations, so turns were taken as independent. "
            "A change describes these conversations, and may only be a change of topic."
        )
    if report.embedder:
        yield f"Meaning was compared with {report.embedder}, on replies of {MINIMUM_WORDS} words or more."
    if report.judge:
        yield from _judge_notes(report.judge)


def _judge(plan: JudgePlan) -> str:
    return f"{', '.join(plan.models)} ({plan.provider})"


def _table(windows: list[WindowSummary]) -> Iterator[str]:
    cells = table(windows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _findings(windows: WindowComparison) -> Iterator[str]:
    for cell in windows.comparison.changes:
        yield f"- {cell.direction.upper()}: {cell.label}, {wording.before_and_after(cell)}"
        yield f"  ({wording.evidence(cell)})"
    yield from (f"- {line}" for line in other_findings(windows))


def _steady(cell: Cell) -> str:
    """An unchanged metric's name. A pass rate also gets its figures, which are nowhere else in the report."""
    return (
        f"{cell.label} {wording.before_and_after(cell)}" if cell.metric.startswith("judge.") else cell.label
    )


def _judge_notes(judge: JudgeResult) -> Iterator[str]:
    if not judge.confirmed:
        yield "Judging was not confirmed, so nothing was sent."
        return
    yield f"{count(judge.sent, 'answer')} went to {_judge(judge.plan)}."
    if judge.plan.provider == FAKE_PROVIDER:
        yield "The fake judge passes everything, so its pass rates mean nothing."
    for problem, times in judge.problems.items():
        yield f"No verdict for {count(times, 'answer')}: {_plain(problem)}"
    if judge.stopped:
        yield f"Judging stopped early: {_plain(judge.stopped)}"


def _plain(text: str) -> str:
    """Text from outside, without the characters that could make a link, a tag or another cell."""
    return _NOT_PLAIN.sub("?", text)
