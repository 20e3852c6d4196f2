"""The `import` commands for files, coding agents' histories, spools and older stores, with `list` and `undo`."""

from __future__ import annotations

import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.ingest.formats import FILE_FORMATS, TableOptions
from verdict.domain.values import count
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.importing import describe, report, run_telemetry_import
from verdict.entrypoints.cli.output import confirm, print_json, progress, say, warn
from verdict.entrypoints.cli.receivers import receive_otlp_command
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.cli.vendors import API_COMMANDS
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.app.ingest.histories import RootPreview


_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group("import")
def import_command() -> None:
    """Import calls from files, other tools or coding agents."""


for _command in (*API_COMMANDS, receive_otlp_command):
    import_command.add_command(_command)


# Each is named after its field of TableOptions.
_table_flags = options.together(
    click.option(
        "--map",
        "columns",
        multiple=True,
        metavar="FIELD=COLUMN",
        callback=options.pairs,
        help="Tables: say which column holds a field, such as prompt, response, latency_s or tags.NAME. Repeatable.",
    ),
    click.option(
        "--score",
        "scores",
        multiple=True,
        metavar="NAME=COLUMN",
        callback=options.pairs,
        help="Tables: keep a column of flags, numbers or categories as the score NAME. Repeatable.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="Tables: the decimal mark, for numbers such as 1,234.",
    ),
    click.option(
        "--date-order",
        type=click.Choice(["day-first", "month-first", "year-first"]),
        help="Tables: how to read dates such as 01/02/26.",
    ),
    click.option(
        "--timezone", default="UTC", show_default=True, help="Tables: the zone of times that name none."
    ),
    click.option("--encoding", default="utf-8-sig", help="The encoding of a text file that is not UTF-8."),
    click.option("--started-at", metavar="TIME", help="Tables: the time of rows that have none."),
)


@import_command.command("file")
@click.argument("path", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option(
    "--format",
    "file_format",
    type=click.Choice(FILE_FORMATS),
    default="auto",
    show_default=True,
    help="The file's format. auto tells it from the content.",
)
@_table_flags
@options.source_scope
@options.redaction_rules
@options.prices
@store_command(create=True, blocking=True, tenant=options.import_tenant_id)
@options.always_json
async def file_command(
    services: Services, tenant_id: str | None, path: Path, file_format: str, source_scope: str, **table: Any
) -> None:
    """Import calls from a file or a folder.

    PATH may be a table (such as CSV) or another tool's export, gzipped or not, or - for standard input.
    Importing a file again, under any name, adds nothing. Importing it again with other options corrects its
    calls.
    """
    from verdict.adapters.importers.files import FileReader

    reader = FileReader(file_format, TableOptions(**table), source_scope)
    items = reader.read_stream(sys.stdin.buffer) if str(path) == "-" else reader.read_path(path)
    await run_telemetry_import(services, "file", items, tenant_id, source_scope)


@import_command.command("local")
@click.option(
    "--claude-root", type=_FOLDER, help="Claude Code's home or projects folder. [default: ~/.claude]"
)
@click.option("--codex-root", type=_FOLDER, help="Codex's home or sessions folder. [default: ~/.codex]")
@click.option(
    "--preview", "--dry-run", is_flag=True, help="Only list what would be read. It opens no file or store."
)
@click.option("--no-capture-content", is_flag=True, help="Keep counts, names and times, but no text.")
@click.option(
    "--reread", is_flag=True, help="Also read the files that have not changed since the last import."
)
@options.source_scope
@options.prices
@options.redaction_rules
@store_command(create=True)
@options.as_json
async def local_command(
    services: Services,
    tenant_id: str,
    claude_root: Path | None,
    codex_root: Path | None,
    preview: bool,
    no_capture_content: bool,
    reread: bool,
    source_scope: str,
    as_json: bool,
) -> None:
    """Import Claude Code and Codex histories as agent runs.

    Run it again at any time: only what changed is read. If you name one tool's folder, the other's is not
    read.
    """
    from verdict.adapters.importers.histories.files import LocalHistoryFiles
    from verdict.app.ingest.histories import ScanOptions, preview_roots
    from verdict.domain.ingest.histories.transcript import Source

    roots = {Source.CLAUDE_CODE: claude_root, Source.CODEX: codex_root}
    if claude_root or codex_root:
        roots = {source: root for source, root in roots.items() if root}
    if preview:
        found = preview_roots(LocalHistoryFiles(), roots)
        if as_json:
            print_json({"files": sum(each.files for each in found), "roots": found})
        else:
            _print_preview(found)
        return
    await services.open()
    with progress("Importing") as show:
        result = await services.history_import().run(
            tenant_id,
            roots,
            ScanOptions(not no_capture_content, source_scope, reread),
            lambda now: show(f"{now.threads_read:,} conversations read, {now.threads_left:,} to go"),
        )
    report(result.summary, files=result.files, files_read=result.files_read)


def _print_preview(found: list[RootPreview]) -> None:
    from rich.filesize import decimal

    for each in found:
        say(f"{each.source}: {each.root}", bold=True)
        if each.files:
            files = f"{count(each.files, 'file')}, {decimal(each.bytes)}"
            say(f"  {files}, last written {each.oldest:%Y-%m-%d} to {each.newest:%Y-%m-%d}")
        else:
            say("  No transcripts." if each.exists else "  No such folder.")
        for problem in each.problems:
            warn(f"  Cannot read {problem}")
    say("Nothing was imported. Add --json to list every file.", dim=True)


@import_command.command("agent-file")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@options.redaction_rules
@options.prices
@store_command(create=True, tenant=options.import_tenant_id)
@options.always_json
async def agent_file_command(services: Services, tenant_id: str | None, path: Path) -> None:
    """Import the records that the SDK wrote to files.

    With transport="file", the SDK writes to a folder called a spool. PATH is a spool or one spool file. The
    files are left as they are, and importing them again adds nothing.
    """
    from verdict.adapters.spool.directory import SpoolImport

    items, ingest = SpoolImport(path), services.importing("agent-file").ingest
    await services.open()
    with progress("Importing") as show:
        summary = await ingest.import_all(items, tenant_id, lambda so_far: show(so_far.progress))
    report(summary, incomplete=items.incomplete)


@import_command.command("legacy-store")
@click.argument("path", type=options.EXISTING_FILE)
@options.redaction_rules
@store_command(create=True, tenant=options.import_tenant_id)
@options.always_json
async def legacy_store_command(services: Services, tenant_id: str | None, path: Path) -> None:
    """Import a SQLite store of Verdict 0.1.0a19.

    The old file is only read.
    """
    from verdict.adapters.importers.legacy_store import LegacyStore

    with closing(LegacyStore(path)) as source, progress("Copying") as show:
        await services.open()
        copied = await services.legacy_copy().run(
            source, tenant_id, lambda so_far: show(f"{so_far.seen:,} records")
        )
    if copied.not_carried_over:
        tables = ", ".join(f"{table} ({rows:,})" for table, rows in copied.not_carried_over.items())
        warn(f"Not carried over, with their rows: {tables}.")
    report(copied.summary, found=copied.found, not_carried_over=copied.not_carried_over)


@import_command.command("list")
@click.option(
    "--limit", type=click.IntRange(1, 10**6), default=50, show_default=True, help="How many imports to show."
)
@store_command()
@options.as_json
async def list_command(services: Services, tenant_id: str, limit: int, as_json: bool) -> None:
    """List past imports, newest first.

    Each line has the import's ID, and what it added that is still stored.
    """
    found = await services.retention.imports(tenant_id, limit + 1)
    if as_json:
        print_json({"imports": found[:limit], "has_more": len(found) > limit})
        return
    for each in found[:limit]:
        say(f"{each.import_id}  {each.started_at:%F %R} UTC  {each.source:<12}  {describe(each)}")
    if not found:
        say("No imports are recorded for this tenant.")
    elif len(found) > limit:
        say("There are older imports. Raise --limit to see them.", dim=True)


@import_command.command("undo")
@click.argument("import_id", metavar="ID")
@options.delete_unasked
@options.dry_run
@store_command()
@options.as_json
async def undo_command(
    services: Services, tenant_id: str, import_id: str, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Delete what one import added, after a preview.

    `verdict import list` shows each ID. Records that the import only updated stay as they are. Importing
    again brings the deleted ones back.
    """
    from verdict.entrypoints.cli.retention import run_deletion

    found = await services.retention.find_import(tenant_id, import_id)
    if dry_run and as_json:
        print_json({"would_delete": found})
        return
    say(f"The {found.source} import of {found.started_at:%F %R} UTC: {describe(found)}.", err=not dry_run)
    if dry_run:
        return
    if not yes and not found.is_empty:
        confirm("Delete these, and any later judgments and labels of the calls? (--yes skips this question)")
    await run_deletion(services, partial(services.retention.undo_import, tenant_id, import_id), None, as_json)
