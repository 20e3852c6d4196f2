"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import Any

from verdict.adapters.providers.translator import Translator, Usage, system_message
from verdict.adapters.values import count, get, listed, text, total

_READ, _WRITTEN = "cache_read_input_tokens", "cache_creation_input_tokens"
_INPUT_COUNTS = ("input_tokens", _READ, _WRITTEN)
_COUNTS = (*_INPUT_COUNTS, "output_tokens")


class Messages(Translator):
    provider = "anthropic"
    content_fields = ("system", "messages")

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return [*system_message(content.get("system")), *listed(content.get("messages"))]

    def read(self, body: Any) -> None:
        self.fail_on(get(body, "error"))
        self._identify(get(body, "model"), get(body, "id"))
        self.finish_reason = text(get(body, "stop_reason"))
        self._count(get(body, "usage"), _COUNTS)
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
                self._count(get(message, "usage"), _INPUT_COUNTS)
            case "message_delta":
                self.finish_reason = text(get(get(event, "delta"), "stop_reason")) or self.finish_reason
                self._count(get(event, "usage"), _COUNTS)
            case "message_stop":
                self.saw_last_event = True

    def _take_block(self, position: object, block: Any) -> None:
        kind = text(get(block, "type")) or ""
        if kind == "text":
            self._say(get(block, "text"))
        elif kind.endswith("tool_use"):
            self._tool(position, get(block, "name"), get(block, "id")).arguments = get(block, "input")

    def _take_delta(self, position: object, delta: Any) -> None:
        self.has_output = True
        match get(delta, "type"):
            case "text_delta":
                self._say(get(delta, "text"))
            case "input_json_delta":
                self._tool(position, piece=get(delta, "partial_json"))

    def _count(self, usage: Any, names: tuple[str, ...]) -> None:
        """A stream's counts are cumulative, and null where nothing is new."""
        self._counts |= {name: known for name in names if (known := count(get(usage, name))) is not None}
        # Compaction is billed, but reported only here.
        compactions = [each for each in listed(get(usage, "iterations")) if get(each, "type") == "compaction"]
        counts = {
            name: total(self._counts.get(name), *(get(each, name) for each in compactions))
            for name in _COUNTS
        }
        thinking = count(get(get(usage, "output_tokens_details"), "thinking_tokens"))
        self.usage = Usage(
            input_tokens=total(*map(counts.get, _INPUT_COUNTS)),
            output_tokens=counts["output_tokens"],
            cached_input_tokens=counts[_READ],
            cache_write_input_tokens=counts[_WRITTEN],
            reasoning_output_tokens=thinking if "output_tokens" in names else None,
        )


def translator_for(method: str, url: str, is_stream: bool) -> type[Translator] | None:
    return Messages if method == "post" and url.partition("?")[0] == "/v1/messages" else None
