"""Google's content generation and embedding APIs."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, ClassVar

from verdict.adapters.providers.translator import Translator, Usage
from verdict.adapters.values import count, get, listed, text, total
from verdict.domain.trace import Operation


class GenerateContent(Translator):
    """Of several candidates, the first is kept."""

    provider = "google"
    content_fields: ClassVar[tuple[str, ...]] = ("system_instruction", "contents")
    limit_fields = ("max_output_tokens",)

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        system = [{**each, "role": "system"} for each in _contents(content.get("system_instruction"))]
        return [*system, *_contents(content.get("contents"))]

    def read(self, body: Any) -> None:
        self._identify(get(body, "model_version"), get(body, "response_id"))
        if usage := get(body, "usage_metadata"):
            self._count(usage)
        self.finish_reason = text(get(get(body, "prompt_feedback"), "block_reason")) or self.finish_reason
        for candidate in listed(get(body, "candidates")):
            if not get(candidate, "index"):
                self.finish_reason = text(get(candidate, "finish_reason")) or self.finish_reason
                for part in listed(get(get(candidate, "content"), "parts")):
                    self._take_part(part)
                break

    def _take_part(self, part: Any) -> None:
        self.has_output = True
        if call := get(part, "function_call"):
            self._tool(len(self.tools), get(call, "name"), get(call, "id")).arguments = get(call, "args")
        elif get(part, "text") is None:
            self.has_media = True
        elif not get(part, "thought"):
            self._say(get(part, "text"))

    def _count(self, usage: Any) -> None:
        thoughts = get(usage, "thoughts_token_count")
        counted = Usage(
            input_tokens=total(get(usage, "prompt_token_count"), get(usage, "tool_use_prompt_token_count")),
            output_tokens=total(get(usage, "candidates_token_count"), thoughts),
            cached_input_tokens=count(get(usage, "cached_content_token_count")),
            reasoning_output_tokens=count(thoughts),
        )
        self.usage = self.usage if counted == Usage() else counted


class EmbedContent(GenerateContent):
    operation = Operation.EMBEDDINGS
    content_fields = ("contents", "content")

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return _contents(content.get("contents") or content.get("content"))

    def read(self, body: Any) -> None:
        counts = [get(get(each, "statistics"), "token_count") for each in listed(get(body, "embeddings"))]
        self.usage = Usage(input_tokens=total(*(round(each) for each in counts if each is not None)))


def _contents(given: Any) -> list[Any]:
    """The SDK takes a text, a part or a message, or a list that mixes them. Loose parts make one message."""
    messages: list[Any] = []
    for are_messages, run in groupby(_listed(given), lambda each: isinstance(each, dict) and "parts" in each):
        if are_messages:
            messages += [{**each, "role": each.get("role") or "user"} for each in run]
        else:
            parts = [
                {"text": part} if isinstance(part, str) else part for each in run for part in _listed(each)
            ]
            messages.append({"role": "user", "parts": parts})
    return messages


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
