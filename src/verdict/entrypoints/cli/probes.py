"""The `probe` command."""

import sys
from typing import Any

import click

from verdict.domain.errors import InputError
from verdict.domain.scores.model import HOSTED_PROVIDERS
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import confirm, print_json, say
from verdict.entrypoints.cli.replay import evaluator_flag, limit_flags
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.defaults import from_flags
from verdict.entrypoints.services import Services


@click.group("probe")
def probe_command() -> None:
    """Notice when a provider changes a model.

    A probe sends a dataset to one model at each interval of the schedule, and opens an incident when the answers
    differ from its first ones.
    """


@probe_command.command()
@click.argument("name")
@click.option("--dataset", help="The dataset to send. [default: the one with the probe's name]")
@click.option("--model", required=True, help="The model to watch.")
@click.option(
    "--provider", type=click.Choice(HOSTED_PROVIDERS), help="Its provider. [default: from the model's name]"
)
@click.option("--base-url", metavar="URL", help="A server with OpenAI's API.")
@evaluator_flag
@limit_flags
@click.option("--yes", "-y", is_flag=True, help="Schedule it without asking.")
@store_command()
async def add(
    services: Services,
    tenant_id: str,
    name: str,
    dataset: str | None,
    evaluator: str | None,
    yes: bool,
    **flags: Any,
) -> None:
    """Put a dataset on the schedule against one model.

    The budget is for each run. A probe of the same name is replaced.
    """
    from verdict.domain.replay.model import Probe, Side
    from verdict.domain.scores.planning import RunLimits
    from verdict.entrypoints.actions.replays import save_probe
    from verdict.entrypoints.cli.views.replay import print_preview

    judge = (await services.judge_results.kept_as(tenant_id, evaluator)).judge if evaluator else None
    model, limits = from_flags(Side, flags), from_flags(RunLimits, flags)
    probe = Probe(name, dataset or name, model, judge, limits, flags["input_price"], flags["output_price"])
    print_preview(await services.probes.preview(tenant_id, probe))
    say("That is its first run, which asks twice. Each later run costs half.", err=True)
    if not (yes or limits.max_cost is not None):
        if not sys.stdin.isatty():
            raise InputError("Nothing was scheduled. Without a terminal, approve it with --yes or --max-cost")
        confirm("Schedule it?")
    await save_probe(services, tenant_id, probe)
    say(f"The probe {name} runs at each interval, under `verdict serve` or `verdict service`.")


@probe_command.command("list")
@store_command()
@options.as_json
async def list_command(services: Services, tenant_id: str, as_json: bool) -> None:
    """List the scheduled probes. `verdict monitor status --name probe.NAME` shows what one found."""
    probes = (await services.scheduling.schedule(tenant_id)).probes
    if as_json:
        print_json({"probes": probes})
    else:
        lines = [f"{each.name}: the dataset {each.dataset} to {each.model.model}" for each in probes]
        say("\n".join(lines) or "No probe is scheduled.")


@probe_command.command()
@click.argument("name")
@store_command()
async def remove(services: Services, tenant_id: str, name: str) -> None:
    """Take a probe off the schedule, and forget its answers."""
    from verdict.entrypoints.actions.replays import remove_probe

    await remove_probe(services, tenant_id, name)
    say(f"Removed the probe {name}.")
