"""Importing histories and files, and choosing the store."""

import asyncio
import base64
import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import NoneType

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from verdict.adapters.importers.files import FileReader
from verdict.adapters.importers.histories.files import LocalHistoryFiles
from verdict.adapters.importers.table.sketch import Sketch, sketch_of
from verdict.adapters.sql.urls import MEMORY_URL
from verdict.app.ingest.histories import HistoryImport, RootPreview, Roots, ScanOptions, preview_roots
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import FILE_FORMATS, TableOptions
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.ingest.records import ImportRow, ImportSummary
from verdict.domain.ingest.spans.model import TelemetryItem
from verdict.domain.jobs import Job, Pruned
from verdict.domain.ports.traces import TraceRow
from verdict.domain.values import Progress
from verdict.entrypoints.context import RequestContext
from verdict.entrypoints.defaults import DEMO_STORAGE

UPLOAD_MEBIBYTES = 64

_TRIED_RECORDS = 200
_EXAMPLES = 5
_SAMPLE_CHARACTERS = 200
_CHECKED_BYTES = 2**20
_TOKEN_BYTES = (UPLOAD_MEBIBYTES + 1) * 2**20


class FileRequest(Struct, frozen=True):
    """A file to import: a `path` on the server, or else an `upload` by the token that its preview gave."""

    path: str = ""
    upload: str = ""
    format: str = "auto"
    table: TableOptions = field(default_factory=TableOptions)

    def __post_init__(self) -> None:
        if self.format not in FILE_FORMATS:
            raise InputError(f"The format is one of {', '.join(FILE_FORMATS)}")


class Upload(Struct, frozen=True):
    """An uploaded file.

    It is not redacted yet, so no server keeps it between requests. The client keeps it, as a token that holds
    the whole file, and so may send its approval to any server.
    """

    name: str
    content: bytes

    def token(self) -> str:
        return base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(self), 1)).decode()

    @classmethod
    def from_token(cls, token: str) -> "Upload":
        try:
            packed = base64.urlsafe_b64decode(token)
            # A token that would inflate past the limit is cut short, and so fails to decode.
            return msgspec.msgpack.decode(zlib.decompressobj().decompress(packed, _TOKEN_BYTES), type=cls)
        except (ValueError, zlib.error, msgspec.DecodeError):
            raise InputError("The upload did not come back whole. Choose the file again") from None


class HistoryPreview(Struct, frozen=True):
    """A coding agent's folder. Those that hold transcripts share a `preview_id`, and are approved together."""

    folder: RootPreview
    preview_id: str | None


class FilePreview(Struct, frozen=True):
    """The start of the file, imported into a throwaway store. `request` is what can now be approved."""

    preview_id: str
    request: FileRequest
    name: str
    whole: bool
    summary: ImportSummary
    examples: list[TraceRow]


class UndoPreview(Struct, frozen=True):
    """What undoing an import would delete."""

    preview_id: str
    added: ImportRow


async def preview_histories(context: RequestContext, roots: Roots) -> list[HistoryPreview]:
    """Lists the transcripts in these folders. Those that have any can then be imported."""
    context.require_local("Reading the server's folders")
    if not roots:
        raise InputError("Choose Claude Code, Codex or both")
    checked = {source: root and context.server_path(root) for source, root in roots.items()}
    previews = await asyncio.to_thread(preview_roots, LocalHistoryFiles(), checked)
    found = {each.source: Path(each.root) for each in previews if each.files}
    preview_id = await context.offer("histories", sorted(found.items())) if found else None
    return [HistoryPreview(each, preview_id if each.files else None) for each in previews]


async def import_histories(
    context: RequestContext, roots: Roots, preview_id: str | None, *, scheduled: bool = False
) -> Job:
    """Imports previewed folders, and with `scheduled` keeps doing so. The job's result is a HistoryImport."""
    context.require_local("Reading the server's folders")
    await _refuse_demo(context)
    approval = await context.approval("histories", sorted(roots.items()), preview_id, NoneType)

    async def work(show: Progress) -> HistoryImport:
        with _paths_hidden(roots.values()) as hide:
            result = await context.services.history_import().run(
                context.tenant_id,
                roots,
                ScanOptions(),
                lambda so_far: show(f"{so_far.threads_read:,} read, {so_far.threads_left:,} to go"),
            )
        result.summary.problems = [
            replace(each, location=hide(each.location)) for each in result.summary.problems
        ]
        return result

    job = await context.start("import_histories", "Import local histories", work, approval.preview_id)
    if scheduled:
        fields = {Source.CLAUDE_CODE: "claude_root", Source.CODEX: "codex_root"}
        named = {fields[source]: str(root) for source, root in roots.items()}
        await context.services.scheduling.update(context.tenant_id, **named)
    return job


async def preview_file(
    context: RequestContext, request: FileRequest, upload: Upload | None = None
) -> FilePreview:
    """Shows how a file would be imported. The token in an earlier preview's request names the same upload."""
    upload = upload or await _upload_of(request)
    if upload and len(upload.content) > UPLOAD_MEBIBYTES * 2**20:
        raise InputError(
            f"An upload holds at most {UPLOAD_MEBIBYTES} MiB. For a bigger file, use the verdict command"
        )
    if upload:
        request = replace(request, path="", upload=await asyncio.to_thread(upload.token))
    else:
        request = replace(request, path=str(_existing(context, request.path)), upload="")
    digest = await asyncio.to_thread(_contents, request, upload)
    trial, tenant_id = context.services.at(MEMORY_URL), context.tenant_id
    try:
        start = await asyncio.to_thread(lambda: list(islice(_items(request, upload), _TRIED_RECORDS + 1)))
        summary = await trial.telemetry.import_all(start[:_TRIED_RECORDS], tenant_id)
        examples = await trial.explore.page(tenant_id, size=_EXAMPLES)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}") from None
    finally:
        await trial.close()
    name = upload.name if upload else request.path
    preview_id = await context.offer("file", (request, digest))
    return FilePreview(preview_id, request, name, len(start) <= _TRIED_RECORDS, summary, list(examples.items))


async def sketch_table(
    context: RequestContext, request: FileRequest, upload: Upload | None = None
) -> Sketch | None:
    """The file's columns, with redacted values. None unless it is a plain table that can be read."""
    upload = upload or await _upload_of(request)
    if upload and len(upload.content) > UPLOAD_MEBIBYTES * 2**20:
        return None
    source = upload.content if upload else _existing(context, request.path)
    redactor = context.services.redactor

    def read() -> Sketch | None:
        table = FileReader(request.format, request.table).table_in(source)
        if table is None:
            return None
        return sketch_of(table, request.table, lambda cell: redactor.text(cell, _SAMPLE_CHARACTERS))

    try:
        return await asyncio.to_thread(read)
    except (InputError, OSError):
        return None


async def import_file(context: RequestContext, request: FileRequest, preview_id: str | None) -> Job:
    """Imports a previewed file into this tenant, whichever the file names. The job's result is an ImportSummary."""
    if not (upload := await _upload_of(request)):
        request = replace(request, path=str(_existing(context, request.path)))
    await _refuse_demo(context)
    digest = await asyncio.to_thread(_contents, request, upload)
    approval = await context.approval("file", (request, digest), preview_id, NoneType)
    items = _items(request, upload)

    async def work(show: Progress) -> ImportSummary:
        telemetry = context.services.importing("file" if request.path else "upload").telemetry
        with _paths_hidden([request.path]):
            return await telemetry.import_all(
                items, context.tenant_id, on_progress=lambda now: show(now.progress)
            )

    return await context.start("import_file", "Import a file", work, approval.preview_id)


async def preview_undo(context: RequestContext, import_id: str) -> UndoPreview:
    added = await context.services.retention.find_import(context.tenant_id, import_id)
    return UndoPreview(await context.offer("undo_import", added), added)


async def undo_import(context: RequestContext, import_id: str, preview_id: str | None) -> Job:
    """Deletes what an import added, unless it added more since the preview. The job's result is a Pruned."""
    retention = context.services.retention
    added = await retention.find_import(context.tenant_id, import_id)
    approval = await context.approval("undo_import", added, preview_id, NoneType)

    async def work(show: Progress) -> Pruned:
        deleted = await retention.undo_import(
            context.tenant_id, import_id, lambda so_far: show(f"{so_far.traces:,} calls deleted")
        )
        return Pruned(deleted, await retention.scrub() if deleted else None)

    return await context.start("undo_import", "Undo an import", work, approval.preview_id)


async def switch_store(context: RequestContext, storage: str | None) -> None:
    """Shows every visitor another store, until the dashboard stops. None is the store that it started on."""
    context.require_local("Opening another store")
    stores = context.stores
    if storage and "://" not in storage:
        storage = str(context.server_path(storage))
    stores.current = await stores.opened(storage, create=False) if storage else stores.home


async def load_demo(context: RequestContext) -> Job:
    """Fills a separate store with the demo, and then switches to it."""
    context.require_local("Opening the demo's store")

    async def work(show: Progress) -> None:
        services = await context.stores.opened(DEMO_STORAGE, create=True)
        await services.demo.fill(context.tenant_id, show)
        context.stores.current = services

    return await context.start("load_demo", "Load the demo", work)


async def _refuse_demo(context: RequestContext) -> None:
    if await context.services.explore.is_synthetic(context.tenant_id):
        raise InputError(
            "This store holds the demo, which is never mixed with real data. Open your own first"
        )


@contextmanager
def _paths_hidden(paths: Iterable[Path | str | None]) -> Iterator[Callable[[str], str]]:
    """Shortens these paths to their last part in an error, since a job's outcome is stored for all to see."""

    def hide(text: str) -> str:
        for path in filter(None, paths):
            text = text.replace(str(path), Path(path).name)
        return text

    try:
        yield hide
    except (InputError, OSError) as error:
        raise InputError(hide(str(error))) from None


async def _upload_of(request: FileRequest) -> Upload | None:
    is_upload = request.upload and not request.path
    return await asyncio.to_thread(Upload.from_token, request.upload) if is_upload else None


def _contents(request: FileRequest, upload: Upload | None) -> str:
    """A digest that tells whether the file is still the previewed one.

    It covers an upload's bytes, a folder's list of files, or a file's first MiB, so a long log may go on growing.
    """
    if upload:
        return hashlib.sha256(upload.content).hexdigest()
    path = Path(request.path)
    try:
        if path.is_dir():
            return hashlib.sha256(b"\0".join(map(bytes, sorted(path.rglob("*"))))).hexdigest()
        with path.open("rb") as file:
            return hashlib.sha256(file.read(_CHECKED_BYTES)).hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}") from None


def _items(request: FileRequest, upload: Upload | None) -> Iterator[TelemetryItem]:
    reader = FileReader(request.format, request.table)
    if upload:
        return reader.read_bytes(upload.content, upload.name)
    return reader.read_path(Path(request.path))


def _existing(context: RequestContext, written: str) -> Path:
    if not written:
        raise InputError("Choose a file")
    path = context.server_path(written)
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file or folder at {path}")
    return path
