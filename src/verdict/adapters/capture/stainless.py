"""Where the OpenAI and Anthropic SDKs are wrapped: the one method that all of their requests pass.

It is outside their retries, and also serves clients and methods that were made before `init`.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from verdict.adapters.capture.call import Call, Host
from verdict.adapters.capture.streams import Watch, after_aclose, after_close
from verdict.adapters.capture.translator import Translator
from verdict.adapters.capture.values import with_iterators_read

Route = Callable[[str, str, bool], type[Translator] | None]


class StainlessHooks:
    def __init__(self, host: Host, route: Route) -> None:
        self._host = host
        self._route = route

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        return {"SyncAPIClient.request": self._request, "AsyncAPIClient.request": self._arequest}

    def _request(self, send: Any, client: object, args: Any, kwargs: Any) -> Any:
        if not (call := self._begin(args, kwargs)):
            return send(*args, **kwargs)
        return call.around(lambda: send(*args, **kwargs), partial(self._is_whole, call, kwargs, False))

    async def _arequest(self, send: Any, client: object, args: Any, kwargs: Any) -> Any:
        if not (call := self._begin(args, kwargs)):
            return await send(*args, **kwargs)
        return await call.aaround(lambda: send(*args, **kwargs), partial(self._is_whole, call, kwargs, True))

    def _begin(self, args: Any, kwargs: Any) -> Call | None:
        is_stream = bool(kwargs.get("stream"))
        try:
            options = args[1] if len(args) > 1 else kwargs["options"]
            translator = self._route(options.method.lower(), options.url, is_stream)
            if not (translator and (call := Call.begin(self._host, translator, is_stream))):
                return None
            has_iterators = call.ask(_body(options))
            # The `parse` helpers raise for replies that were given, and billed, all the same.
            if options.post_parser and not is_stream:
                _before_parsing(options, call.read)
        except Exception as error:
            self._host.failed("recognize a provider's request", error)
            return None
        if has_iterators:
            # Unguarded, because an error in the caller's generator is the caller's to see.
            fields = translator.content_fields
            read = {
                name: with_iterators_read(given)
                for name, given in options.json_data.items()
                if name in fields
            }
            options.json_data = {**options.json_data, **read}
            call.ask(_body(options))
        return call

    def _is_whole(self, call: Call, kwargs: Any, is_async: bool, result: Any) -> bool:
        """Reads a reply that has arrived whole, or else arranges to follow it as the caller reads."""
        try:
            response = vars(result).get("http_response") if hasattr(result, "__dict__") else None
            if response is None and kwargs.get("stream"):
                _follow(call, result, is_async)
            elif response is None:
                return call.read(result)
            elif kwargs.get("stream"):
                _before_parsing(result._options, partial(self._is_whole, call, kwargs, is_async))
            elif _read_body(call, response):
                return True
            else:
                _follow_body(call, response, is_async)
        except Exception as error:
            self._host.failed("follow a provider's reply", error, dropped=1)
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
    """Every way of reading a stream draws on its `_iterator`, and every way of leaving closes its response."""
    watch = Watch(call)
    if is_async:
        stream._iterator = watch.aevents(stream._iterator)
        after_aclose(stream.response, watch.aclosing)
    else:
        stream._iterator = watch.events(stream._iterator)
        after_close(stream.response, watch.closing)


def _read_body(call: Call, response: Any) -> bool:
    """False if the body is still unread, and so the caller's."""
    if not hasattr(response, "_content"):
        return False
    body = None
    with suppress(ValueError):
        body = response.json()
    return call.read(body)


def _follow_body(call: Call, response: Any, is_async: bool) -> None:
    """Keeps the call if the caller reads its body whole. Reading closes the response, and so does leaving."""

    def closed(again: bool = True) -> None:
        if _read_body(call, response):
            call.finish()
        elif again:
            after_close(response, lambda: closed(again=False))

    async def aclosed(again: bool = True) -> None:
        if _read_body(call, response):
            await call.afinish()
        elif again:
            after_aclose(response, lambda: aclosed(again=False))

    if is_async:
        after_aclose(response, aclosed)
    else:
        after_close(response, closed)
