"""Captures the OpenAI and Anthropic SDKs, which Stainless generates, at the one method that all requests pass.

It is outside their retries, and also serves clients and methods that were made before `init`.
"""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from verdict.adapters.capture.background import BackgroundResponses
from verdict.adapters.capture.call import Call, Host
from verdict.adapters.capture.streams import (
    EventBody,
    JsonBody,
    StreamObserver,
    after_aclose,
    after_close,
    json_or_none,
    through,
)
from verdict.adapters.providers.hosts import provider_at
from verdict.adapters.providers.openai import fetched_response
from verdict.adapters.providers.translator import Translator
from verdict.adapters.values import with_iterators_read

_FOLLOWING = "follow a provider's reply"


class StainlessHooks:
    """The wrappers for the OpenAI or the Anthropic SDK."""

    def __init__(self, translator_for: Callable[[str, str], type[Translator] | None], host: Host) -> None:
        self._host = host
        self._translator_for = translator_for
        self._background = BackgroundResponses(host)

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        return {"SyncAPIClient.request": self._request, "AsyncAPIClient.request": self._arequest}

    def _request(self, send: Any, client: object, args: Any, kwargs: Any) -> Any:
        if not (call := self._begin(client, args, kwargs)):
            return send(*args, **kwargs)
        return call.around(lambda: send(*args, **kwargs), partial(self._is_whole, call, kwargs, False))

    async def _arequest(self, send: Any, client: object, args: Any, kwargs: Any) -> Any:
        if not (call := self._begin(client, args, kwargs)):
            return await send(*args, **kwargs)
        return await call.aaround(lambda: send(*args, **kwargs), partial(self._is_whole, call, kwargs, True))

    def _begin(self, client: Any, args: Any, kwargs: Any) -> Call | None:
        is_stream = bool(kwargs.get("stream"))
        try:
            options = args[1] if len(args) > 1 else kwargs["options"]
            if not (call := self._call_for(options.method.lower(), options.url, is_stream)):
                return None
            call.provider = provider_at(client.base_url.host) or call.provider
            has_iterators = call.ask(_body(options))
            # The `parse` helpers raise for replies that were given, and billed, all the same.
            if options.post_parser and not is_stream:
                _before_parsing(options, call.read)
        except Exception as error:
            self._host.failed("recognize a provider's request", error)
            return None
        if has_iterators:
            # Unguarded, because an error in the caller's generator is the caller's to see.
            fields = (*call.reply.content_fields, "tools")
            given = options.json_data.items()
            options.json_data = {
                name: with_iterators_read(each) if name in fields else each for name, each in given
            }
            call.ask(_body(options))
        return call

    def _call_for(self, method: str, url: str, is_stream: bool) -> Call | None:
        if not (translator := self._translator_for(method, url)):
            response_id = fetched_response(method, url)
            return self._background.fetch(response_id, is_stream) if response_id else None
        if call := Call.begin(self._host, translator, is_stream):
            self._background.follow(call)
        return call

    def _is_whole(self, call: Call, kwargs: Any, is_async: bool, result: Any) -> bool:
        """Reads a reply that has arrived whole, or else arranges to follow it as the caller reads."""
        try:
            response = vars(result).get("http_response") if hasattr(result, "__dict__") else None
            is_stream = bool(kwargs.get("stream"))
            if response is None and is_stream:
                _follow(call, result, is_async)
            elif response is None:
                return call.read(result)
            elif not is_stream and hasattr(response, "_content"):
                return call.read(json_or_none(response.content))
            else:
                _follow_raw(call, result, is_stream, is_async)
        except Exception as error:
            self._host.failed(_FOLLOWING, error, dropped=1)
        return False


def _body(options: Any) -> Mapping[str, Any]:
    parts = (options.json_data, options.extra_json)
    return {name: value for part in parts if isinstance(part, Mapping) for name, value in part.items()}


def _before_parsing(options: Any, look: Callable[[Any], object]) -> None:
    parse = options.post_parser

    def looking(reply: Any) -> Any:
        look(reply)
        return parse(reply) if parse else reply

    options.post_parser = looking


def _follow(call: Call, stream: Any, is_async: bool) -> None:
    """Observes a stream. Every way of reading it uses its `_iterator`, and every way of leaving closes its response."""
    observer = StreamObserver(call)
    _observe_events(observer, stream, is_async)
    _observe_close(observer, stream.response, is_async)
    # A generator that is dropped before its first read runs none of its own code.
    weakref.finalize(stream._iterator, call.abandon).atexit = False


def _observe_events(observer: StreamObserver, stream: Any, is_async: bool) -> None:
    stream._iterator = (observer.aevents if is_async else observer.events)(stream._iterator)
    # The SDK keeps `[DONE]` to itself, and some servers end a reply with nothing else.
    if decode := getattr(getattr(stream, "_decoder", None), "decode", None):

        def noting_the_end(line: str) -> Any:
            if line.startswith(("data: [DONE]", "data:[DONE]")):
                observer.saw_last_event()
            return decode(line)

        stream._decoder.decode = noting_the_end


def _observe_close(observer: StreamObserver, response: Any, is_async: bool) -> None:
    if is_async:
        after_aclose(response, observer.aclosing)
    else:
        after_close(response, observer.closing)


def _follow_raw(call: Call, result: Any, is_stream: bool, is_async: bool) -> None:
    """Observes a raw response, whose bytes, text and lines come from `iter_bytes`. A stream may be parsed instead."""
    response, observer = result.http_response, StreamObserver(call)
    body = EventBody(call) if is_stream else JsonBody(call)
    observer.take = body.add
    name, follow = ("aiter_bytes", observer.aevents) if is_async else ("iter_bytes", observer.events)
    leave_bytes = through(response, name, follow)
    _observe_close(observer, response, is_async)
    if not is_async and hasattr(result, "close"):
        # A `break` ends the call in a finalizer, which cannot wait for the commit. The end of the `with` can.
        after_close(result, call.host.settle)

    def ending(early: bool) -> None:
        leave_bytes()
        body.end(early)

    def parsed(stream: Any) -> None:
        try:
            leave_bytes()
            _observe_events(observer, stream, is_async)
            observer.take = call.add
        except Exception as error:
            call.host.failed(_FOLLOWING, error)

    call.before_end = ending
    if is_stream:
        _before_parsing(result._options, parsed)
