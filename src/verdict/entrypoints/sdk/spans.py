"""Manual spans and the `@trace` decorator, which time the application's own work."""

import functools
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeVar, overload

from verdict.adapters.documents import documents_of
from verdict.adapters.values import snapshot
from verdict.domain.errors import InputError
from verdict.domain.traces.context import LINKED_TRACE, SESSION, USER
from verdict.domain.traces.model import SpanRecord, WorkKind
from verdict.domain.values import json_text, new_id, utc_now
from verdict.entrypoints.sdk.agents.blocks import AGENT
from verdict.entrypoints.sdk.contexts import CONTEXT, is_left_by_generator
from verdict.entrypoints.sdk.recorder import Recorder, describe, get_recorder

_INNERMOST: "ContextVar[Span | None]" = ContextVar("verdict.span", default=None)

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


class Span:
    """A timed block of the application's own work, for `with` or `async with`. Before `init` it only measures."""

    def __init__(self, name: str, attributes: dict[str, Any]) -> None:
        if not isinstance(name, str) or not name:
            raise InputError("A span needs a name")
        self.span_id = new_id()
        self.name = name
        self.attributes = attributes
        self.parent: Span | None = None
        self.request_id = self.span_id
        self.trace_id: str | None = None
        self.error: str | None = None
        self.duration_ms: float | None = None
        self._error_category = "Error"
        self._content: dict[str, Any] = {}
        self._kind = WorkKind.STEP
        self._ended_out_of_turn = False

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_input(self, value: Any) -> None:
        self._keep("input_redacted", value, _as_text)

    def set_output(self, value: Any) -> None:
        self._keep("output_redacted", value, _as_text)

    def set_documents(self, documents: Sequence[Any]) -> None:
        """Records what was retrieved: texts, or objects with a text and perhaps a source and a score."""
        self._kind = WorkKind.RETRIEVAL
        self._keep("documents", documents, lambda _, found: documents_of(snapshot(found)))

    def _keep(self, field: str, value: Any, copy: Callable[[Recorder, Any], Any]) -> None:
        if (recorder := get_recorder()) and recorder.settings.capture_content:
            try:
                self._content[field] = copy(recorder, value)
            except Exception as error:  # copying runs the application's own code
                recorder.metrics.failed("copy a span's content", error)

    def set_error(self, exception_or_text: BaseException | str) -> None:
        if isinstance(exception_or_text, BaseException):
            self.error, self._error_category = describe(exception_or_text), type(exception_or_text).__name__
        else:
            self.error, self._error_category = str(exception_or_text), "Error"

    def __enter__(self) -> Self:
        self.parent = current_span()
        agent = AGENT.get()
        self.request_id = (
            self.parent.request_id if self.parent else (agent and agent.request_id) or self.span_id
        )
        self._session_id, self._user = _current_session(), USER.get()
        self.trace_id = LINKED_TRACE.get()
        self._started_at, self._started = utc_now(), time.perf_counter()
        _INNERMOST.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if recorder := self._end(error):
            recorder.record(self._record(recorder))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if recorder := self._end(error):
            if isinstance(error, GeneratorExit):  # a coroutine that is being closed may not wait
                recorder.record(self._record(recorder))
            else:
                await recorder.arecord(self._record(recorder))

    def _end(self, error: BaseException | None) -> Recorder | None:
        self.duration_ms = (time.perf_counter() - self._started) * 1000
        # A generator's span may end in another task, or after spans that began later.
        innermost = _INNERMOST.get()
        if innermost is self or (self._holds(innermost) and not is_left_by_generator()):
            outer = self.parent
            # A span that ended in the usual way still holds the tasks that outlive it.
            while outer and outer._ended_out_of_turn:
                outer = outer.parent
            _INNERMOST.set(outer)
        else:
            self._ended_out_of_turn = True
        if error is not None and not isinstance(error, GeneratorExit):
            self.set_error(error)
        return get_recorder()

    def _holds(self, inner: "Span | None") -> bool:
        while inner and inner is not self:
            inner = inner.parent
        return inner is self

    def _record(self, recorder: Recorder) -> SpanRecord:
        keeps_text = recorder.settings.capture_content
        attributes = recorder.rules.redactor.value(self.attributes)
        # The application may learn who is asking only inside the span.
        user = USER.get() or self._user
        return SpanRecord(
            span_id=self.span_id,
            name=self.name,
            trace_id=self.trace_id or LINKED_TRACE.get(),
            parent_span_id=self.parent.span_id if self.parent else None,
            parent_name=self.parent.name if self.parent else None,
            started_at=self._started_at,
            ended_at=utc_now(),
            duration_ms=self.duration_ms,
            attributes=attributes if isinstance(attributes, dict) else {},
            error=self.error if keeps_text or self.error is None else self._error_category,
            request_id=self.request_id,
            session_id=_current_session() or self._session_id,
            user_id_hash=user and recorder.user_hash(user),
            kind=self._kind,
            **self._content,
        )


def span(name: str, /, **attributes: Any) -> Span:
    """Times a block. A provider call inside it records this span as its parent."""
    return Span(name, attributes)


def current_span() -> Span | None:
    return _INNERMOST.get()


@overload
def trace(name: F, /) -> F: ...
@overload
def trace(name: str | None = None, **attributes: Any) -> Callable[[F], F]: ...
def trace(name: Any = None, **attributes: Any) -> Any:
    """Puts a span around each call of a function or generator, sync or async. The brackets are optional."""
    if callable(name):
        return trace(**attributes)(name)

    def decorate(function: Function) -> Function:
        label = name or f"{function.__module__}.{function.__qualname__}"
        wrap = _plain
        if inspect.iscoroutinefunction(function):
            wrap = _coroutine
        elif inspect.isgeneratorfunction(function):
            wrap = _generator
        elif inspect.isasyncgenfunction(function):
            wrap = _async_generator
        return functools.wraps(function)(wrap(function, lambda: Span(label, dict(attributes))))

    return decorate


def current_place() -> tuple[str | None, str | None, str | None]:
    """The request, the step and the span of a call that starts now."""
    if span := _INNERMOST.get():
        return span.request_id, span.name, span.span_id
    if agent := AGENT.get():
        run = agent._stream.run
        return agent.request_id or run.run_id, run.agent_name, None
    return None, None, None


def _as_text(recorder: Recorder, value: Any) -> str | None:
    # A structure is redacted as one, since a key may show that its value is a secret.
    return (
        value if isinstance(value, str | None) else json_text(recorder.rules.redactor.value(snapshot(value)))
    )


def _current_session() -> str | None:
    agent = AGENT.get()
    return (agent and agent.session_id) or SESSION.get()


def _plain(function: Function, new_span: Callable[[], Span]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with new_span():
            return function(*args, **kwargs)

    return call


def _coroutine(function: Function, new_span: Callable[[], Span]) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        async with new_span():
            return await function(*args, **kwargs)

    return call


class _GeneratorContext:
    """Keeps a generator's spans and context until it ends, but current only while it runs and its consumer does not."""

    def __init__(self) -> None:
        self._waiting = {variable: variable.get() for variable in (_INNERMOST, *CONTEXT)}

    def swap(self) -> None:
        for variable, waiting in self._waiting.items():
            self._waiting[variable] = variable.get()
            variable.set(waiting)


def _generator(function: Function, new_span: Callable[[], Span]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps, context = function(*args, **kwargs), _GeneratorContext()
        resume, given = steps.send, None
        try:
            with new_span():
                while True:
                    try:
                        item = resume(given)
                    except StopIteration as end:
                        return end.value
                    context.swap()
                    try:
                        resume, given = steps.send, (yield item)
                    except BaseException as error:
                        resume, given = steps.throw, error
                    context.swap()
        finally:
            context.swap()

    return call


def _async_generator(function: Function, new_span: Callable[[], Span]) -> Function:
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps, context = function(*args, **kwargs), _GeneratorContext()
        resume, given = steps.asend, None
        try:
            async with new_span():
                while True:
                    try:
                        item = await resume(given)
                    except StopAsyncIteration:
                        return
                    context.swap()
                    try:
                        resume, given = steps.asend, (yield item)
                    except BaseException as error:
                        resume, given = steps.athrow, error
                    context.swap()
        finally:
            context.swap()

    return call
