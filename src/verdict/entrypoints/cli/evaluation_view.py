"""Pass rates and calibration, printed for a person."""

from verdict.domain.cohorts.statistics import Interval
from verdict.domain.cohorts.wording import count, percent
from verdict.domain.evaluation.calibration import Calibration, DimensionCalibration
from verdict.domain.evaluation.pass_rates import EvaluatorRates, PassRate
from verdict.entrypoints.cli.output import say

_DISAGREEMENTS_SHOWN = 10


def print_pass_rates(evaluators: list[EvaluatorRates]) -> None:
    if not evaluators:
        say("Nothing is judged yet. Start with: verdict pipeline --judge-provider NAME --judge-model MODEL")
    for each in evaluators:
        say(f"{each.evaluator.label}, {each.evaluator.fingerprint[:12]}", bold=True)
        health = each.health.summary if each.health else "not tested"
        say(f"  Uniform sample of {percent(each.sample_rate)}. Judge health: {health}.", dim=True)
        _print_rates(each.dimensions)
        for cluster in each.clusters:
            say(f"\n  In {cluster.name}", bold=True)
            _print_rates(cluster.dimensions)
        if any(rate.labels_are_stale for rate in each.dimensions):
            say(
                "  Much of this traffic is newer than its labels. Add some with: verdict label queue",
                fg="yellow",
            )
        say()


def _print_rates(rates: list[PassRate]) -> None:
    rows: list[tuple[str, ...]] = [
        ("", "Judge says (95%)", "Corrected (95%)", "Pass", "Fail", "Unclear", "Error", "Not judged")
    ]
    for each in rates:
        corrected = f"needs {count(each.labels_needed, 'more label')}" if each.rate is not None else ""
        if each.corrected:
            corrected = _with_interval(each.corrected.rate, each.corrected.interval)
        counts = (
            f"{number:,}" for number in (each.passed, each.failed, each.unclear, each.errors, each.missing)
        )
        rows.append((each.dimension, _with_interval(each.rate, each.interval), corrected, *counts))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{'<' if at < 3 else '>'}{widths[at]}}" for at, cell in enumerate(row))
        say("  " + "  ".join(cells))


def print_calibration(calibration: Calibration) -> None:
    say(f"{calibration.evaluator.label}, {calibration.evaluator.fingerprint[:12]}", bold=True)
    for each in calibration.dimensions:
        if each.labels:
            _print_dimension(each)
    if unlabelled := [each.dimension for each in calibration.dimensions if not each.labels]:
        say(f"\nNo labels yet: {', '.join(unlabelled)}. Get traces to label with: verdict label queue")


def _print_dimension(each: DimensionCalibration) -> None:
    say(f"\n{each.dimension}: {each.compared:,} of {count(each.labels, 'label')} compared", bold=True)
    left_out = {
        "labelled unclear": each.label_unclear,
        "judged unclear": each.judge_unclear,
        "with a judge error": each.judge_errors,
        "not judged": each.not_judged,
    }
    if each.compared < each.labels:
        say("  Left out   " + ", ".join(f"{number:,} {why}" for why, number in left_out.items() if number))
    if not each.compared:
        return
    kappa = "undefined: only one verdict was ever given" if each.kappa is None else f"{each.kappa:.2f}"
    spread = " ({:.2f} to {:.2f})".format(*each.kappa_interval) if each.kappa_interval else ""
    table = each.confusion
    say(f"  Agreement  {_with_interval(each.agreement, each.agreement_interval)}")
    say(f"  Kappa      {kappa}{spread}")
    say("             Judge PASS  Judge FAIL", dim=True)
    say(f"  Label PASS {table.true_pass:>10,}  {table.false_fail:>10,}")
    say(f"  Label FAIL {table.false_pass:>10,}  {table.true_fail:>10,}")
    for one in each.disagreements[:_DISAGREEMENTS_SHOWN]:
        reasoning = " ".join(one.reasoning.split())[:160]
        say(f"  {one.trace_id}: label {one.label.name}, judge {one.judge.name}. {reasoning}".rstrip())
    if (more := table.false_pass + table.false_fail - _DISAGREEMENTS_SHOWN) > 0:
        say(f"  and {more:,} more; see --json", dim=True)


def _with_interval(rate: float | None, interval: Interval | None) -> str:
    if rate is None or interval is None:
        return "unknown"
    return f"{percent(rate)} ({percent(interval[0])} to {percent(interval[1])})"
