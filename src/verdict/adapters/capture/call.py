"""Following one provider call from its start to its end, without ever raising into the application."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Protocol

from msgspec.structs import replace

from verdict.adapters.providers.settings import request_tags, settings_of
from verdict.adapters.providers.translator import Failure, Translator
from verdict.adapters.values import count, number, snapshot, text
from verdict.domain.traces.context import bound
from verdict.domain.traces.model import STREAM_COMPLETION_TAG, Trace

_CUT_OFF = Failure("IncompleteStream", "The server ended the stream before the reply was finished")
_ENCLOSING: ContextVar["list[Call | None] | None"] = ContextVar("verdict.enclosing_call", default=None)


class PendingCall(Protocol):
    """A call that was chosen for capture. `blank` is its trace so far: the ID, the start and its context's labels."""

    @property
    def blank(self) -> Trace: ...

    def deliver(self, trace: Trace) -> None: ...


class Host(Protocol):
    """What capture needs of the SDK's client."""

    @property
    def keeps_content(self) -> bool: ...

    @property
    def keeps_every_call(self) -> bool: ...

    def admit(self) -> PendingCall | None:
        """Reads the caller's context. None if this call is not to be kept."""

    def fingerprint(self, messages: list[Any]) -> str | None: ...

    def error_text(self, error: BaseException) -> str: ...

    def settle(self) -> None:
        """Waits for what was delivered, as far as the write mode asks."""

    async def asettle(self) -> None: ...

    def hurry(self) -> None:
        """Starts to write what was delivered, without waiting."""

    def spent(self, seconds: float) -> None: ...

    def failed(self, task: str, error: Exception, dropped: int = 0) -> None: ...


class Call:
    """One provider call in progress. It collects the request and the reply, and delivers one trace."""

    def __init__(self, host: Host, pending: PendingCall, reply: Translator, is_stream: bool) -> None:
        self.host = host
        self.has_ended = False
        # Reads what is left of a raw body. It is told whether the caller stopped short of the end.
        self.before_end: Callable[[bool], None] | None = None
        self.deliver: Callable[[PendingCall, Trace], None] = lambda pending, trace: pending.deliver(trace)
        self._began = self._sent = time.perf_counter()
        self._unclaimed = [pending]
        self.reply = reply
        self.provider = reply.provider
        self.request_model: str | None = None
        self._is_stream = is_stream
        self._asked: dict[str, Any] = {}
        self._tags: dict[str, str] = {}
        self._first_output: float | None = None
        self._ended = 0.0
        self._has_reply = False

    @classmethod
    def begin(cls, host: Host, translator: type[Translator], is_stream: bool) -> "Call | None":
        try:
            pending = cls._admit(host)
            return cls(host, pending, translator(), is_stream) if pending else None
        except Exception as error:
            host.failed(f"capture a call to {translator.provider}", error, dropped=1)
            return None

    @staticmethod
    def _admit(host: Host) -> PendingCall | None:
        if waiting := _ENCLOSING.get():
            with suppress(IndexError):  # another thread was first
                if not (outer := waiting.pop()):
                    return None
                outer.has_ended = True
                return outer._unclaimed.pop()
        return host.admit()

    def ask(self, request: Mapping[str, Any]) -> bool:
        """Notes the request as it is now. Returns whether it has iterators, whose items are then missing."""
        iterators: list[object] = []
        reply = self.reply
        try:
            limits = (count(request.get(name)) for name in reply.limit_fields)
            self.request_model = text(request.get("model"))
            self._asked = {
                "temperature": number(request.get("temperature")),
                "max_tokens": next((each for each in limits if each is not None), None),
            }
            content = {
                name: snapshot(given, iterators)
                for name in reply.content_fields
                if (given := request.get(name))
            }
            messages = reply.messages(content)
            if self.host.keeps_content:
                self._asked["raw_messages"] = messages or None
            else:
                self._asked["system_prompt_fingerprint"] = self.host.fingerprint(messages)
            self._asked |= settings_of(request, self.host.keeps_content)
            self._tags = request_tags(request)
            if isinstance(request.get("tools"), Iterator):
                iterators.append(request["tools"])
        except Exception as error:
            self._fault(error)
        self._sent = time.perf_counter()
        return bool(iterators) and self.host.keeps_content

    def around(self, send: Callable[[], Any], is_whole: Callable[[Any], bool] | None = None) -> Any:
        """Sends the request. `is_whole` reads the result, or returns False having arranged to end the call later."""
        try:
            result = send()
        except BaseException as error:
            self.finish(error)
            raise
        if (is_whole or self.read)(result):
            self.finish()
        return result

    async def aaround(
        self, send: Callable[[], Awaitable[Any]], is_whole: Callable[[Any], bool] | None = None
    ) -> Any:
        try:
            result = await send()
        except GeneratorExit:  # the task was collected, and can await nothing
            raise
        except BaseException as error:
            await self.afinish(error)
            raise
        if (is_whole or self.read)(result):
            await self.afinish()
        return result

    def read(self, body: object) -> bool:
        """Takes the whole reply. The first one counts."""
        if self._has_reply:
            return True
        self._has_reply = True
        try:
            if isinstance(body, dict) or hasattr(body, "model_dump"):
                self.reply.read(body)
            else:
                self.reply.failure = Failure("UnreadableResponse", "The reply was not a JSON object")
        except Exception as error:
            self._fault(error)
        return True

    def add(self, event: object) -> None:
        try:
            self.reply.add(event)
        except Exception as error:
            self._fault(error)
        if self._first_output is None and self.reply.has_output:
            self._first_output = time.perf_counter()

    def end(self, error: BaseException | None = None, *, early: bool = False) -> bool:
        """Delivers the trace, without waiting for it. Returns False if the call had ended already."""
        try:
            pending = self._unclaimed.pop()  # atomic, whichever threads race to end a stream
        except IndexError:
            return False
        self.has_ended = True
        self._ended = time.perf_counter()
        try:
            if self.before_end:
                self.before_end(early or error is not None)
            # A reply that the application's own parser rejects is no failure of the provider.
            self.deliver(pending, self._trace(pending.blank, None if self._has_reply else error, early))
        except Exception as fault:
            self._fault(fault, dropped=1)
        return True

    def finish(self, error: BaseException | None = None, *, early: bool = False) -> None:
        if self.end(error, early=early):
            self.host.settle()
            self._account()

    async def afinish(self, error: BaseException | None = None, *, early: bool = False) -> None:
        if self.end(error, early=early):
            await self.host.asettle()
            self._account()

    def abandon(self) -> None:
        """Ends the call from a finalizer, which may run anywhere and so must not wait."""
        if self.end(early=True):
            self.host.hurry()

    def _trace(self, blank: Trace, raised: BaseException | None, early: bool) -> Trace:
        translator = self.reply
        if self._is_stream and not (early or translator.finish_reason or translator.saw_last_event):
            translator.failure = translator.failure or _CUT_OFF
        reply = translator.reply(self.host.keeps_content)
        error, tags = self._error(raised) or reply.error, self._tags | blank.tags | reply.tags
        if self._is_stream:
            is_partial = early and not translator.saw_last_event
            tags[STREAM_COMPLETION_TAG] = "error" if error else "partial" if is_partial else "complete"
        latency = self._ended - self._sent
        return replace(
            blank,
            **self._asked,
            **reply.usage.trace_fields,
            ended_at=blank.started_at + timedelta(seconds=latency),
            latency_ms=latency * 1000,
            time_to_first_token_ms=self._first_output and (self._first_output - self._sent) * 1000,
            provider=self.provider,
            request_model=self.request_model,
            operation=translator.operation,
            response_model=reply.model,
            response_id=reply.response_id,
            finish_reason=reply.finish_reason,
            response_redacted=reply.text,
            tool_calls=reply.tool_calls,
            error=error,
            tags=tags,
        )

    def _error(self, raised: BaseException | None) -> str | None:
        if isinstance(raised, Exception):
            return self.host.error_text(raised)
        return None if raised is None else type(raised).__name__

    def _account(self) -> None:
        self.host.spent(self._sent - self._began + time.perf_counter() - self._ended)

    def _fault(self, error: Exception, dropped: int = 0) -> None:
        self.host.failed(f"capture a call to {self.reply.provider}", error, dropped)


@contextmanager
def enclosing(call: Call | None) -> Iterator[None]:
    """Lets the first call that begins inside replace this one, and take its ID and its sampling decision.

    A request that passes through two wrapped libraries is thus kept once, by the one nearer the provider.
    """
    waiting = [call]
    try:
        with bound(_ENCLOSING, waiting):
            yield
    finally:
        waiting.clear()  # tasks that were started inside keep a copy of the context
