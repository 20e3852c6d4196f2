"""Google's content generation and embedding APIs."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any, ClassVar

from msgspec.structs import replace

from verdict.adapters.providers.translator import Translator
from verdict.adapters.providers.usage import TokenUsage, inclusive_usage
from verdict.adapters.values import get, listed, text, total
from verdict.domain.traces.model import Operation


class GenerateContent(Translator):
    """Reads a content generation request and its reply. Of several candidates, the first is kept."""

    provider = "google"
    content_fields: ClassVar[tuple[str, ...]] = ("system_instruction", "contents")
    limit_fields = ("max_output_tokens",)
    _searches = 0

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        system = [{**each, "role": "system"} for each in _contents(content.get("system_instruction"))]
        return [*system, *_contents(content.get("contents"))]

    def read(self, body: Any) -> None:
        self._identify(_field(body, "model_version"), _field(body, "response_id"))
        if blocked := text(_field(_field(body, "prompt_feedback"), "block_reason")):
            self.finish_reason, self.refused = blocked, True
        for candidate in listed(get(body, "candidates")):
            if not get(candidate, "index"):
                self._take_candidate(candidate)
                break
        counts = _field(body, "usage_metadata")
        usage = inclusive_usage(counts)
        if self.finish_reason and usage.input and usage.input == _field(counts, "total_token_count"):
            usage = replace(usage, output=usage.output or 0)  # the API leaves out a count of zero
        if usage.input is not None or usage.output is not None:
            self.usage = usage
        if self._searches:
            # Before Gemini 3, a grounded prompt is billed once however often it searches.
            searches = 1 if re.search(r"gemini-[12]\b", self.model or "") else self._searches
            self.usage = replace(self.usage, units={**(self.usage.units or {}), "web_searches": searches})

    def _take_candidate(self, candidate: Any) -> None:
        self.finish_reason = text(_field(candidate, "finish_reason")) or self.finish_reason
        queries = _field(_field(candidate, "grounding_metadata"), "web_search_queries")
        self._searches = len(listed(queries)) or self._searches
        for part in listed(get(get(candidate, "content"), "parts")):
            self.has_output = True
            if call := _field(part, "function_call"):
                self._tool(len(self.tools), get(call, "name"), get(call, "id")).arguments = get(call, "args")
            elif get(part, "text") is None:
                self.has_media = True
            elif not get(part, "thought"):
                self._say(get(part, "text"))


class EmbedContent(GenerateContent):
    """Reads an embedding request and its reply."""

    operation = Operation.EMBEDDINGS
    content_fields = ("contents", "content")

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return _contents(content.get("contents") or content.get("content"))

    def read(self, body: Any) -> None:
        counts = [get(get(each, "statistics"), "token_count") for each in listed(get(body, "embeddings"))]
        self.usage = TokenUsage(input=total(*counts))


def _field(holder: Any, name: str) -> Any:
    """Reads a field in the SDK's spelling, `finish_reason`, or the API's, `finishReason`."""
    if isinstance(holder, dict) and name not in holder:
        return holder.get(re.sub(r"_(.)", lambda found: found[1].upper(), name))
    return get(holder, name)


def _contents(given: Any) -> list[Any]:
    """The messages of a text, a part, a message or a list that mixes them. Loose parts make one message."""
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
