from pathlib import Path
from typing import Any

import click

from verdict.entrypoints.cli import options


@click.command("agent-file")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@options.redaction_rules
@options.prices
@options.storage
@options.import_tenant_id
@options.always_json
def command(
    path: Path, redaction_rules: Path | None, prices: Any, storage: str, tenant_id: str | None
) -> None:
    """Import the file transport's spool, or one of its segments.

    The files are left as they are, and importing them again adds nothing.
    """
    from verdict.domain.records import Import, ImportSummary
    from verdict.entrypoints.cli.importing import report
    from verdict.entrypoints.cli.output import progress
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.ingest import build_ingest, build_redactor
    from verdict.entrypoints.wiring.spool import SpoolImport
    from verdict.entrypoints.wiring.store import Store

    items, redactor = SpoolImport(path), build_redactor(redaction_rules)

    async def job(store: Store) -> ImportSummary:
        with progress("Importing") as show:
            return await build_ingest(store, redactor, prices, Import.of("agent-file")).import_all(
                items, tenant_id, lambda so_far: show(so_far.progress)
            )

    summary = with_store(storage, job, create=True)
    report(summary, incomplete=items.incomplete)
