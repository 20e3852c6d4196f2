from pathlib import Path

import click

from verdict.entrypoints.cli import options


@click.command("file")
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--format", "file_format", type=click.Choice(["verdict"]), default="verdict", show_default=True)
@options.source_scope
@options.redaction_rules
@options.storage
@options.import_tenant_id
@options.always_json
def command(
    path: Path,
    file_format: str,
    source_scope: str,
    redaction_rules: Path | None,
    storage: str,
    tenant_id: str | None,
) -> None:
    """Import a file. Importing it again, under any name, adds nothing."""
    from verdict.entrypoints.cli.importing import run_import
    from verdict.entrypoints.wiring.files import read_file

    run_import(read_file(path, file_format, source_scope), storage, tenant_id, redaction_rules)
