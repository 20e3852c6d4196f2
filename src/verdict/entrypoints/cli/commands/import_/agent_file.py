from pathlib import Path

import click

from verdict.entrypoints.cli import options


@click.command("agent-file")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@options.redaction_rules
@options.storage
@options.import_tenant_id
@options.always_json
def command(path: Path, redaction_rules: Path | None, storage: str, tenant_id: str | None) -> None:
    """Import the file transport's spool, or one of its segments.

    The files are left as they are, and importing them again adds nothing.
    """
    from verdict.entrypoints.cli.importing import run_import
    from verdict.entrypoints.wiring.spool import SpoolImport

    items = SpoolImport(path)
    run_import(items, storage, tenant_id, redaction_rules, more=lambda: {"incomplete": items.incomplete})
