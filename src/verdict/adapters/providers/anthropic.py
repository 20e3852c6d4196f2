"""Anthropic's Messages API."""

from typing import Any

from verdict.adapters.providers.translator import Translator
from verdict.adapters.providers.usage import provider_usage
from verdict.adapters.values import get, listed, mapping, text, total

_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


class Messages(Translator):
    """Reads a Messages request and its reply."""

    provider = "anthropic"

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, Any] = {}

    def read(self, body: Any) -> None:
        self.fail_on(get(body, "error"))
        self._identify(get(body, "model"), get(body, "id"))
        self.finish_reason = text(get(body, "stop_reason"))
        self._count(get(body, "usage"))
        for position, block in enumerate(listed(get(body, "content"))):
            self._take_block(position, block)

    def add(self, event: Any) -> None:
        match get(event, "type"):
            case "content_block_delta":
                self._take_delta(get(event, "index"), get(event, "delta"))
            case "content_block_start":
                self._take_block(get(event, "index"), get(event, "content_block"))
            case "message_start":
                message = get(event, "message")
                self._identify(get(message, "model"), get(message, "id"))
                # Its output count is a placeholder, which a stream that ends early would never correct.
                self._count(
                    mapping(get(message, "usage")) | {"output_tokens": None, "output_tokens_details": None}
                )
            case "message_delta":
                self.finish_reason = text(get(get(event, "delta"), "stop_reason")) or self.finish_reason
                self._count(get(event, "usage"))
            case "message_stop":
                self.saw_last_event = True

    def _take_block(self, position: object, block: Any) -> None:
        kind = text(get(block, "type")) or ""
        if kind == "text":
            self._say(get(block, "text"))
        elif kind.endswith("tool_use"):
            self._tool(position, get(block, "name"), get(block, "id")).arguments = get(block, "input")
        elif kind.endswith("thinking"):
            self.has_output = True

    def _take_delta(self, position: object, delta: Any) -> None:
        self.has_output = True
        match get(delta, "type"):
            case "text_delta":
                self._say(get(delta, "text"))
            case "input_json_delta":
                self._tool(position, piece=get(delta, "partial_json"))

    def _count(self, usage: Any) -> None:
        """Takes the usage. A stream's counts are cumulative, and null where nothing is new."""
        self._counts |= {name: each for name, each in mapping(usage).items() if each is not None}
        # Compaction is billed, but reported only here.
        compactions = [
            each for each in listed(self._counts.get("iterations")) if get(each, "type") == "compaction"
        ]
        sums = {
            name: total(self._counts.get(name), *(get(each, name) for each in compactions))
            for name in _COUNTS
        }
        self.usage = provider_usage(self._counts | sums)


def translator_for(method: str, url: str) -> type[Translator] | None:
    return Messages if method == "post" and url.partition("?")[0] == "/v1/messages" else None
