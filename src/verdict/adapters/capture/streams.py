"""Following a stream or a raw body as the application reads it, without reading ahead."""

import asyncio
import inspect
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

from verdict.adapters.capture.call import Call


class StreamObserver:
    """Passes a stream's events to its call, and ends the call exactly once, however the stream stops.

    It holds no reference to the stream, so that a dropped one is still released at once.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self.take: Callable[[Any], None] = call.add
        # The SDKs close the response themselves before they raise, so a close by the reader ends nothing.
        self._reader: object = None

    def events(self, source: Iterator[Any]) -> Generator[Any]:
        call, who = self._call, threading.get_ident
        try:
            self._reader = who()
            for event in source:
                self._reader = None
                self.take(event)
                yield event
                self._reader = who()
        except GeneratorExit:
            call.abandon()
            raise
        except Exception as error:
            call.finish(error)
            raise
        except BaseException:
            call.finish(early=True)
            raise
        call.finish()

    async def aevents(self, source: AsyncIterator[Any]) -> AsyncGenerator[Any]:
        call = self._call
        try:
            self._reader = _task()
            async for event in source:
                self._reader = None
                self.take(event)
                yield event
                self._reader = _task()
        except GeneratorExit:
            # After an explicit close the source goes too. Otherwise the event loop is finalizing both.
            if call.has_ended and inspect.isasyncgen(source) and not source.ag_running:
                await source.aclose()
            call.abandon()
            raise
        except Exception as error:
            await call.afinish(error)
            raise
        except BaseException:
            await call.afinish(early=True)
            raise
        await call.afinish()

    def next(self, read: Callable[[], Any]) -> Any:
        """Observes one step of a stream that has no iterator to replace."""
        self._reader = threading.get_ident()
        try:
            event = read()
        except BaseException as stop:
            self._call.finish(_failure(stop), early=not isinstance(stop, Exception))
            raise
        finally:
            self._reader = None
        self.take(event)
        return event

    async def anext(self, read: Callable[[], Awaitable[Any]]) -> Any:
        self._reader = _task()
        try:
            event = await read()
        except GeneratorExit:  # the task was collected, and can await nothing
            raise
        except BaseException as stop:
            await self._call.afinish(_failure(stop), early=not isinstance(stop, Exception))
            raise
        finally:
            self._reader = None
        self.take(event)
        return event

    def saw_last_event(self) -> None:
        self._call.reply.saw_last_event = True

    def closing(self) -> None:
        if self._reader != threading.get_ident():
            self._call.finish(early=True)

    async def aclosing(self) -> None:
        if self._reader is not _task():
            await self._call.afinish(early=True)


def after_close(response: Any, then: Callable[[], None]) -> None:
    """Calls `then` after the next close of an HTTP response."""

    def close() -> None:
        try:
            restore()()
        finally:
            then()

    restore = _shadow(response, "close", close)


def after_aclose(response: Any, then: Callable[[], Awaitable[None]]) -> None:
    async def aclose() -> None:
        try:
            await restore()()
        finally:
            await then()

    restore = _shadow(response, "aclose", aclose)


def through(response: Any, name: str, follow: Callable[[Any], Any]) -> Callable[[], Any]:
    """Passes the next result of a method through `follow`. Returns a function that cancels this."""

    def method(*args: Any, **kwargs: Any) -> Any:
        return follow(restore()(*args, **kwargs))

    restore = _shadow(response, name, method)
    return restore


def json_or_none(data: bytes) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(data)
    return None


class JsonBody:
    """A raw reply that is one JSON object, and so can be read only once all of it has arrived."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._chunks: list[bytes] = []

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def end(self, early: bool) -> None:
        body = json_or_none(b"".join(self._chunks))
        if body is not None or not early:
            self._call.read(body)


class EventBody:
    """A raw reply of server-sent events. Only their data counts, since providers repeat an event's type there."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._unfinished = bytearray()
        self._data: list[bytes] = []

    def add(self, chunk: bytes) -> None:
        self._unfinished += chunk
        if b"\n" in chunk:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            for line in lines:
                self._take(bytes(line).removesuffix(b"\r"))

    def end(self, early: bool) -> None:
        self.add(b"\n\n")

    def _take(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line.removeprefix(b"data:").removeprefix(b" "))
        elif self._data and not line:
            data, self._data = b"\n".join(self._data), []
            if data.startswith(b"[DONE]"):
                self._call.reply.saw_last_event = True
            elif isinstance(event := json_or_none(data), dict):
                # Had the SDK read this event, it would have raised the error.
                self._call.reply.fail_on(event.get("error"))
                self._call.add(event)


def _failure(stop: BaseException) -> Exception | None:
    is_end = isinstance(stop, StopIteration | StopAsyncIteration)
    return stop if isinstance(stop, Exception) and not is_end else None


def _task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:  # another async library
        return True


def _shadow(target: Any, name: str, method: object) -> Callable[[], Any]:
    """Overrides one object's method. Returns a function that restores it, so that it pickles, and gives the method."""
    attributes = vars(target)
    earlier = {name: attributes[name]} if name in attributes else {}
    attributes[name] = method

    def restore() -> Any:
        attributes.pop(name, None)
        attributes.update(earlier)
        return getattr(target, name)

    return restore
