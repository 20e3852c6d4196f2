"""The Inspect JSON page. Neither the export nor its report is kept, so a confirmation sends the export again."""

import base64
import binascii

from litestar.response import Redirect, Template

from verdict.app.drift.inspect import UPLOAD_LIMITS
from verdict.domain.drift import inspection_wording
from verdict.domain.drift.chats import ChatFormat
from verdict.domain.errors import InputError
from verdict.entrypoints.actions.judging import InspectionCancelledError, cancel_inspection, inspect_export
from verdict.entrypoints.web.context import PageContext
from verdict.entrypoints.web.forms import Form, acting_page, render
from verdict.entrypoints.web.pages.judge_run import judge_settings

PAGE = "evaluate/inspect"


async def show(context: PageContext, form: Form) -> Template:
    return render(context, "inspect.html", form, limits=UPLOAD_LIMITS)


async def analyse(context: PageContext, form: Form) -> Template:
    export = form.attachment.content if form.attachment else form["pasted"].encode()
    if not export:
        raise InputError("Paste an export, or choose a file")
    return await _report(context, form, export, confirmed=False)


async def confirm(context: PageContext, form: Form) -> Template | Redirect:
    try:
        export = base64.b64decode(form["encoded"].encode())
    except binascii.Error:
        raise InputError("The export did not come back whole. Choose it again") from None
    try:
        return await _report(context, form, export, confirmed=True)
    except InspectionCancelledError:
        return context.redirect(PAGE, done="cancelled")


async def stop(context: PageContext, form: Form) -> Redirect:
    await cancel_inspection(context, form["offer"])
    return context.redirect(PAGE, done="cancelled")


async def _report(context: PageContext, form: Form, export: bytes, *, confirmed: bool) -> Template:
    if form["format"] not in ("", *ChatFormat):
        raise InputError(f"The format is one of {', '.join(ChatFormat)}")
    inspection = await inspect_export(
        context,
        export,
        ChatFormat(form["format"]) if form["format"] else None,
        semantic=bool(form["semantic"]),
        judge=judge_settings(context, form) if form["judged"] else None,
        confirmed=confirmed,
        preview_id=form["preview_id"],
    )
    again = None
    if inspection.preview_id:
        again = form.filled("format", "semantic", "judged", "provider", "model")
        again["preview_id"] = inspection.preview_id
        again["encoded"] = base64.b64encode(export).decode()
    return render(
        context, "inspect_report.html", form, report=inspection.report, again=again, words=inspection_wording
    )


HANDLERS = acting_page(PAGE, show, [analyse, confirm, stop])
