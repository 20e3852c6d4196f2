"""Pipeline runs, pass rates and calibration, printed for a person."""

from verdict.app.scores.pipeline import PipelineResult
from verdict.app.scores.scorers import ScorerRun
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.scores.calibration import Calibration, DimensionCalibration, EvaluatorRates, PassRate
from verdict.domain.scores.model import JudgedUnit
from verdict.domain.scores.planning import Estimate, JudgeRun, KeptEvaluator, RunPreview, RunStatus
from verdict.domain.statistics import Interval
from verdict.domain.values import amount, count, percent
from verdict.entrypoints.cli.output import print_json, say, warn

_DISAGREEMENTS_SHOWN = 10


def print_preview(preview: RunPreview, *, err: bool) -> None:
    backlog, evaluator = preview.uniform_sample, preview.evaluator
    say(f"Evaluator: {evaluator.label}, {evaluator.fingerprint[:12]}", err=err)
    print_questions(preview.questions, err=err)
    top_ups = f", {preview.top_ups:,} of them to top up clusters" * (evaluator.unit is JudgedUnit.CALL)
    say(
        f"To judge: {count(preview.planned, evaluator.unit.noun)}{top_ups}. "
        f"The uniform sample ({percent(preview.sample_rate)}) has {backlog.judged:,} judged already.",
        err=err,
    )
    say(describe_estimate(preview.estimate), err=err)
    if preview.still_active:
        warn(f"Not quiet yet: {count(preview.still_active, evaluator.unit.noun)}. See --quiet-minutes.")
    elif evaluator.unit is not JudgedUnit.CALL and not (
        backlog.judged or backlog.pending or backlog.given_up
    ):
        warn(f"No {evaluator.unit.noun} with stored text is in the sample.")
    if preview.over_limit:
        warn(f"{preview.over_limit:,} more are over --limit, and wait for the next run.")
    if backlog.given_up:
        warn(
            f"The provider keeps rejecting {count(backlog.given_up, evaluator.unit.noun)}. "
            "To try again: --retry-rejected"
        )
    if backlog.judged and preview.sample_rate < preview.previous_sample_rate:
        warn(
            f"The sample rate was {percent(preview.previous_sample_rate)}. Judgments outside the smaller sample "
            "are kept, but count only within clusters until the rate is raised again."
        )
    if thin := {stratum.cluster_id for stratum in preview.thin_strata}:
        warn(f"Fewer traces than --min-sample-size in a window: {count(len(thin), 'cluster')}.")


def print_questions(questions: dict[str, str], *, err: bool = False) -> None:
    for name, wording in questions.items():
        say(f"  {name}: {' '.join(wording.split())}", err=err, dim=True)


def print_kept(kept: list[KeptEvaluator]) -> None:
    if not kept:
        say("No evaluator is kept yet. One is kept once `verdict pipeline` has run it.")
    for each in kept:
        judge, sampling, budget = each.judge, each.config.sampling, each.config.limits.max_cost
        say(
            f"{judge.rubric.name} by {' '.join((judge.provider, *judge.models))}, {each.fingerprint[:12]}",
            bold=True,
        )
        scope = f" where {sampling.where}" if sampling.where else ""
        cap = "no budget" if budget is None else f"at most {amount(budget, 'usd')} a run"
        say(f"  {percent(sampling.sample_rate)} of {judge.unit.noun}s{scope}, {cap}")
        print_questions(judge.rubric.wording)


def _print_scorer(run: ScorerRun, dry_run: bool, *, err: bool) -> None:
    say(
        f"{run.scorer} would be given {count(run.planned, 'call')}." if dry_run else f"{run.summary}.",
        err=err,
    )
    if run.last_error:
        warn(f"The last failure: {run.last_error}")
    if run.earlier_errors:
        warn(f"It failed on {count(run.earlier_errors, 'call')} before. To try again: --retry-rejected")
    if run.over_limit:
        warn(f"{run.over_limit:,} more are over --limit, and wait for the next run.")


def describe_estimate(estimate: Estimate) -> str:
    size = f"{count(estimate.calls, 'call')}, {estimate.input_tokens:,} tokens in and {estimate.output_tokens:,} out"
    if estimate.cost_usd is None or estimate.most_usd is None:
        return f"Estimated cost: unknown, since the model has no known price ({size})."
    likely, most = amount(estimate.cost_usd, "usd"), amount(estimate.most_usd, "usd")
    return f"Estimated cost: {likely} ({size}); {most} at worst."


def report(result: PipelineResult, as_json: bool, *, dry_run: bool) -> None:
    """Prints a pipeline's result. Raises for a run that failed, or whose judge was not healthy."""
    if as_json:
        print_json(result)
    if clusters := result.clusters:
        say(
            f"Clusters: {count(clusters.assigned, 'new trace')} assigned under {clusters.version_id}.",
            err=as_json,
        )
    elif not (result.preview or result.scorers):
        say("No cluster version was used. To make one, see: verdict cluster --help", err=as_json)
    if not (result.preview or result.scorers):
        say("No judge was named, so nothing was judged. Name one with --judge-provider.", err=as_json)
    for each in result.scorers:
        _print_scorer(each, dry_run, err=as_json)
    if result.preview and not result.run and not as_json:
        print_preview(result.preview, err=False)
        if result.preview.obstacle:
            warn(f"A run would fail. {result.preview.obstacle}")
    elif result.run and not as_json:
        _print_run(result, result.run)
    if result.run:
        _report_trouble(result.run)


def _print_run(result: PipelineResult, run: JudgeRun) -> None:
    if result.health:
        say(f"Judge health: {result.health.summary}.")
    say(f"{run.summary}.", bold=True)
    if run.judged:
        say(f"See the results with: verdict pass-rates --evaluator {run.evaluator_fingerprint[:12]}")


def _report_trouble(run: JudgeRun) -> None:
    if run.status == RunStatus.UNHEALTHY:
        raise InputError(run.reason)
    if run.status == RunStatus.FAILED:
        raise VerdictError(run.reason)
    if run.status == RunStatus.BUDGET_REACHED:
        warn(f"Stopped at --max-cost. {run.reason}. Run it again to go on.")
    elif run.reason:
        warn(f"The last problem: {run.reason}")


def print_pass_rates(evaluators: list[EvaluatorRates]) -> None:
    if not evaluators:
        say("Nothing is judged yet. Start with: verdict pipeline --judge-provider NAME --judge-model MODEL")
    for each in evaluators:
        say(f"{each.evaluator.label}, {each.evaluator.fingerprint[:12]}", bold=True)
        health = each.health.summary if each.health else "not tested"
        whole = f" of {each.evaluator.unit.noun}s" * (each.evaluator.unit is not JudgedUnit.CALL)
        whole += f" where {each.where}" * bool(each.where)
        say(f"  Uniform sample of {percent(each.sample_rate)}{whole}. Judge health: {health}.", dim=True)
        _print_rates(each.dimensions)
        print_questions(each.questions)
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
    print_questions(calibration.questions)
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
