"""The `pipeline` command, and the flags that name a judge."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError
from verdict.domain.scores.model import JUDGE_PROVIDERS
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.options import EXISTING_FILE, from_flags, together
from verdict.entrypoints.cli.output import progress
from verdict.entrypoints.cli.running import with_services

if TYPE_CHECKING:
    from verdict.domain.scores.planning import JudgeSettings
    from verdict.entrypoints.services import Services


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
        help="A TOML file of the questions (dimensions) that the judge answers. [default: five general dimensions]",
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
limit_flags = together(
    click.option(
        "--max-cost", type=float, help="The budget in US dollars. No call starts that could exceed it."
    ),
    click.option("--concurrency", type=int, help="How many judge calls to make at once. [default: 32]"),
    click.option("--requests-per-minute", type=float, help="The most judge calls to start in a minute."),
)


def judge_settings(flags: dict[str, Any]) -> JudgeSettings | None:
    """The judge that the flags name, or None if they name none."""
    from verdict.adapters.judges.files import load_rubric
    from verdict.domain.scores.planning import JudgeSettings

    if not flags["provider"]:
        if flags["models"] or flags["rubric_file"] or flags["base_url"]:
            raise InputError("Name the judge's provider with --judge-provider")
        return None
    rubric = load_rubric(flags["rubric_file"]) if flags["rubric_file"] else None
    return from_flags(JudgeSettings, {**flags, "rubric": rubric})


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
@judge_flags
@_sampling
@limit_flags
@_sentinel
@click.option(
    "--capture-judge-telemetry", is_flag=True, help="Also store the judge's calls as traces, without text."
)
@click.option(
    "--retry-rejected", is_flag=True, help="Try again the traces that the provider has rejected three times."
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
    sentinel_file: Path | None,
    dry_run: bool,
    schedule: bool,
    redaction_rules: Path | None,
    storage: str,
    tenant_id: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Have an LLM judge grade a sample of your traces.

    New traces are assigned to clusters first. Traces that this judge has already graded are skipped, so
    running it again resumes.
    """
    from verdict.adapters.toml_files import load_redactor
    from verdict.app.scores.pipeline import PipelineResult
    from verdict.domain.scores.planning import PipelineConfig, RunLimits, Sampling, SentinelSettings
    from verdict.entrypoints.cli.schedule import schedule_pipeline
    from verdict.entrypoints.cli.views.scores import print_preview, report

    config = from_flags(
        PipelineConfig,
        flags,
        judge=judge_settings(flags),
        sampling=from_flags(Sampling, flags),
        limits=from_flags(RunLimits, flags),
        sentinel=from_flags(SentinelSettings, flags, path=str(sentinel_file.absolute()))
        if sentinel_file
        else None,
    )
    if config.sentinel and not config.judge:
        raise InputError("A sentinel set tests a judge. Name one with --judge-provider")
    if schedule and not dry_run:
        schedule_pipeline(storage, tenant_id, config)
        return

    async def job(services: Services) -> PipelineResult:
        pipeline = services.using(redactor=load_redactor(redaction_rules)).pipeline(config)
        if dry_run:
            return PipelineResult(preview=await pipeline.preview(tenant_id))
        with progress("Pipeline") as show:
            return await pipeline.run(tenant_id, show, lambda preview: print_preview(preview, err=True))

    report(with_services(storage, job), as_json)
