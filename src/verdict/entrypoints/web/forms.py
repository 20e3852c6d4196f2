"""Pages that act. A form posts to its own page, and the button's `do` is the name of the action's function."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from litestar import Response, get, post
from litestar.datastructures import UploadFile
from litestar.exceptions import ClientException, NotFoundException
from litestar.response import Redirect, Template
from litestar.types import ControllerRouterHandler, Empty

from verdict.app.jobs import Job
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.text import clean_text
from verdict.domain.times import as_utc
from verdict.entrypoints.actions.sources import Upload
from verdict.entrypoints.web.failures import explained
from verdict.entrypoints.web.visit import Visit, Visiting

T = TypeVar("T")

# A job that ends this soon never shows its progress.
_QUICK_SECONDS = 1.0


class Form(dict[str, str]):
    """The query and the posted fields, trimmed. A field that is absent reads as empty."""

    attachment: Upload | None = None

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


Show = Callable[[Visit, Form], Awaitable[Template]]
Action = Callable[[Visit, Form], Awaitable[Response[Any]]]


def acting_page(
    page: str, show: Show, actions: Sequence[Action], max_bytes: int | None = None
) -> list[ControllerRouterHandler]:
    """With `?job=`, the page is that job's progress until it ends. A refused form comes back as it was filled."""
    by_name = {action.__name__: action for action in actions}

    @get(f"/{page}")
    async def look(visit: Visiting) -> Response[Any]:
        form = _form(visit.request.query_params)
        job = _job(visit, form) if form["job"] else None
        if job and job.status == "running":
            return visit.render("job.html", job=job, page=page, query=visit.request.url.query)
        if job and visit.target == "main":
            # What a job did may show outside the element that was polling, as the demo's badge does.
            return Response(None, status_code=204, headers={"HX-Refresh": "true"})
        return await show(visit, form)

    @post(f"/{page}", request_max_body_size=max_bytes or Empty)
    async def act(visit: Visiting) -> Response[Any]:
        posted = await visit.request.form()
        form = _form(posted)
        if isinstance(file := posted.get("file"), UploadFile) and file.filename:
            form.attachment = Upload(clean_text(file.filename), await file.read())
        if form["do"] == "cancel":
            visit.workspace.desk.jobs.cancel(job := _job(visit, form))
            return await follow(visit, page, job)
        if form["do"] not in by_name:
            raise ClientException("This page has no such action")
        try:
            return await by_name[form["do"]](visit, form)
        except VerdictError as error:
            response = await show(visit, form)
            response.status_code, response.context["problem"] = explained(error)
            return response

    return [look, act]


def render(visit: Visit, template: str, form: Form, **context: object) -> Template:
    """For a template that extends acting.html."""
    job = visit.workspace.job(form["job"])
    return visit.render(template, 200, form=form, job=job, problem=job and job.error, **context)


async def follow(visit: Visit, page: str, job: Job, **query: object) -> Redirect:
    await visit.workspace.desk.jobs.wait(job, _QUICK_SECONDS)
    return visit.redirect(page, job=job.job_id, **query)


def _form(fields: Mapping[str, object]) -> Form:
    return Form({name: clean_text(value).strip() for name, value in fields.items() if isinstance(value, str)})


def _job(visit: Visit, form: Form) -> Job:
    if job := visit.workspace.job(form["job"]):
        return job
    raise NotFoundException(
        "This server knows no such job. It may have been restarted; committed work is kept"
    )
