"""The `dataset` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.values import count
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say, warn
from verdict.entrypoints.cli.running import store_command, with_services
from verdict.entrypoints.defaults import from_flags
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.replay.model import Dataset

file_flags = options.together(
    click.option(
        "--map",
        "columns",
        multiple=True,
        metavar="FIELD=COLUMN",
        callback=options.pairs,
        help="Files: say which column holds a field, such as prompt, model or session_id. Repeatable.",
    ),
    click.option("--encoding", help="Files: the encoding, such as cp1252. [default: UTF-8]"),
    click.option(
        "--decimal", type=click.Choice(["point", "comma"]), help="Files: the decimal mark, if it is unclear."
    ),
)


@click.group("dataset")
def dataset_command() -> None:
    """Keep fixed sets of calls to replay.

    A dataset outlives pruning, but a person's calls leave it when they are erased.
    """


@dataset_command.command()
@click.argument("name")
@click.option("--where", metavar="FILTER", help="A sample of the newest calls that match this filter.")
@click.option("--incident", metavar="ID", help="An incident's examples, and more of its calls.")
@click.option("--trace", "trace_ids", multiple=True, metavar="ID", help="This trace. Repeatable.")
@click.option("--file", "path", type=options.EXISTING_FILE, help="The calls in a JSON Lines or CSV file.")
@click.option("--limit", type=int, help="The most calls to take. [default: 200, or all of a file]")
@click.option("--replace", is_flag=True, help="Replace the dataset of this name.")
@file_flags
@options.redaction_rules
@options.storage
@options.tenant_id
@options.as_json
def add(
    name: str,
    where: str | None,
    incident: str | None,
    trace_ids: tuple[str, ...],
    path: Path | None,
    limit: int | None,
    replace: bool,
    redaction_rules: Path | None,
    storage: str,
    tenant_id: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Make a dataset from a filter, an incident, traces or a file."""
    from verdict.domain.replay.model import left_out_text
    from verdict.entrypoints.replays import read_dataset

    if sum((where is not None, bool(incident), bool(trace_ids), bool(path))) > 1:
        raise InputError("Give one of --where, --incident, --trace and --file")
    calls = read_dataset(path, from_flags(TableOptions, flags)) if path else []

    async def job(services: Services) -> Dataset:
        datasets = services.datasets
        if path:
            return await datasets.add_file(tenant_id, name, path.name, calls, limit, replace=replace)
        if incident:
            return await datasets.add_incident(tenant_id, name, incident, limit, replace=replace)
        if trace_ids:
            return await datasets.add_traces(tenant_id, name, trace_ids, replace=replace)
        return await datasets.add_matching(tenant_id, name, where or "", limit, replace=replace)

    dataset = with_services(storage, job, create=bool(path), redaction_rules=redaction_rules)
    if as_json:
        print_json(dataset)
    else:
        say(f"The dataset {name} has {count(dataset.calls, 'call')}, from {dataset.source}.")
    if dataset.left_out:
        warn(f"A replay will leave out {left_out_text(dataset.left_out)}.")


@dataset_command.command("list")
@store_command()
@options.as_json
async def list_command(services: Services, tenant_id: str, as_json: bool) -> None:
    """List the datasets."""
    datasets = await services.datasets.all(tenant_id)
    if as_json:
        print_json({"datasets": datasets})
        return
    for each in datasets:
        say(
            f"{each.name}: {count(each.calls, 'call')} from {each.source}, made on {each.created_at:%Y-%m-%d}"
        )
    if not datasets:
        say("There is no dataset. Make one with: verdict dataset add NAME --where FILTER")


@dataset_command.command()
@click.argument("name")
@store_command()
async def export(services: Services, tenant_id: str, name: str) -> None:
    """Print a dataset as JSON Lines, which `verdict replay --dataset FILE` reads."""
    click.echo(await services.datasets.export(tenant_id, name), nl=False)


@dataset_command.command()
@click.argument("name")
@store_command()
async def remove(services: Services, tenant_id: str, name: str) -> None:
    """Remove a dataset. Its traces and its replays stay."""
    from verdict.entrypoints.actions.replays import remove_dataset

    await remove_dataset(services, tenant_id, name)
    say(f"Removed the dataset {name}.")
