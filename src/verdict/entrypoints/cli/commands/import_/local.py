from pathlib import Path
from typing import TYPE_CHECKING

import click

from verdict.entrypoints.cli import options

if TYPE_CHECKING:
    from verdict.app.histories.preview import RootPreview
    from verdict.domain.ports.records import Prices

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("local")
@click.option(
    "--claude-root", type=_FOLDER, help="Claude Code's home or projects folder. [default: ~/.claude]"
)
@click.option("--codex-root", type=_FOLDER, help="Codex's home or sessions folder. [default: ~/.codex]")
@click.option("--preview", "--dry-run", is_flag=True, help="Say what would be read. Opens no file or store.")
@click.option("--no-capture-content", is_flag=True, help="Keep counts, names and times, but no text.")
@click.option("--reread", is_flag=True, help="Read unchanged files too.")
@options.source_scope
@options.prices
@options.redaction_rules
@options.storage
@options.tenant_id
@options.as_json
def command(
    claude_root: Path | None,
    codex_root: Path | None,
    preview: bool,
    no_capture_content: bool,
    reread: bool,
    source_scope: str,
    prices: "Prices | None",
    redaction_rules: Path | None,
    storage: str,
    tenant_id: str,
    as_json: bool,
) -> None:
    """Import Claude Code and Codex histories as agent runs.

    Run it again at any time: only what changed is read. If a root is named, no other is read.
    """
    from verdict.app.histories.importing import HistoryImport
    from verdict.app.histories.scan import ScanOptions
    from verdict.domain.histories.transcript import Source
    from verdict.entrypoints.cli.importing import report
    from verdict.entrypoints.cli.output import print_json, progress
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.histories import build_history_import, build_history_preview
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.store import Store

    roots = {Source.CLAUDE_CODE: claude_root, Source.CODEX: codex_root}
    if claude_root or codex_root:
        roots = {source: root for source, root in roots.items() if root}
    if preview:
        found = build_history_preview().run(roots)
        if as_json:
            print_json({"files": sum(each.files for each in found), "roots": found})
        else:
            _print_preview(found)
        return
    redactor = build_redactor(redaction_rules)

    async def job(store: Store) -> HistoryImport:
        with progress("Importing") as show:
            return await build_history_import(store, redactor, prices).run(
                tenant_id,
                roots,
                ScanOptions(not no_capture_content, source_scope, reread),
                lambda now: show(f"{now.threads_read:,} conversations read, {now.threads_left:,} to go"),
            )

    result = with_store(storage, job, create=True)
    report(result.summary, files=result.files, files_read=result.files_read)


def _print_preview(found: list["RootPreview"]) -> None:
    from rich.filesize import decimal

    from verdict.entrypoints.cli.output import say, warn

    for each in found:
        say(f"{each.source}: {each.root}", bold=True)
        if each.files:
            files = f"{each.files:,} file{'s' * (each.files > 1)}, {decimal(each.bytes)}"
            say(f"  {files}, last written {each.oldest:%Y-%m-%d} to {each.newest:%Y-%m-%d}")
        else:
            say("  No transcripts." if each.exists else "  No such folder.")
        for problem in each.problems:
            warn(f"  Cannot read {problem}")
    say("Nothing was imported. Add --json to list every file.", dim=True)
