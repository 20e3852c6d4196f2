"""The `score` commands."""

import click

from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.services import Services


@click.group("score")
def score_command() -> None:
    """List scores, and define their kind and direction."""


@score_command.command("list")
@options.where
@store_command()
@options.as_json
async def list_command(services: Services, tenant_id: str, where: str, as_json: bool) -> None:
    """Show a summary of each score's values."""
    from verdict.entrypoints.cli.views.report import print_scores

    found = await services.scores.summaries(tenant_id, where)
    if as_json:
        print_json({"scores": found})
    elif found:
        print_scores(found)
    else:
        say("No scores are stored. Record one with verdict.score(), or import some with --score.")


@score_command.command("define")
@click.argument("name")
@click.option(
    "--lower-is-better/--higher-is-better",
    default=None,
    help="Which way is a regression. True and higher are better until this says otherwise.",
)
@click.option(
    "--kind",
    type=click.Choice(["flag", "number", "category"]),
    help="The kind of its values. [default: that of its first]",
)
@store_command()
@options.as_json
async def define_command(
    services: Services,
    tenant_id: str,
    name: str,
    lower_is_better: bool | None,
    kind: str | None,
    as_json: bool,
) -> None:
    """Say which way is better for a score, before or after its first value."""
    from verdict.domain.scores.score import Kind

    wanted = Kind(kind) if kind else None
    series = await services.scores.define(tenant_id, name, wanted, lower_is_better)
    if as_json:
        print_json(series)
    elif series.kind is Kind.CATEGORY:
        say(f"{series.name} is a category. A change in its shares is neither better nor worse.")
    else:
        better = "False and lower" if series.lower_is_better else "True and higher"
        say(
            f"{series.name} {f'is a {series.kind}' if series.kind else 'has no values yet'}. {better} are better."
        )
