"""The commands that work on a whole store: `export`, `backup`, `migrate-store` and `recompute`."""

import os
import sys
from pathlib import Path

import click

from verdict.domain.errors import VerdictError
from verdict.domain.values import checked_id, count
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, progress, say
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.defaults import TENANT_VARIABLE
from verdict.entrypoints.services import Services


@click.command("recompute")
@options.prices
@store_command(
    tenant=click.option(
        "--tenant-id",
        envvar=TENANT_VARIABLE,
        metavar="ID",
        help="Recompute only this tenant's calls. Also VERDICT_TENANT_ID. [default: all]",
    )
)
@options.as_json
async def recompute_command(services: Services, tenant_id: str | None, as_json: bool) -> None:
    """Update stored calls after an upgrade or a change of prices.

    It redoes each call's checks (such as for a refusal) and its estimated cost. Reported costs are kept. It
    is safe to interrupt, to repeat, and to run beside other writers.
    """
    named = [] if tenant_id is None else [checked_id("--tenant-id", tenant_id)]
    tenants = named or await services.lookups.tenants("traces")
    with progress("Recomputing") as show:
        done = await services.ingest.recompute(tenants, lambda so_far: show(count(so_far.traces, "call")))
    if as_json:
        print_json(done)
    else:
        say(
            f"Read {count(done.traces, 'call')}. "
            f"The checks of {done.checks_changed:,} and the costs of {done.costs_changed:,} changed."
        )


@click.command("export")
@click.argument("kind", type=click.Choice(["traces", "runs", "judgments", "spans", "scores", "replays"]))
@options.where
@store_command()
@options.always_json
async def export_command(services: Services, tenant_id: str, kind: str, where: str) -> None:
    """Export a tenant's records as JSON Lines.

    They go to standard output. `verdict import file --format verdict` reads them back, except for replays,
    which are results to read elsewhere.
    """
    if kind == "replays" and not where:
        chunks = services.replays.export(tenant_id)
    else:
        chunks = services.export.lines(tenant_id, kind, where)
    async for lines in chunks:
        try:
            sys.stdout.buffer.write(lines)
        except BrokenPipeError:
            # As after `| head`. Nothing was changed, and asyncio would report each abandoned read as an error.
            os._exit(1)


@click.command("backup")
@click.argument("destination", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@options.storage
@options.as_json
def backup_command(destination: Path, overwrite: bool, storage: str, as_json: bool) -> None:
    """Back up a SQLite store, even while it is in use.

    DESTINATION is a store like any other, with every tenant's data. To restore it, point --storage at it.
    """
    from verdict.adapters.sql.backup import back_up_store

    destination = destination.expanduser()
    with progress("Backing up"):
        traces = back_up_store(storage, destination, overwrite=overwrite)
    size = destination.stat().st_size
    if as_json:
        print_json({"path": str(destination), "bytes": size, "traces": traces})
    else:
        say(f"Copied and checked {destination}: {traces:,} traces, {size / 2**20:,.1f} MiB.")


@click.command("migrate-store")
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@options.as_json
def migrate_store_command(source: str, target: str, as_json: bool) -> None:
    """Move from SQLite to PostgreSQL.

    It copies the SQLite store FROM into the empty PostgreSQL database TO. Stop whatever writes to FROM first.
    FROM is left as it is, and TO gets all of it or nothing.
    """
    import asyncio

    from verdict.adapters.sql.backup import migrate_store

    with progress("Copying") as show:
        done = asyncio.run(migrate_store(source, target, lambda part, rows: show(f"{part}, {rows:,} rows")))
    if as_json:
        print_json(done)
    else:
        for table, rows in sorted(done.rows.items()):
            if rows:
                say(f"{rows:>12,}  {table}")
        say(
            f"Copied and counted {sum(done.rows.values()):,} rows. Point --storage at PostgreSQL from now on."
        )
    if done.source_changed:
        raise VerdictError(
            "FROM changed during the copy, and TO has it as it was at the start. "
            "Stop its writers, empty TO and run this again"
        )
