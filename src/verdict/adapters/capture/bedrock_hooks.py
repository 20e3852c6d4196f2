"""Captures Bedrock by wrapping the one boto3 method that every request passes, outside its retries."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from verdict.adapters.capture.call import Call, Host
from verdict.adapters.capture.streams import StreamObserver, after_close
from verdict.adapters.providers.bedrock import Converse
from verdict.adapters.values import get, mapping


class BedrockHooks:
    """The wrappers for boto3's clients."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def wrappers(self) -> dict[str, Callable[..., Any]]:
        return {"BaseClient._make_api_call": self._request}

    def _request(self, send: Any, client: object, args: Any, kwargs: Any) -> Any:
        match args:
            case ("Converse" | "ConverseStream" as operation, dict(request)):
                is_stream = operation == "ConverseStream"
                if call := Call.begin(self._host, Converse, is_stream):
                    settings = mapping(request.get("inferenceConfig"))
                    call.ask({**request, **settings, "model": request.get("modelId")})
                    is_whole = partial(_follow, call) if is_stream else None
                    return call.around(lambda: send(*args, **kwargs), is_whole)
        return send(*args, **kwargs)


def _follow(call: Call, response: Any) -> bool:
    """Observes a stream. Its `_event_generator` yields frames, and `_parse_event` makes each an event or raises."""
    try:
        call.reply.response_id = get(response.get("ResponseMetadata"), "RequestId")
        stream, observer = response["stream"], StreamObserver(call)
        parse = stream._parse_event

        def parsing(frame: object) -> Any:
            try:
                event = parse(frame)
            except Exception as error:
                call.finish(error)
                raise
            call.add(event)
            if call.reply.saw_last_event:
                call.finish()
            return event

        observer.take = lambda frame: None
        stream._event_generator = observer.events(stream._event_generator)
        stream._parse_event = parsing
        after_close(stream, observer.closing)
        weakref.finalize(stream, call.abandon).atexit = False
    except Exception as error:
        call.host.failed("follow a reply of Bedrock", error, dropped=1)
    return False
