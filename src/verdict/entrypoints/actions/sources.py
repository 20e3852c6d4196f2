"""Importing histories and files, and choosing the store."""

import asyncio
import hashlib
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct, field

from verdict.app.histories.importing import HistoryImport
from verdict.app.histories.preview import RootPreview, Roots
from verdict.app.histories.scan import ScanOptions
from verdict.app.jobs import Job
from verdict.app.progress import Progress
from verdict.domain.errors import InputError
from verdict.domain.file_formats import FILE_FORMATS
from verdict.domain.histories.transcript import Source
from verdict.domain.ports.traces import TraceRow
from verdict.domain.records import ImportSummary
from verdict.domain.table_options import TableOptions
from verdict.domain.telemetry.observations import TelemetryItem
from verdict.entrypoints.defaults import DEMO_STORAGE, MEMORY
from verdict.entrypoints.wiring.demo import build_demo
from verdict.entrypoints.wiring.explore import build_explore
from verdict.entrypoints.wiring.files import FileReader
from verdict.entrypoints.wiring.histories import build_history_import, build_history_preview
from verdict.entrypoints.wiring.service import build_scheduling
from verdict.entrypoints.wiring.store import store_at
from verdict.entrypoints.wiring.telemetry import build_telemetry
from verdict.entrypoints.workspace import Workspace

_TRIED_RECORDS = 200
_EXAMPLES = 5


class FileRequest(Struct, frozen=True):
    """Names a `path` on the server, or else an `upload` by the digest that its preview gave."""

    path: str = ""
    upload: str = ""
    format: str = "auto"
    table: TableOptions = field(default_factory=TableOptions)

    def __post_init__(self) -> None:
        if self.format not in FILE_FORMATS:
            raise InputError(f"The format is one of {', '.join(FILE_FORMATS)}")


class Upload(Struct, frozen=True):
    name: str
    content: bytes


class FilePreview(Struct, frozen=True):
    """The start of the file, imported into a throwaway store. `request` is what can now be approved."""

    request: FileRequest
    name: str
    whole: bool
    summary: ImportSummary
    examples: list[TraceRow]


async def preview_histories(workspace: Workspace, roots: Roots) -> list[RootPreview]:
    """The folders that hold transcripts can then be approved, as this names them."""
    workspace.require_local("Reading the server's folders")
    if not roots:
        raise InputError("Choose Claude Code, Codex or both")
    checked = {source: root and workspace.server_path(root) for source, root in roots.items()}
    previews = await asyncio.to_thread(build_history_preview().run, checked)
    if found := {each.source: Path(each.root) for each in previews if each.files}:
        workspace.offer("histories", found)
    return previews


async def import_histories(workspace: Workspace, roots: Roots, *, scheduled: bool = False) -> Job:
    """With `scheduled`, the service rescans these folders too. The result is a HistoryImport."""
    workspace.require_local("Reading the server's folders")
    await _refuse_demo(workspace)
    workspace.approve("histories", dict(roots))
    if scheduled:
        fields = {Source.CLAUDE_CODE: "claude_root", Source.CODEX: "codex_root"}
        named = {fields[source]: str(root) for source, root in roots.items()}
        await build_scheduling(workspace.store).update(workspace.tenant_id, **named)

    async def work(show: Progress) -> HistoryImport:
        return await build_history_import(workspace.store).run(
            workspace.tenant_id,
            roots,
            ScanOptions(),
            lambda so_far: show(f"{so_far.threads_read:,} read, {so_far.threads_left:,} to go"),
        )

    return workspace.start("import_histories", "Import local histories", work)


async def preview_file(
    workspace: Workspace, request: FileRequest, upload: Upload | None = None
) -> FilePreview:
    """An upload stays in memory for as long as its preview can be approved, and its digest previews it again."""
    if not upload and request.upload and not request.path:
        upload = workspace.desk.approvals.held(workspace.tenant_id, "file")
        if not upload or await _digest(upload) != request.upload:
            raise InputError("That upload is no longer held. Choose the file again")
    if upload:
        request = FileRequest("", await _digest(upload), request.format, request.table)
    else:
        request = FileRequest(str(_existing(workspace, request.path)), "", request.format, request.table)
    trial, tenant_id = store_at(MEMORY), workspace.tenant_id
    try:
        start = await asyncio.to_thread(lambda: list(islice(_items(request, upload), _TRIED_RECORDS + 1)))
        summary = await build_telemetry(trial).import_all(start[:_TRIED_RECORDS], tenant_id)
        examples = await build_explore(trial).page(tenant_id, size=_EXAMPLES)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}") from None
    finally:
        await trial.close()
    workspace.offer("file", request, upload)
    name = upload.name if upload else request.path
    return FilePreview(request, name, len(start) <= _TRIED_RECORDS, summary, list(examples.items))


async def import_file(workspace: Workspace, request: FileRequest) -> Job:
    """Every record goes to this tenant, whichever the file names. The result is an ImportSummary."""
    if request.path:
        workspace.require_local("Reading the server's files")
    await _refuse_demo(workspace)
    items = _items(request, workspace.approve("file", request))

    async def work(show: Progress) -> ImportSummary:
        return await build_telemetry(workspace.store).import_all(
            items,
            workspace.tenant_id,
            on_progress=lambda so_far: show(so_far.progress),
        )

    return workspace.start("import_file", "Import a file", work)


async def open_store(workspace: Workspace, storage: str | None) -> None:
    """For every visitor, until the dashboard stops. None is the store that it was started on."""
    workspace.require_local("Opening another store")
    desk = workspace.desk
    if storage and "://" not in storage:
        storage = str(workspace.server_path(storage))
    desk.store = await desk.opened(storage, create=False) if storage else desk.home


def load_demo(workspace: Workspace) -> Job:
    """Fills a store of its own, and then shows that one."""
    workspace.require_local("Opening the demo's store")

    async def work(show: Progress) -> None:
        store = await workspace.desk.opened(DEMO_STORAGE, create=True)
        await build_demo(store).fill(workspace.tenant_id, show)
        workspace.desk.store = store

    return workspace.start("load_demo", "Load the demo", work)


async def _refuse_demo(workspace: Workspace) -> None:
    if await build_explore(workspace.store).is_synthetic(workspace.tenant_id):
        raise InputError(
            "This store holds the demo, which is never mixed with real data. Open your own first"
        )


async def _digest(upload: Upload) -> str:
    return (await asyncio.to_thread(hashlib.sha256, upload.content)).hexdigest()


def _items(request: FileRequest, upload: Upload | None) -> Iterator[TelemetryItem]:
    reader = FileReader(request.format, request.table)
    if upload:
        return reader.read_stream(io.BytesIO(upload.content), upload.name)
    return reader.read_path(Path(request.path))


def _existing(workspace: Workspace, written: str) -> Path:
    if not written:
        raise InputError("Choose a file")
    path = workspace.server_path(written)
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file or folder at {path}")
    return path
