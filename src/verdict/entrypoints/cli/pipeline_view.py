"""A pipeline run, printed for a person."""

from verdict.app.evaluation.pipeline import PipelineResult
from verdict.domain.cohorts.wording import amount, count, percent
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.evaluation.costs import Estimate
from verdict.domain.evaluation.runs import JudgeRun, Preview, RunStatus
from verdict.entrypoints.cli.output import print_json, say, warn


def print_preview(preview: Preview, *, err: bool) -> None:
    backlog, evaluator = preview.uniform_sample, preview.evaluator
    say(f"Evaluator: {evaluator.label}, {evaluator.fingerprint[:12]}", err=err)
    say(
        f"To judge: {count(preview.planned, 'trace')}, {preview.top_ups:,} of them to top up clusters. "
        f"The uniform sample ({percent(preview.sample_rate)}) has {backlog.judged:,} judged already.",
        err=err,
    )
    say(describe_estimate(preview.estimate), err=err)
    if preview.over_limit:
        warn(f"{preview.over_limit:,} more are over --limit, and wait for the next run.")
    if backlog.given_up:
        warn(
            f"The provider keeps rejecting {count(backlog.given_up, 'trace')}. To try again: --retry-rejected"
        )
    if backlog.judged and preview.sample_rate < preview.previous_sample_rate:
        warn(
            f"The sample rate was {percent(preview.previous_sample_rate)}. Judgments outside the smaller sample "
            "are kept, but count only within clusters until the rate is raised again."
        )
    if thin := {stratum.cluster_id for stratum in preview.thin_strata}:
        warn(f"Fewer traces than --min-sample-size in a window: {count(len(thin), 'cluster')}.")


def describe_estimate(estimate: Estimate) -> str:
    size = f"{count(estimate.calls, 'call')}, {estimate.input_tokens:,} tokens in and {estimate.output_tokens:,} out"
    if estimate.cost_usd is None or estimate.most_usd is None:
        return f"Estimated cost: unknown, since the model has no known price ({size})."
    likely, most = amount(estimate.cost_usd, "usd"), amount(estimate.most_usd, "usd")
    return f"Estimated cost: {likely} ({size}); {most} at worst."


def report(result: PipelineResult, as_json: bool) -> None:
    """Raises for a run that failed, or whose judge was not healthy."""
    if as_json:
        print_json(result)
    if clusters := result.clusters:
        say(
            f"Clusters: {count(clusters.assigned, 'new trace')} assigned under {clusters.version_id}.",
            err=as_json,
        )
    elif not result.preview:
        say("No cluster version was used. To make one, see: verdict cluster --help", err=as_json)
    if not result.preview:
        say("No judge was named, so nothing was judged. Name one with --judge-provider.", err=as_json)
    elif not result.run and not as_json:
        print_preview(result.preview, err=False)
        if result.preview.obstacle:
            warn(f"A run would fail. {result.preview.obstacle}")
    elif result.run and not as_json:
        if result.health:
            say(f"Judge health: {result.health.summary}.")
        say(f"{result.run.summary}.", bold=True)
        if result.run.judged:
            say(
                f"See the results with: verdict pass-rates --evaluator {result.run.evaluator_fingerprint[:12]}"
            )
    if result.run:
        _report_trouble(result.run)


def _report_trouble(run: JudgeRun) -> None:
    if run.status == RunStatus.UNHEALTHY:
        raise InputError(run.reason)
    if run.status == RunStatus.FAILED:
        raise VerdictError(run.reason)
    if run.status == RunStatus.BUDGET_REACHED:
        warn(f"Stopped at --max-cost. {run.reason}. Run it again to go on.")
    elif run.reason:
        warn(f"The last problem: {run.reason}")
