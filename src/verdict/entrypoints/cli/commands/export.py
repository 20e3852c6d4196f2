import sys

import click

from verdict.entrypoints.cli import options


@click.command("export")
@click.argument("kind", type=click.Choice(["traces", "runs", "judgments", "spans"]))
@options.where
@options.storage
@options.tenant_id
@options.always_json
def command(kind: str, where: str, storage: str, tenant_id: str) -> None:
    """Stream a tenant's records as JSON Lines.

    `verdict import file --format verdict` reads them back.
    """
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.explore import build_export
    from verdict.entrypoints.wiring.store import Store

    async def job(store: Store) -> None:
        async for lines in build_export(store).lines(tenant_id, kind, where):
            sys.stdout.buffer.write(lines)

    with_store(storage, job)
