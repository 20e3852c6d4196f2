"""Captures LiteLLM by wrapping its functions beneath their decorator, and the class of its streams.

The decorator answers from the cache and retries, so only requests to a provider pass beneath it. It is also
what `from litellm import completion` holds, whether that ran before `init` or after.
"""

import inspect
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import wrapt

from verdict.adapters.capture.call import Call, Host, enclosing
from verdict.adapters.capture.streams import StreamObserver
from verdict.adapters.providers.hosts import provider_at
from verdict.adapters.providers.litellm import PROVIDER_NAMES, Completion, Embedding
from verdict.adapters.values import as_text, get, text

_MOCKED = ("mock_response", "mock_tool_calls")
# A sync function with one of these only prepares the request of its async counterpart.
_PREPARING = ("acompletion", "aembedding")


class LiteLLMHooks:
    """The wrappers for LiteLLM."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._observers: weakref.WeakKeyDictionary[Any, StreamObserver] = weakref.WeakKeyDictionary()

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        return {
            "completion": partial(self._request, Completion),
            "embedding": partial(self._request, Embedding),
            "acompletion": partial(self._arequest, Completion),
            "aembedding": partial(self._arequest, Embedding),
            "CustomStreamWrapper.__next__": self._next,
            "CustomStreamWrapper.__anext__": self._anext,
            "CustomStreamWrapper.close": self._close,
            "CustomStreamWrapper.aclose": self._aclose,
        }

    def _request(self, api: type[Completion], send: Any, _: object, args: Any, kwargs: Any) -> Any:
        if any(map(kwargs.get, _PREPARING + _MOCKED)):
            return send(*args, **kwargs)
        call = self._begin(api, args, kwargs)

        def sending() -> Any:
            with _routing(call, kwargs):
                return send(*args, **kwargs)

        return call.around(sending, partial(self._is_whole, call)) if call else sending()

    async def _arequest(self, api: type[Completion], send: Any, _: object, args: Any, kwargs: Any) -> Any:
        if any(map(kwargs.get, _MOCKED)):
            return await send(*args, **kwargs)
        call = self._begin(api, args, kwargs)

        async def sending() -> Any:
            with _routing(call, kwargs):
                return await send(*args, **kwargs)

        return await (call.aaround(sending, partial(self._is_whole, call)) if call else sending())

    def _begin(self, api: type[Completion], args: Any, kwargs: Any) -> Call | None:
        if call := Call.begin(self._host, api, bool(kwargs.get("stream"))):
            call.ask(dict(zip(("model", *api.content_fields), args, strict=False)) | kwargs)
        return call

    def _is_whole(self, call: Call, result: Any) -> bool:
        if call.has_ended:
            return False
        if not hasattr(result, "completion_stream"):
            return call.read(result)
        try:
            reply, chunks = call.reply, result.chunks
            assert isinstance(reply, Completion)
            call.before_end = lambda early: reply.count_reported(chunks)
            self._observers[result] = StreamObserver(call)
            weakref.finalize(result, call.abandon).atexit = False
        except Exception as error:
            self._host.failed("follow a reply of LiteLLM", error, dropped=1)
        return False

    def _next(self, read: Any, stream: object, args: Any, kwargs: Any) -> Any:
        observer = self._observers.get(stream)
        return observer.next(read) if observer else read()

    async def _anext(self, read: Any, stream: object, args: Any, kwargs: Any) -> Any:
        observer = self._observers.get(stream)
        return await (observer.anext(read) if observer else read())

    def _close(self, close: Any, stream: object, args: Any, kwargs: Any) -> Any:
        try:
            return close(*args, **kwargs)
        finally:
            if observer := self._observers.get(stream):
                observer.closing()

    async def _aclose(self, close: Any, stream: object, args: Any, kwargs: Any) -> Any:
        try:
            return await close(*args, **kwargs)
        finally:
            if observer := self._observers.get(stream):
                await observer.aclosing()


def wrap_beneath_decorator(function: Any, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Wraps the function that LiteLLM's decorator calls. Returns what takes the wrapper out again."""
    name = "original_function"
    decorated = inspect.unwrap(function, stop=lambda each: name in each.__code__.co_freevars)
    cell = decorated.__closure__[decorated.__code__.co_freevars.index(name)]
    original = cell.cell_contents
    ours = cell.cell_contents = wrapt.FunctionWrapper(original, wrapper)

    def unwrap() -> None:
        if cell.cell_contents is ours:
            cell.cell_contents = original

    return unwrap


@contextmanager
def _routing(call: Call | None, kwargs: Any) -> Iterator[None]:
    """Lets LiteLLM choose where the request goes, and notes its choice."""
    try:
        with enclosing(call):
            yield
    finally:
        if call:
            try:
                details = get(kwargs.get("litellm_logging_obj"), "model_call_details")
                name = as_text(get(details, "custom_llm_provider"))
                host = urlsplit(str(get(get(details, "litellm_params"), "api_base"))).hostname
                call.provider = provider_at(host or "") or PROVIDER_NAMES.get(name, name) or call.provider
                call.request_model = text(get(details, "model")) or call.request_model
            except Exception as error:
                call.host.failed("tell where LiteLLM sent a call", error)
