import sys
from pathlib import Path
from typing import Any

import click

from verdict.domain.file_formats import FILE_FORMATS
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.table_flags import table_flags
from verdict.entrypoints.cli.telemetry import run_telemetry_import


@click.command("file")
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option(
    "--format",
    "file_format",
    type=click.Choice(FILE_FORMATS),
    default="auto",
    show_default=True,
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
    """Import a file, a folder, or - for standard input. Files may be gzipped.

    Importing one again, under any name, adds nothing. Other options correct its calls.
    """
    from verdict.domain.table_options import TableOptions
    from verdict.entrypoints.wiring.files import FileReader

    reader = FileReader(file_format, TableOptions(**table), source_scope)
    items = reader.read_stream(sys.stdin.buffer) if str(path) == "-" else reader.read_path(path)
    run_telemetry_import(
        "file", lambda place: items, storage, tenant_id, source_scope, redaction_rules, prices
    )
