"""`@trace`: a span around each call of a function."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, overload

from verdict.entrypoints.sdk.spans import INNERMOST, Span

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]


@overload
def trace(name: F, /) -> F: ...
@overload
def trace(name: str | None = None, **attributes: Any) -> Callable[[F], F]: ...
def trace(name: Any = None, **attributes: Any) -> Any:
    """For sync and async functions and generators. The brackets are optional."""
    if callable(name):
        return trace(**attributes)(name)

    def decorate(function: Function) -> Function:
        label = name or f"{function.__module__}.{function.__qualname__}"
        wrap = next((wrap for is_kind, wrap in _KINDS if is_kind(function)), _plain)
        return functools.wraps(function)(wrap(function, lambda: Span(label, dict(attributes))))

    return decorate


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


class _Turns:
    """A generator's spans last until it ends, but are current only while it runs, not while its consumer does."""

    def __init__(self) -> None:
        self._waiting = INNERMOST.get()

    def swap(self) -> None:
        running = INNERMOST.get()
        INNERMOST.set(self._waiting)
        self._waiting = running


def _generator(function: Function, new_span: Callable[[], Span]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps, turns = function(*args, **kwargs), _Turns()
        resume, given = steps.send, None
        try:
            with new_span():
                while True:
                    try:
                        item = resume(given)
                    except StopIteration as end:
                        return end.value
                    turns.swap()
                    try:
                        resume, given = steps.send, (yield item)
                    except BaseException as error:
                        resume, given = steps.throw, error
                    turns.swap()
        finally:
            turns.swap()

    return call


def _async_generator(function: Function, new_span: Callable[[], Span]) -> Function:
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps, turns = function(*args, **kwargs), _Turns()
        resume, given = steps.asend, None
        try:
            async with new_span():
                while True:
                    try:
                        item = await resume(given)
                    except StopAsyncIteration:
                        return
                    turns.swap()
                    try:
                        resume, given = steps.asend, (yield item)
                    except BaseException as error:
                        resume, given = steps.athrow, error
                    turns.swap()
        finally:
            turns.swap()

    return call


_KINDS: tuple[tuple[Callable[[Function], bool], Callable[[Function, Callable[[], Span]], Function]], ...] = (
    (inspect.iscoroutinefunction, _coroutine),
    (inspect.isgeneratorfunction, _generator),
    (inspect.isasyncgenfunction, _async_generator),
)
