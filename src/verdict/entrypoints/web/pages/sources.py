"""The Data sources page, which is also the first page that an empty store shows."""

import asyncio
from pathlib import Path

from litestar.response import Redirect, Template
from msgspec.structs import replace

from verdict.adapters.importers.table.sketch import Sketch
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.traces.model import SOURCE_TAG
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.actions import sources
from verdict.entrypoints.web import mapping
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render
from verdict.entrypoints.web.navigation import FIRST_RUN

# An upload comes back with its approval in base64, which is a third longer.
_MAX_FORM_BYTES = (sources.UPLOAD_MEBIBYTES * 4 // 3 + 2) * 2**20

_LISTED_IMPORTS = 20
_TOOLS = {Source.CLAUDE_CODE: "Claude Code", Source.CODEX: "Codex"}
_TABLE_FIELDS = ("decimal", "date_order", "timezone", "encoding", "started_at")


async def show(context: PageContext, form: Form, undoing: sources.UndoPreview | None = None) -> Template:
    return render(
        context,
        "sources.html",
        form,
        observed=await context.services.trace_repository.sources(context.tenant_id),
        imports=await context.services.retention.imports(context.tenant_id, _LISTED_IMPORTS),
        listed_imports=_LISTED_IMPORTS,
        undoing=undoing,
        service=await context.services.scheduling.status(context.tenant_id),
        jobs=await context.recent_jobs(),
        tools=_TOOLS,
        snippet=_snippet(context),
        source_tag=SOURCE_TAG,
        upload_mebibytes=sources.UPLOAD_MEBIBYTES,
    )


async def preview_histories(context: PageContext, form: Form) -> Template:
    previews = await sources.preview_histories(context, _roots(form))
    return render(context, "histories_preview.html", form, previews=previews, tools=_TOOLS)


async def import_histories(context: PageContext, form: Form) -> Redirect:
    job = await sources.import_histories(
        context, _roots(form), form["preview_id"], scheduled=bool(form["scheduled"])
    )
    return await follow(context, FIRST_RUN, job)


async def preview_file(context: PageContext, form: Form) -> Template:
    request = _file_request(form)
    try:
        preview = await sources.preview_file(context, request, form.attachment)
    except InputError as error:
        return await _refused(context, form, request, error)
    sketch = await sources.sketch_table(context, request, form.attachment)
    return _file_page(context, form, preview.request, sketch, preview)


async def import_file(context: PageContext, form: Form) -> Template | Redirect:
    request = _file_request(form)
    try:
        job = await sources.import_file(context, request, form["preview_id"])
    except InputError as error:
        return await _refused(context, form, request, error)
    return await follow(context, FIRST_RUN, job)


async def _refused(
    context: PageContext, form: Form, request: sources.FileRequest, error: InputError
) -> Template:
    """A table that cannot be imported yet still shows its columns, since choosing among them is the remedy."""
    if not (sketch := await sources.sketch_table(context, request, form.attachment)):
        raise error
    if form.attachment:
        request = replace(request, path="", upload=await asyncio.to_thread(form.attachment.token))
    page = _file_page(context, form, request, sketch, None)
    page.status_code, page.context["problem"] = 400, str(error).rpartition(" As a table: ")[2]
    return page


def _file_page(
    context: PageContext,
    form: Form,
    request: sources.FileRequest,
    sketch: Sketch | None,
    preview: sources.FilePreview | None,
) -> Template:
    return render(
        context,
        "file_preview.html",
        form,
        source=request,
        preview=preview,
        fields=mapping.field_choices(sketch, request.table) if sketch else [],
        others=mapping.column_choices(sketch, request.table) if sketch else [],
    )


async def preview_undo(context: PageContext, form: Form) -> Template:
    return await show(context, form, await sources.preview_undo(context, form["import_id"]))


async def undo_import(context: PageContext, form: Form) -> Redirect:
    job = await sources.undo_import(context, form["import_id"], form["preview_id"])
    return await follow(context, FIRST_RUN, job)


async def open_store(context: PageContext, form: Form) -> Redirect:
    await sources.switch_store(context, form["storage"] or None)
    return context.redirect(FIRST_RUN, done="opened")


async def load_demo(context: PageContext, form: Form) -> Redirect:
    return await follow(context, FIRST_RUN, await sources.load_demo(context))


def _snippet(context: PageContext) -> str:
    """The code that starts capture. It hides the store's location from remote visitors, and passwords from all."""
    home = context.stores.home
    is_file = (
        context.is_local and home.database.dialect.name == "sqlite" and Path(home.database.location).is_file()
    )
    storage = f"sqlite:///{Path(home.database.location).absolute()}" if is_file else "YOUR_STORAGE_URL"
    tenant = {} if context.tenant_id == LOCAL_TENANT else {"tenant_id": context.tenant_id}
    # Real calls never go to the demo's store.
    place = {} if context.synthetic and context.services is home else {"storage": storage}
    arguments = {"service_name": "my-app", **place, **tenant}
    lines = "".join(f"    {name}={value!r},\n" for name, value in arguments.items())
    return f"import verdict\n\nverdict.init(\n{lines})"


def _roots(form: Form) -> dict[Source, Path | None]:
    return {tool: Path(form[tool]) if form[tool] else None for tool in Source if form[f"read-{tool}"]}


def _file_request(form: Form) -> sources.FileRequest:
    table = form.decoded(TableOptions, *_TABLE_FIELDS, **mapping.chosen_columns(form))
    return sources.FileRequest(form["path"], form["upload"], form["format"] or "auto", table)


HANDLERS = acting_page(
    FIRST_RUN,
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
