"""The first run, which afterwards is Data sources."""

from pathlib import Path

from litestar.response import Redirect, Template

from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.traces.model import SOURCE_TAG
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.actions import sources
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render
from verdict.entrypoints.web.navigation import FIRST_RUN as PAGE

# An upload comes back with its approval in base64, which is a third longer.
_MAX_FORM_BYTES = (sources.UPLOAD_MEBIBYTES * 4 // 3 + 2) * 2**20

_LISTED_IMPORTS = 20
_TOOLS = {Source.CLAUDE_CODE: "Claude Code", Source.CODEX: "Codex"}
_TABLE_FIELDS = ("decimal", "date_order", "timezone", "encoding", "started_at")


async def show(visit: PageContext, form: Form, undoing: sources.UndoPreview | None = None) -> Template:
    workspace = visit.workspace
    return render(
        visit,
        "sources.html",
        form,
        observed=await workspace.services.trace_repository.sources(workspace.tenant_id),
        imports=await workspace.services.retention.imports(workspace.tenant_id, _LISTED_IMPORTS),
        listed_imports=_LISTED_IMPORTS,
        undoing=undoing,
        service=await workspace.services.scheduling.status(workspace.tenant_id),
        jobs=await workspace.recent_jobs(),
        workspace=workspace,
        tools=_TOOLS,
        snippet=_snippet(visit),
        source_tag=SOURCE_TAG,
        upload_mebibytes=sources.UPLOAD_MEBIBYTES,
    )


async def preview_histories(visit: PageContext, form: Form) -> Template:
    previews = await sources.preview_histories(visit.workspace, _roots(form))
    return render(visit, "histories_preview.html", form, previews=previews, tools=_TOOLS)


async def import_histories(visit: PageContext, form: Form) -> Redirect:
    job = await sources.import_histories(
        visit.workspace, _roots(form), form["preview_id"], scheduled=bool(form["scheduled"])
    )
    return await follow(visit, PAGE, job)


async def preview_file(visit: PageContext, form: Form) -> Template:
    preview = await sources.preview_file(visit.workspace, _file_request(form), form.attachment)
    return render(visit, "file_preview.html", form, preview=preview)


async def import_file(visit: PageContext, form: Form) -> Redirect:
    job = await sources.import_file(visit.workspace, _file_request(form), form["preview_id"])
    return await follow(visit, PAGE, job)


async def preview_undo(visit: PageContext, form: Form) -> Template:
    return await show(visit, form, await sources.preview_undo(visit.workspace, form["import_id"]))


async def undo_import(visit: PageContext, form: Form) -> Redirect:
    job = await sources.undo_import(visit.workspace, form["import_id"], form["preview_id"])
    return await follow(visit, PAGE, job)


async def open_store(visit: PageContext, form: Form) -> Redirect:
    await sources.switch_store(visit.workspace, form["storage"] or None)
    return visit.redirect(PAGE, done="opened")


async def load_demo(visit: PageContext, form: Form) -> Redirect:
    return await follow(visit, PAGE, await sources.load_demo(visit.workspace))


def _snippet(visit: PageContext) -> str:
    """A remote visitor is not told where the store is, and a database's password is shown to nobody."""
    workspace, home = visit.workspace, visit.workspace.stores.home
    is_file = (
        workspace.local and home.database.dialect.name == "sqlite" and Path(home.database.location).is_file()
    )
    storage = f"sqlite:///{Path(home.database.location).absolute()}" if is_file else "YOUR_STORAGE_URL"
    tenant = {} if workspace.tenant_id == LOCAL_TENANT else {"tenant_id": workspace.tenant_id}
    # Real calls never go to the demo's store.
    place = {} if visit.synthetic and workspace.services is home else {"storage": storage}
    arguments = {"service_name": "my-app", **place, **tenant}
    lines = "".join(f"    {name}={value!r},\n" for name, value in arguments.items())
    return f"import verdict\n\nverdict.init(\n{lines})"


def _roots(form: Form) -> dict[Source, Path | None]:
    return {tool: Path(form[tool]) if form[tool] else None for tool in Source if form[f"read-{tool}"]}


def _file_request(form: Form) -> sources.FileRequest:
    pairs = {name: form.pairs(name, "NAME=COLUMN") for name in ("columns", "scores")}
    table = form.decoded(TableOptions, *_TABLE_FIELDS, **pairs)
    return sources.FileRequest(form["path"], form["upload"], form["format"] or "auto", table)


HANDLERS = acting_page(
    PAGE,
    show,
    [
        preview_histories,
        import_histories,
        preview_file,
        import_file,
        preview_undo,
        undo_import,
        open_store,
        load_demo,
    ],
    max_bytes=_MAX_FORM_BYTES,
)
