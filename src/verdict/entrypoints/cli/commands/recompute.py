from typing import Any

import click

from verdict.entrypoints.cli import options


@click.command("recompute")
@options.prices
@options.storage
@click.option(
    "--tenant-id",
    envvar="VERDICT_TENANT_ID",
    metavar="ID",
    help="Only this tenant. Also VERDICT_TENANT_ID. [default: all]",
)
@options.as_json
def command(prices: Any, storage: str, tenant_id: str | None, as_json: bool) -> None:
    """Redo stored calls' checks and estimated costs with today's rules.

    Reported costs are kept. It is safe to interrupt, to repeat, and to run beside other writers.
    """
    from verdict.domain.cohorts.wording import count
    from verdict.domain.ids import checked_id
    from verdict.domain.records import Recomputed
    from verdict.entrypoints.cli.output import print_json, progress, say
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.ingest import build_ingest
    from verdict.entrypoints.wiring.sdk import build_lookups
    from verdict.entrypoints.wiring.store import Store

    named = [] if tenant_id is None else [checked_id("--tenant-id", tenant_id)]

    async def job(store: Store) -> Recomputed:
        tenants = named or await build_lookups(store).tenants("traces")
        with progress("Recomputing") as show:
            ingest = build_ingest(store, prices=prices)
            return await ingest.recompute(tenants, lambda so_far: show(count(so_far.traces, "call")))

    done = with_store(storage, job)
    if as_json:
        print_json(done)
    else:
        say(
            f"Read {count(done.traces, 'call')}. "
            f"The checks of {done.checks_changed:,} and the costs of {done.costs_changed:,} changed."
        )
