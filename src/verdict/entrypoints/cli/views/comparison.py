"""A comparison, printed for a person."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from verdict.domain.drift import wording
from verdict.domain.drift.model import Cell, Comparison, Difference, Period
from verdict.domain.drift.text import SemanticComparison
from verdict.domain.values import count
from verdict.entrypoints.cli.output import say, warn
from verdict.entrypoints.cli.views.prompts import print_edits

GRADE_COLOURS = {"worse": "red", "changed": "yellow", "better": "green"}
RESULT_COLOURS = {"regression": "red", "inconclusive": "yellow", "no_regression": "green"}


def print_comparison(comparison: Comparison, verbose: bool = False) -> None:
    say(wording.headline(comparison), bold=True)
    reference = comparison.reference_traces, comparison.reference_runs, comparison.reference_units
    current = comparison.current_traces, comparison.current_runs, comparison.current_units
    _print_cohort("Reference", *reference, comparison.reference_period)
    _print_cohort("Current", *current, comparison.current_period)
    if comparison.evaluator:
        say(f"  Evaluator  {comparison.evaluator.label} ({comparison.evaluator.fingerprint[:12]})", dim=True)
    print_changes(comparison.changes, verbose)
    if comparison.differences:
        say()
    print_differences(comparison.differences, verbose)
    if comparison.semantic:
        _print_meaning(comparison.semantic, {cell.group_id: cell.group_name for cell in comparison.cells})
    print_gaps(comparison, verbose)


def print_changes(cells: Sequence[Cell], verbose: bool) -> None:
    """A sentence and its evidence for each change. Causes that several share are printed once, below them."""
    by_causes = defaultdict(list)
    for cell in cells:
        assert cell.explanation
        change, *causes = wording.sentences(cell, cell.explanation)
        by_causes[" ".join(causes)].append((cell, change))
    for shared, changes in by_causes.items():
        say()
        for cell, change in changes:
            word = wording.grade(cell)
            say(f"{word.upper():<9}", fg=GRADE_COLOURS[word], bold=True, nl=False)
            say(change)
            say(f"{'':<9}{wording.counts(cell)}", dim=True)
            if verbose:
                print_detail(cell)
        if shared:
            say(shared, bold=True)
        assert changes[0][0].explanation
        print_edits(changes[0][0].explanation)


def print_differences(differences: Sequence[Difference] | None, verbose: bool, indent: str = "") -> None:
    """How the answers changed. If `verbose`, each has an answer from before and one from after."""
    if differences:
        say(f"{indent}How the answers changed:", bold=True)
    for each in differences or ():
        say(f"{indent}  {each.description}")
        for pair in each.examples[:verbose]:
            lines = {"Asked": pair.after.question} if pair.same_question else {}
            for title, quote in (("Before", pair.before), ("After", pair.after)):
                tools = "".join(f" [calls {name}]" for name in quote.tools)
                lines[title] = f"{quote.answer}{tools} ({quote.trace_id})"
            for title, text in lines.items():
                say(f"{indent}    {title:<7} {' '.join(text.split())}", dim=True)


def print_gaps(comparison: Comparison, verbose: bool) -> None:
    """What did not change, and what could not be tested."""
    changed = {cell.label for cell in comparison.changes}
    lines = []
    if usual := sorted({cell.label for cell in comparison.cells if cell.usual} - changed):
        lines.append(f"Different, but usual for such calls at such times: {', '.join(usual)}.")
    if steady := sorted({cell.label for cell in comparison.cells} - changed - set(usual)):
        lines.append(f"No change found: {', '.join(steady)}.")
    if comparison.reference_units or comparison.current_units:
        lines += _untested(comparison, verbose)
    if lines:
        say("\n".join(["", *lines]))
    _print_coverage(comparison)
    for each in comparison.warnings:
        warn(each)


def print_detail(cell: Cell) -> None:
    test = "" if wording.counts(cell) == wording.evidence(cell) else f"; {wording.evidence(cell)}"
    say(f"{'':<9}Reference to current: {wording.before_and_after(cell)}{test}", dim=True)
    if examples := cell.explanation and (
        cell.explanation.example_trace_ids or cell.explanation.example_run_ids
    ):
        say(f"{'':<9}Examples: {' '.join(examples)}", dim=True)


def _print_cohort(name: str, traces: int, runs: int, units: int, period: Period | None) -> None:
    size = wording.size(traces, runs)
    if units < traces + runs:
        size += f" in {count(units, 'conversation')}"
    dates = f", {period.first:%Y-%m-%d %H:%M} to {period.last:%Y-%m-%d %H:%M} UTC" if period else ""
    say(f"  {name:<9}  {size}{dates}", dim=True)


def _print_meaning(semantic: SemanticComparison, names: dict[str | None, str | None]) -> None:
    for each in semantic.signals:
        group = f" in {names.get(each.cluster_id) or each.cluster_id}" if each.cluster_id else ""
        say()
        say(
            f"{'CHANGED' if each.triggered else 'STEADY':<9}",
            fg="yellow" if each.triggered else None,
            bold=True,
            nl=False,
        )
        say(f"Meaning of responses{group}: distance {each.centroid_distance:.3f}", bold=each.triggered)
        sizes = f"{each.sample_size_baseline:,} and {each.sample_size_current:,} responses"
        say(f"{'':<9}{sizes}; {wording.p_value(each.p_value)} by permutation; {semantic.embedder}")
    if semantic.untested_groups or not semantic.signals:
        where = f" in {count(semantic.untested_groups, 'group')}" if semantic.signals else ""
        say(f"\nMeaning was not tested{where}: too few conversations with a response.")


def _untested(comparison: Comparison, verbose: bool) -> Iterator[str]:
    """Groups may be hundreds, so the metrics missing from single groups are summed up unless asked for.

    If nothing was tested, the headline has said why.
    """
    tested = {cell.label for cell in comparison.cells}
    in_brief: dict[str, dict[str, None]] = defaultdict(dict)
    by_reason = defaultdict(list)
    for each in comparison.untested:
        if verbose or each.metric == "*" or (tested and each.group_id is None):
            by_reason[each.group_name or each.group_id, each.reason].append(each.label)
        elif tested:
            in_brief[" in some groups" if each.label in tested else ""][each.label] = None
    for where, names in sorted(in_brief.items()):
        yield f"Not tested{where}, for lack of data: {', '.join(names)}."
    for (group, reason), labels in by_reason.items():
        yield f"Not tested: {wording.named(', '.join(labels), group)}, as {reason}."


def _print_coverage(comparison: Comparison) -> None:
    for each in comparison.coverage:
        if each.unclear or each.errors or each.missing:
            say(
                f"Coverage of {each.dimension} ({each.cohort}): {each.decided:,} decided, {each.unclear:,} unclear, "
                f"{count(each.errors, 'judge error')}, {each.missing:,} not judged."
            )
