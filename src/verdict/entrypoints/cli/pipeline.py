"""The `pipeline` command, and the flags that name a judge."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict, replace

from verdict.domain.errors import InputError
from verdict.domain.scores.model import JUDGE_PROVIDERS, JudgedUnit
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.options import EXISTING_FILE, together
from verdict.entrypoints.cli.output import print_json, progress
from verdict.entrypoints.cli.running import store_command, with_services
from verdict.entrypoints.defaults import from_flags
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.scores.planning import JudgeSettings, PipelineConfig


judge_flags = together(
    click.option(
        "--judge-provider",
        "provider",
        type=click.Choice(JUDGE_PROVIDERS),
        help="Who runs the judge, the model that grades responses. The key comes from the provider's usual "
        "variable. `fake` calls nothing and passes everything, and its results say so.",
    ),
    click.option(
        "--judge-model",
        "models",
        multiple=True,
        metavar="MODEL",
        help="The judge's model. Name several for a majority vote.",
    ),
    click.option(
        "--judge-base-url",
        "base_url",
        metavar="URL",
        help="The address of a server with the provider's API, such as a local one.",
    ),
    click.option(
        "--rubric",
        "rubric_file",
        type=EXISTING_FILE,
        help="A TOML file of the questions (dimensions) that the judge answers. [default: the unit's own rubric]",
    ),
    click.option(
        "--skip-context-dimensions",
        "skip_context_dependent_when_missing",
        is_flag=True,
        default=None,
        help="Leave out the dimensions that need context, such as retrieved documents, where a trace has none.",
    ),
    click.option(
        "--judge-temperature",
        "temperature",
        type=float,
        help="The judge's temperature. [default: 0, or none where the model's maker advises against it]",
    ),
    click.option(
        "--judge-max-tokens",
        "max_tokens",
        type=int,
        help="The most tokens in each reply, thinking included. [default: 1024, or 8192 for a model that may think]",
    ),
    click.option(
        "--structured-output/--no-structured-output",
        default=None,
        help="Ask for replies that follow a JSON schema. Turn it off for a server that takes none.",
    ),
    click.option(
        "--judge-timeout",
        "timeout_seconds",
        type=float,
        help="Seconds to wait for each request. [default: 60]",
    ),
    click.option(
        "--judge-max-retries",
        "max_retries",
        type=int,
        help="How often to retry a failed request. [default: 4]",
    ),
    click.option(
        "--input-price",
        type=float,
        help="US dollars for a million input tokens, if the model has no known price.",
    ),
    click.option(
        "--output-price",
        type=float,
        help="US dollars for a million output tokens, if the model has no known price.",
    ),
)
unit_flag = click.option(
    "--unit",
    type=click.Choice([each.value for each in JudgedUnit]),
    help="What the judge reads and scores: one call, a whole conversation, or an agent run. [default: call]",
)
limit_flags = together(
    click.option(
        "--max-cost", type=float, help="The budget in US dollars. No call starts that could exceed it."
    ),
    click.option("--concurrency", type=int, help="How many judge calls to make at once. [default: 32]"),
    click.option("--requests-per-minute", type=float, help="The most judge calls to start in a minute."),
)


def judge_settings(flags: dict[str, Any], kept: JudgeSettings | None = None) -> JudgeSettings | None:
    """The judge that the flags name, or None if they name none. What they leave out is as in `kept`."""
    from verdict.adapters.judges.files import load_rubric
    from verdict.domain.scores.planning import JudgeSettings

    unit = JudgedUnit(flags["unit"]) if flags.get("unit") else None
    if not (flags["provider"] or kept):
        if any(map(flags.get, ("models", "rubric_file", "base_url", "name"))) or unit not in (None, "call"):
            raise InputError("Name the judge's provider with --judge-provider")
        return None
    given = flags | {
        "rubric": load_rubric(flags["rubric_file"]) if flags["rubric_file"] else None,
        "unit": unit,
        "models": flags["models"] or None,
    }
    if kept and unit not in (None, kept.unit):
        raise InputError(
            f"This evaluator judges each {kept.unit.noun}. For another unit, leave out --evaluator"
        )
    kept = kept and kept.for_models(flags["provider"] or kept.provider, flags["models"])
    judge = from_flags(JudgeSettings, _over(kept, given))
    name = flags.get("name") or (kept and kept.rubric.name)
    return replace(judge, rubric=replace(judge.rubric, name=name)) if name else judge


def _over(kept: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, over the fields of kept settings."""
    return (asdict(kept) if kept else {}) | {name: each for name, each in flags.items() if each is not None}


def _config(flags: dict[str, Any], kept: PipelineConfig | None) -> PipelineConfig:
    from verdict.domain.scores.planning import PipelineConfig, RunLimits, Sampling, SentinelSettings

    path = flags["sentinel_file"] and str(flags["sentinel_file"].absolute())
    sentinel = _over(kept and kept.sentinel, flags | {"path": path})
    parts = {
        "judge": judge_settings(flags, kept.judge if kept else None),
        "sampling": from_flags(Sampling, _over(kept and kept.sampling, flags)),
        "limits": from_flags(RunLimits, _over(kept and kept.limits, flags)),
        "sentinel": from_flags(SentinelSettings, sentinel) if "path" in sentinel else None,
        "capture_judge_telemetry": flags["capture_judge_telemetry"] or None,
    }
    config = from_flags(PipelineConfig, _over(kept, flags | parts))
    if config.sentinel and not config.judge:
        raise InputError("A sentinel set tests a judge. Name one with --judge-provider")
    return config


_sampling = together(
    click.option(
        "--sampling",
        "strategy",
        type=click.Choice(["stratified", "uniform"]),
        help="uniform judges a random sample. stratified also judges extra traces (top-ups) in small clusters. "
        "[default: stratified]",
    ),
    click.option(
        "--sample-rate", type=float, help="The share of traces in the random sample, up to 1. [default: 1]"
    ),
    click.option(
        "--target-per-cluster",
        type=int,
        help="Top up each cluster to this many traces in each of the two windows below. [default: 40]",
    ),
    click.option(
        "--min-sample-size",
        type=int,
        help="Warn of a cluster with fewer traces than this in a window. [default: 30]",
    ),
    click.option(
        "--current-hours",
        type=float,
        help="The length of the current window, which holds the newest traffic. [default: 24]",
    ),
    click.option(
        "--baseline-days",
        type=float,
        help="The length of the baseline window, which holds older traffic. [default: 7]",
    ),
    click.option(
        "--baseline-lag-hours",
        type=float,
        help="How long before the current window's end the baseline window ends. [default: 24]",
    ),
    click.option(
        "--as-of",
        **options.TIME,
        help="Judge nothing later, and end the current window here. [default: the newest trace]",
    ),
    click.option(
        "--quiet-minutes",
        type=float,
        help="How long a conversation, or a run that has not ended, must be silent before it is judged. "
        "[default: 30]",
    ),
    options.where,
    click.option("--limit", type=int, help="The most traces to judge in this run. [default: 10000]"),
)
_sentinel = together(
    click.option(
        "--judge-sentinel-file",
        "sentinel_file",
        type=EXISTING_FILE,
        help="Examples with known answers (a sentinel set) to test the judge on first. If it is not healthy, exit "
        "with 2.",
    ),
    click.option(
        "--judge-health-min-examples",
        "minimum_examples",
        type=int,
        help="The fewest sentinel examples that can show a judge to be healthy. [default: 30]",
    ),
    click.option(
        "--judge-health-threshold",
        "agreement_threshold",
        type=float,
        help="The agreement with the sentinel set that a healthy judge must reach. [default: 0.8]",
    ),
)


@click.command("pipeline")
@click.option(
    "--registry-mode",
    type=click.Choice(["auto", "active", "off"]),
    help="Whether to assign new traces to clusters first. auto does if a version is active, active fails if "
    "none is, and off never does. [default: auto]",
)
@click.option(
    "--registry-model-path",
    metavar="FOLDER",
    help="A folder with the clusters' embedding model, instead of a download.",
)
@click.option(
    "--evaluator",
    metavar="NAME",
    help="Run a kept evaluator again, with the settings of its latest run. Other flags change them.",
)
@click.option("--name", help="The name to keep this evaluator under. [default: its rubric's name]")
@click.option(
    "--scorer",
    "scorer_names",
    multiple=True,
    metavar="MODULE:FUNCTION",
    help="Give each stored call to your own function once, and store what it returns as scores. Repeatable.",
)
@unit_flag
@judge_flags
@_sampling
@limit_flags
@_sentinel
@click.option(
    "--capture-judge-telemetry", is_flag=True, help="Also store the judge's calls as traces, without text."
)
@click.option(
    "--retry-rejected",
    is_flag=True,
    help="Try again the traces that the provider has rejected three times, and those that a scorer failed on.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be judged, and what it would cost.")
@click.option(
    "--schedule", is_flag=True, help="Run nothing now, and have `verdict service` run this judge regularly."
)
@options.redaction_rules
@options.storage
@options.tenant_id
@options.as_json
def pipeline_command(
    evaluator: str | None,
    scorer_names: tuple[str, ...],
    dry_run: bool,
    schedule: bool,
    redaction_rules: Path | None,
    storage: str,
    tenant_id: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score your traces with an LLM judge or your own code.

    New traces are assigned to clusters first. Traces that this judge has already graded are skipped, so
    running it again resumes.
    """
    from verdict.adapters.user_code import load_function, source_version
    from verdict.app.scores.pipeline import PipelineResult
    from verdict.app.scores.scorers import Scorer
    from verdict.domain.traces.filters import where
    from verdict.entrypoints.cli.schedule import schedule_pipeline
    from verdict.entrypoints.cli.views.scores import print_preview, report

    if not options.was_given("where"):
        flags["where"] = None
    kept = None
    if evaluator:
        kept = with_services(
            storage, lambda services: services.judge_results.kept_as(tenant_id, evaluator)
        ).config
    config = _config(flags, kept)
    if scorer_names and schedule:
        raise InputError(
            "The store never names code to run, so a scorer cannot be scheduled. Run it from cron"
        )
    if scorer_names and config.judge and config.judge.unit is not JudgedUnit.CALL:
        raise InputError(
            f"A scorer is given one call, not a whole {config.judge.unit.noun}. Run it by itself"
        )
    if schedule and not dry_run:
        with_services(storage, lambda services: schedule_pipeline(services, tenant_id, config), create=True)
        return

    async def job(services: Services) -> PipelineResult:
        pipeline = services.pipeline(config)
        sample = config.sampling.matching() & where("sample_position", "<", config.sampling.sample_rate)
        with progress("Pipeline") as show:
            if dry_run:
                result = PipelineResult(preview=await pipeline.preview(tenant_id))
            else:
                result = await pipeline.run(tenant_id, show, lambda preview: print_preview(preview, err=True))
            runs = [
                await services.scorers.run(
                    tenant_id,
                    each,
                    sample,
                    flags["limit"],
                    retry=config.retry_rejected,
                    dry_run=dry_run,
                    on_progress=show,
                )
                for each in scorers
            ]
        return replace(result, scorers=runs)

    # What a scorer prints must not spoil the JSON.
    with redirect_stdout(sys.stderr):
        scorers = [
            Scorer(name, load_function(name), source_version(name)) for name in dict.fromkeys(scorer_names)
        ]
        result = with_services(storage, job, redaction_rules=redaction_rules)
    report(result, as_json, dry_run=dry_run)


@click.command("evaluators")
@store_command()
@options.as_json
async def evaluators_command(services: Services, tenant_id: str, as_json: bool) -> None:
    """List the kept evaluators and their questions.

    To run one again: `verdict pipeline --evaluator NAME`.
    """
    from verdict.entrypoints.cli.views.scores import print_kept

    kept = await services.judge_results.kept(tenant_id)
    (print_json if as_json else print_kept)(kept)
