"""Pages with forms. A form posts to its own page, and its button's `do` names the function that handles it."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from io import BytesIO
from typing import Any, TypeVar

import msgspec
from litestar import Request, Response, get, post
from litestar.datastructures import FormMultiDict, UploadFile
from litestar.enums import RequestEncodingType
from litestar.exceptions import ClientException, NotFoundException
from litestar.response import Redirect, Template
from litestar.types import ControllerRouterHandler, Empty
from multipart import MultipartError, MultipartParser

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.jobs import KEPT_FOR, MAX_KEPT, Job
from verdict.domain.values import as_utc, clean_text
from verdict.entrypoints.actions.sources import Upload
from verdict.entrypoints.web.context import InjectedPage, PageContext
from verdict.entrypoints.web.failures import explained

T = TypeVar("T")

# A page analyses a store with more calls than this only once its form is sent.
MAX_CALLS_ON_OPENING = 50_000
# A job that ends this soon never shows its progress.
_QUICK_SECONDS = 1.0
_EXPECTED = {"int": "give a whole number", "float": "give a number"}


class InMemoryRequest(Request[Any, Any, Any]):
    """A request whose uploads stay in memory. Litestar would write a large one, unredacted, to a temporary file."""

    async def form(self) -> FormMultiDict:
        kind, options = self.content_type
        if kind != RequestEncodingType.MULTI_PART:
            return await super().form()
        # Some clients keep the content type when they follow a redirect.
        if not (body := await self.body()):
            return FormMultiDict()
        room = len(body) + 1
        fields: list[tuple[str, Any]] = []
        try:
            for part in MultipartParser(
                BytesIO(body), options.get("boundary", ""), spool_limit=room, memory_limit=room
            ):
                file = part.filename and UploadFile("", part.filename, part.raw, max_spool_size=room)
                fields.append((part.name, file or part.value))
        except (MultipartError, UnicodeError, LookupError):
            raise ClientException("The form did not arrive whole. Send it again") from None
        return FormMultiDict(fields)


class Form(dict[str, str]):
    """The query and the posted fields, trimmed. A field that is absent reads as empty."""

    attachment: Upload | None = None
    # The job that the address names.
    job: Job | None = None

    def __missing__(self, name: str) -> str:
        return ""

    def filled(self, *names: str) -> dict[str, str]:
        return {name: self[name] for name in names if self[name]}

    def decoded(self, kind: type[T], *names: str, **more: object) -> T:
        """A struct from these fields and from `more`. Empty fields keep their defaults."""
        try:
            return msgspec.convert(self.filled(*names) | more, kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, name = str(error).partition(" - at `$.")
            if wrong := re.match(r"Expected `(\w+)|Invalid enum", problem):
                problem = _EXPECTED.get(wrong[1], "choose one of its options")
            raise InputError(
                f"Check {name.strip('`').replace('_', ' ')}: {problem}" if name else problem
            ) from None

    def integer(self, name: str) -> int:
        try:
            return int(self[name])
        except ValueError:
            raise InputError(f"Give a whole number for {name.replace('_', ' ')}") from None

    def pairs(self, name: str, shape: str) -> dict[str, str]:
        pairs = [line.partition("=") for line in self[name].splitlines() if line.strip()]
        if not all(key.strip() and equals for key, equals, _ in pairs):
            raise InputError(f"Write each of the {name} on a line of its own, as {shape}")
        found = {key.strip(): value.strip() for key, _, value in pairs}
        if len(found) < len(pairs):
            raise InputError(f"Two of the {name} have the same name")
        return found

    def moment(self, name: str) -> datetime | None:
        try:
            return as_utc(datetime.fromisoformat(self[name])) if self[name] else None
        except (ValueError, OverflowError):
            raise InputError(f"Give {name.replace('_', ' ')} as a time, such as 2026-12-01T09:00") from None


Show = Callable[[PageContext, Form], Awaitable[Template | Redirect]]
Action = Callable[[PageContext, Form], Awaitable[Response[Any]]]


def acting_page(
    page: str, show: Show, actions: Sequence[Action], max_bytes: int | None = None
) -> list[ControllerRouterHandler]:
    """The GET and POST handlers of a page with forms.

    With `?job=`, the page shows that job's progress until it ends. A refused form comes back as it was
    filled.
    """
    by_name = {action.__name__: action for action in actions}

    @get(f"/{page}")
    async def look(context: InjectedPage) -> Response[Any]:
        form = _form(context.request.query_params)
        job = form.job = await _job(context, form) if form["job"] else None
        if job and context.has_left_store and not context.target:
            # The job opened another store while this request was being read.
            return context.redirect(page, job=job.job_id)
        if job and job.status == "running":
            return context.render("job.html", job=job, page=page, query=context.request.url.query)
        if job and context.target == "main":
            # What a job did may show outside the element that was polling, as the demo's badge does.
            return Response(None, status_code=204, headers={"HX-Refresh": "true"})
        return await show(context, form)

    @post(f"/{page}", request_max_body_size=max_bytes or Empty)
    async def act(context: InjectedPage) -> Response[Any]:
        posted = await context.request.form()
        form = _form(posted)
        if isinstance(file := posted.get("file"), UploadFile) and file.filename:
            form.attachment = Upload(clean_text(file.filename), await file.read())
        if form["do"] == "cancel":
            job = await _job(context, form)
            await context.cancel_job(job.job_id)
            return await follow(context, page, job)
        if form["do"] not in by_name:
            raise ClientException("This page has no such action")
        try:
            return await by_name[form["do"]](context, form)
        except VerdictError as error:
            response = await show(context, form)
            if isinstance(response, Redirect):
                raise
            response.status_code, response.context["problem"] = explained(error)
            return response

    return [look, act]


def render(context: PageContext, template: str, form: Form, **values: object) -> Template:
    """Renders a template that extends acting.html, with the form and its job."""
    job = form.job
    return context.render(template, 200, form=form, job=job, problem=job and job.error, **values)


async def follow(context: PageContext, page: str, job: Job, **query: object) -> Redirect:
    await context.job(job.job_id, _QUICK_SECONDS)
    return context.redirect(page, job=job.job_id, **query)


def _form(fields: Mapping[str, object]) -> Form:
    return Form({name: clean_text(value).strip() for name, value in fields.items() if isinstance(value, str)})


async def _job(context: PageContext, form: Form) -> Job:
    if job := await context.job(form["job"]):
        return job
    raise NotFoundException(
        f"There is no such job. The latest {MAX_KEPT} are kept, for up to {KEPT_FOR.days} days"
    )
