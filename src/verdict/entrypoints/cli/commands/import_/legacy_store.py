from pathlib import Path

import click

from verdict.entrypoints.cli import options


@click.command("legacy-store")
@click.argument("path", type=options.EXISTING_FILE)
@options.redaction_rules
@options.storage
@options.import_tenant_id
@options.always_json
def command(path: Path, redaction_rules: Path | None, storage: str, tenant_id: str | None) -> None:
    """Copy a SQLite store of Verdict 0.1.0a19. The old file is only read."""
    from verdict.app.legacy_store import LegacyCopy
    from verdict.entrypoints.cli.importing import report
    from verdict.entrypoints.cli.output import progress, warn
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.legacy_store import build_legacy_copy, open_legacy_store
    from verdict.entrypoints.wiring.store import Store

    redactor = build_redactor(redaction_rules)
    with open_legacy_store(path) as source, progress("Copying") as show:

        async def job(store: Store) -> LegacyCopy:
            copy = build_legacy_copy(store, redactor)
            return await copy.run(source, tenant_id, lambda so_far: show(f"{so_far.seen:,} records"))

        copied = with_store(storage, job, create=True)
    if copied.not_carried_over:
        tables = ", ".join(f"{table} ({rows:,})" for table, rows in copied.not_carried_over.items())
        warn(f"Not carried over, with their rows: {tables}.")
    report(copied.summary, found=copied.found, not_carried_over=copied.not_carried_over)
