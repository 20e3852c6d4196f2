"""Amazon Bedrock's Converse API."""

from typing import Any

from msgspec.structs import replace

from verdict.adapters.providers.translator import Translator
from verdict.adapters.providers.usage import inclusive_usage, service_tier
from verdict.adapters.values import Fields, count, get, mapping, objects, text, total


class Converse(Translator):
    """Reads a Converse request and its reply."""

    provider = "aws"
    limit_fields = ("maxTokens",)

    def read(self, body: Any) -> None:
        self._identify(None, get(body.get("ResponseMetadata"), "RequestId"))
        self.finish_reason = text(body.get("stopReason"))
        self._count(body)
        for position, block in enumerate(objects(get(get(body.get("output"), "message"), "content"))):
            self._say(block.get("text"))
            for cited in objects(get(block.get("citationsContent"), "content")):
                self._say(cited.get("text"))
            if call := mapping(block.get("toolUse")):
                self._tool(position, call.get("name"), call.get("toolUseId")).arguments = call.get("input")

    def add(self, event: Any) -> None:
        match event:
            case {"contentBlockDelta": {"delta": delta} as block}:
                self.has_output = True
                self._say(delta.get("text"))
                if call := delta.get("toolUse"):
                    self._tool(block.get("contentBlockIndex"), piece=call.get("input"))
            case {"contentBlockStart": {"start": {"toolUse": call}} as block}:
                tool = self._tool(block.get("contentBlockIndex"), call.get("name"), call.get("toolUseId"))
                tool.arguments = {}  # a tool without parameters is sent no pieces
            case {"messageStop": stop}:
                self.finish_reason = text(stop.get("stopReason"))
            case {"metadata": metadata}:
                self._count(metadata)
                self.saw_last_event = True

    def _count(self, body: Fields) -> None:
        counts = mapping(body.get("usage"))
        usage = inclusive_usage(counts or body)
        # `inputTokens` leaves the cache out, whether or not the total shows it.
        if usage.input == count(counts.get("inputTokens")):
            usage = usage.with_cache_added()
        writes = objects(counts.get("cacheDetails"))
        hour_long = total(*(each.get("inputTokens") for each in writes if each.get("ttl") == "1h"))
        self.usage = replace(
            usage,
            tier=service_tier(get(body.get("serviceTier"), "type")) or usage.tier,
            units={"cache_write_1h_tokens": hour_long} if hour_long else usage.units,
        )
