from pathlib import Path
from typing import Any

import click

from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.table_flags import table_flags


@click.command("file")
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--format", "file_format", type=click.Choice(["verdict", "table"]), default="verdict", show_default=True
)
@table_flags
@options.source_scope
@options.redaction_rules
@options.prices
@options.storage
@options.import_tenant_id
@options.always_json
def command(
    path: Path,
    file_format: str,
    source_scope: str,
    redaction_rules: Path | None,
    prices: Any,
    storage: str,
    tenant_id: str | None,
    **table: Any,
) -> None:
    """Import a file. Importing it again, under any name, adds nothing."""
    from verdict.domain.table_options import TableOptions
    from verdict.entrypoints.cli.importing import run_import
    from verdict.entrypoints.wiring.files import read_file

    run_import(
        read_file(path, file_format, source_scope, TableOptions(**table)),
        storage,
        tenant_id,
        redaction_rules,
        prices,
    )
