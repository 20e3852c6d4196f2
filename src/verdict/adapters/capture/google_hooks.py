"""Captures the Google SDK by wrapping the private methods that each send one billed request.

One public call may send several, as it does for automatic function calling. The public stream methods are
wrapped too, because they send nothing until they are read, and pass on a close only when they are collected.
"""

from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

from msgspec import Struct

from verdict.adapters.capture.call import Call, Host
from verdict.adapters.capture.streams import StreamObserver
from verdict.adapters.providers.google import EmbedContent, GenerateContent
from verdict.adapters.providers.settings import NAMES
from verdict.adapters.providers.translator import Translator
from verdict.adapters.values import get
from verdict.domain.traces.context import bound

_SETTINGS = {
    "temperature": "temperature",
    "max_output_tokens": "maxOutputTokens",
    "system_instruction": "systemInstruction",
}


class _PublicStream(Struct):
    """The context in which the application asked for a stream, and the request that is feeding it now."""

    context: Context
    call: Call | None = None


_READING: ContextVar[_PublicStream | None] = ContextVar("verdict.google_stream", default=None)


class GoogleHooks:
    """The wrappers for the Google SDK."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        return {
            "Models._generate_content": partial(self._request, GenerateContent),
            "Models._embed_content": partial(self._request, EmbedContent),
            "Models._generate_content_stream": self._stream,
            "Models.generate_content_stream": _public_stream,
            "AsyncModels._generate_content": partial(self._arequest, GenerateContent),
            "AsyncModels._embed_content": partial(self._arequest, EmbedContent),
            "AsyncModels._generate_content_stream": self._astream,
            "AsyncModels.generate_content_stream": _apublic_stream,
        }

    def _request(self, api: type[Translator], send: Any, models: object, args: Any, kwargs: Any) -> Any:
        if not (call := self._begin(api, kwargs, is_stream=False)):
            return send(*args, **kwargs)
        return call.around(lambda: send(*args, **kwargs))

    async def _arequest(
        self, api: type[Translator], send: Any, models: object, args: Any, kwargs: Any
    ) -> Any:
        if not (call := self._begin(api, kwargs, is_stream=False)):
            return await send(*args, **kwargs)
        return await call.aaround(lambda: send(*args, **kwargs))

    def _stream(self, send: Any, models: object, args: Any, kwargs: Any) -> Any:
        events = send(*args, **kwargs)
        call = self._begin_stream(kwargs)
        return StreamObserver(call).events(events) if call else events

    async def _astream(self, send: Any, models: object, args: Any, kwargs: Any) -> Any:
        if not (call := self._begin_stream(kwargs)):
            return await send(*args, **kwargs)
        events = await call.aaround(lambda: send(*args, **kwargs), is_whole=lambda events: False)
        return StreamObserver(call).aevents(events)

    def _begin_stream(self, kwargs: Any) -> Call | None:
        if (public := _READING.get()) is None:
            return self._begin(GenerateContent, kwargs, is_stream=True)
        public.call = public.context.run(self._begin, GenerateContent, kwargs, is_stream=True)
        return public.call

    def _begin(self, api: type[Translator], kwargs: Any, is_stream: bool) -> Call | None:
        if call := Call.begin(self._host, api, is_stream):
            config = kwargs.get("config")
            settings = {name: get(config, name) for name in _SETTINGS}
            if isinstance(config, dict):
                settings |= {name: config[alias] for name, alias in _SETTINGS.items() if alias in config}
            given = config if isinstance(config, dict) else getattr(config, "__dict__", {})
            call.ask({**kwargs, **{name: given[name] for name in NAMES & given.keys()}, **settings})
        return call


def _public_stream(send: Any, models: object, args: Any, kwargs: Any) -> Generator[Any]:
    return _read(send(*args, **kwargs), _PublicStream(copy_context()))


async def _apublic_stream(send: Any, models: object, args: Any, kwargs: Any) -> AsyncGenerator[Any]:
    return _aread(await send(*args, **kwargs), _PublicStream(copy_context()))


def _read(events: Generator[Any], public: _PublicStream) -> Generator[Any]:
    try:
        while True:
            with bound(_READING, public):
                event = next(events, None)
            if event is None:
                return
            yield event
    finally:
        if public.call:
            public.call.finish(early=True)
        events.close()


async def _aread(events: AsyncGenerator[Any], public: _PublicStream) -> AsyncGenerator[Any]:
    try:
        while True:
            with bound(_READING, public):
                event = await anext(events, None)
            if event is None:
                return
            yield event
    finally:
        if public.call:
            await public.call.afinish(early=True)
        await events.aclose()
