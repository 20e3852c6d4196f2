"""The store, where its data came from, and importing more."""

from pathlib import Path

from msgspec import Struct

from verdict.app.ingest.histories import HistoryImport, Roots
from verdict.domain.ingest.formats import DateOrder, TableOptions
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.ingest.records import ImportRow, ImportSummary, Skip
from verdict.domain.jobs import Job
from verdict.domain.paging import PAGE_SIZE, checked_page_size
from verdict.domain.ports.traces import ObservedSource, ObservedSources, TraceRow

# `sources` is also the name of a resolver here.
from verdict.entrypoints.actions import sources as actions
from verdict.entrypoints.actions.sources import FilePreview, FileRequest, HistoryPreview, UndoPreview, Upload
from verdict.entrypoints.graphql.api import ANALYSIS, READ, SCAN, ApiContext, api, mutation, query

_UPLOADED = FileRequest()


class Folder(Struct, frozen=True):
    """A coding agent's folder of transcripts."""

    source: Source
    root: str | None = None


api.enum(Source, "HistorySource")
api.enum(TableOptions, "DecimalMark", field="decimal")
api.enum(DateOrder, "DateOrder")
api.input(
    Folder, "HistoryFolderInput", "source root", "A preview without a `root` finds the tool's own folder."
)
api.input(Upload, "UploadInput", "name content")
api.input(
    FileRequest,
    "FileInput",
    "path upload_id=upload format table",
    "A `path` on the server, or the `uploadId` that a preview gave.",
)
api.input(
    TableOptions,
    "TableInput",
    "columns scores decimal date_order timezone encoding started_at",
    "`columns` maps a trace's fields to columns, and `scores` maps dimensions to columns.",
)
api.output(ObservedSources, "DataSources", "traces agent_runs=runs")
api.output(
    ObservedSource, "DataSource", "name=source count first last", "The SDK's calls have no source `name`."
)
api.output(
    HistoryPreview,
    "HistoryPreview",
    """preview_id folder.source folder.root folder.exists folder.files folder.bytes folder.oldest folder.newest
    folder.problems""",
    "The folders that have files share one `previewId`.",
)
api.output(
    FilePreview,
    "FilePreview",
    "preview_id name whole summary",
    "A trial import of the start of a file, or of the `whole` of it. Nothing was stored.",
)
api.output(ImportSummary, "ImportSummary", "seen stored skipped skip_reasons problems notes import_id")
api.output(
    ImportRow,
    "Import",
    "import_id source started_at undone_at traces agent_runs=runs turns spans judgments scores oldest newest",
    "The counts are of what it added that is still stored. `oldest` and `newest` are its calls' times.",
)
api.output(UndoPreview, "UndoImportPreview", "preview_id added")
api.output(Skip, "ImportProblem", "location reason detail")
api.output(HistoryImport, "HistoryImport", "files files_read summary")


class PreviewRow(Struct, frozen=True):
    """A call in a preview. It is not a Trace, whose text and judgments would be looked for in the store."""

    row: TraceRow


api.output(
    PreviewRow,
    "FileExample",
    """row.trace.started_at row.trace.provider row.trace.model row.trace.latency_ms row.trace.input_tokens
    row.trace.output_tokens row.trace.cost_usd row.trace.cost_source
    row.checks.provider_error row.prompt_preview row.response_preview""",
)


@api.field(FilePreview)
def path(preview: FilePreview) -> str | None:
    return preview.request.path or None


@api.field(FilePreview)
def upload_id(preview: FilePreview) -> str | None:
    """It holds the uploaded file itself, which no server keeps. Send it back whole, and keep it out of logs."""
    return preview.request.upload or None


@api.field(FilePreview)
def examples(preview: FilePreview) -> list[PreviewRow]:
    return list(map(PreviewRow, preview.examples))


@query()
def tenant_id(context: ApiContext) -> str:
    """The tenant that this request reads. The server or its host application chooses it, and no request can."""
    return context.tenant_id


@query(READ)
async def synthetic(context: ApiContext) -> bool:
    """Whether this is the demo's made-up traffic."""
    return await context.explore.is_synthetic(context.tenant_id)


@query(SCAN)
async def sources(context: ApiContext) -> ObservedSources:
    """Where the stored calls came from, largest source first."""
    return await context.services.trace_repository.sources(context.tenant_id)


@mutation(ANALYSIS)
async def preview_histories(context: ApiContext, *, folders: list[Folder]) -> list[HistoryPreview]:
    """Lists coding agents' transcripts, and opens none. Local only."""
    return await actions.preview_histories(context, _roots(folders))


@mutation(ANALYSIS)
async def import_histories(
    context: ApiContext, *, folders: list[Folder], scheduled: bool = False, preview_id: str | None = None
) -> Job:
    """Imports the previewed folders that have files, each given with its `root`. The result is a HistoryImport."""
    return await actions.import_histories(context, _roots(folders), preview_id, scheduled=scheduled)


@mutation(ANALYSIS)
async def preview_file(
    context: ApiContext, *, file: FileRequest = _UPLOADED, upload: Upload | None = None
) -> FilePreview:
    """Shows how an `upload`, or the file at `path` (local only), would be imported."""
    return await actions.preview_file(context, file, upload)


@mutation(ANALYSIS)
async def import_file(context: ApiContext, *, file: FileRequest, preview_id: str | None = None) -> Job:
    """Imports a file previewed with the same options, by `path` or `uploadId`. The result is an ImportSummary."""
    return await actions.import_file(context, file, preview_id)


@query(SCAN)
async def imports(context: ApiContext, *, first: int = PAGE_SIZE) -> list[ImportRow]:
    """Past imports, newest first."""
    return await context.services.retention.imports(context.tenant_id, checked_page_size(first))


@mutation(ANALYSIS)
async def preview_undo_import(context: ApiContext, *, import_id: str) -> UndoPreview:
    return await actions.preview_undo(context, import_id)


@mutation(ANALYSIS)
async def undo_import(context: ApiContext, *, import_id: str, preview_id: str | None = None) -> Job:
    """Deletes what the previewed import added. The job's result is a PruneOutcome."""
    return await actions.undo_import(context, import_id, preview_id)


@mutation(ANALYSIS)
async def open_store(context: ApiContext, *, storage: str | None = None) -> bool:
    """Switches all later requests to another store, or without `storage` back to the first. Local only."""
    await actions.switch_store(context, storage)
    return True


@mutation(ANALYSIS)
async def load_demo(context: ApiContext) -> Job:
    """Fills a separate store with made-up traffic, and then opens it. Local only."""
    return await actions.load_demo(context)


def _roots(folders: list[Folder]) -> Roots:
    return {each.source: Path(each.root) if each.root else None for each in folders}
