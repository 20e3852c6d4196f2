"""A reply that the application reads as bytes, text or lines, so that its SDK never parses it."""

import json
from contextlib import suppress

from verdict.adapters.capture.call import Call


def json_or_none(data: bytes) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(data)
    return None


class JsonBody:
    """One JSON object, which means nothing until all of it has been read."""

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
    """Server-sent events. Only their data counts, since each provider repeats an event's type there."""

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
