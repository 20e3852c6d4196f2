"""The flags that name a judge and limit its calls."""

from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError
from verdict.domain.judgment import JUDGE_PROVIDERS
from verdict.entrypoints.cli.options import EXISTING_FILE, from_flags, together

if TYPE_CHECKING:
    from verdict.domain.evaluation.settings import JudgeSettings

judge = together(
    click.option(
        "--judge-provider",
        "provider",
        type=click.Choice(JUDGE_PROVIDERS),
        help="Keys come from the provider's usual variable. `fake` passes everything, and is labelled so.",
    ),
    click.option(
        "--judge-model", "models", multiple=True, metavar="MODEL", help="Repeat it for a majority vote."
    ),
    click.option(
        "--judge-base-url", "base_url", metavar="URL", help="A compatible server, such as a local one."
    ),
    click.option(
        "--rubric", "rubric_file", type=EXISTING_FILE, help="A TOML file. [default: five general dimensions]"
    ),
    click.option(
        "--skip-context-dimensions",
        "skip_context_dependent_when_missing",
        is_flag=True,
        default=None,
        help="Leave out the dimensions that require context.",
    ),
    click.option(
        "--judge-temperature",
        "temperature",
        type=float,
        help="[default: 0, or none where the model's maker advises against it]",
    ),
    click.option(
        "--judge-max-tokens",
        "max_tokens",
        type=int,
        help="For each reply, with its thinking. [default: 1024, or 8192 for a model that may think]",
    ),
    click.option(
        "--structured-output/--no-structured-output",
        default=None,
        help="Turn it off for a server that takes no JSON schema.",
    ),
    click.option(
        "--judge-timeout", "timeout_seconds", type=float, help="Seconds for each request. [default: 60]"
    ),
    click.option("--judge-max-retries", "max_retries", type=int, help="[default: 4]"),
    click.option(
        "--input-price", type=float, help="US dollars for a million tokens, if the model has no known price."
    ),
    click.option("--output-price", type=float, help="The same, for the reply."),
)
limits = together(
    click.option("--max-cost", type=float, help="US dollars. No call starts that could pass it."),
    click.option("--concurrency", type=int, help="Calls at once. [default: 32]"),
    click.option("--requests-per-minute", type=float, help="Space the calls out to this rate."),
)


def judge_settings(flags: dict[str, Any]) -> "JudgeSettings | None":
    from verdict.domain.evaluation.settings import JudgeSettings
    from verdict.entrypoints.wiring.judges import load_rubric

    if not flags["provider"]:
        if flags["models"] or flags["rubric_file"] or flags["base_url"]:
            raise InputError("Name the judge's provider with --judge-provider")
        return None
    rubric = load_rubric(flags["rubric_file"]) if flags["rubric_file"] else None
    return from_flags(JudgeSettings, {**flags, "rubric": rubric})
