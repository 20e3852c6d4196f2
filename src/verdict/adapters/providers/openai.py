"""OpenAI's chat, Responses, completions and embeddings APIs."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar

from msgspec.structs import replace

from verdict.adapters.providers.translator import Failure, Translator, system_message, user_messages
from verdict.adapters.providers.usage import TokenUsage, inclusive_usage, service_tier
from verdict.adapters.values import Fields, count, get, listed, mapping, moment, parsed, text
from verdict.domain.traces.model import Operation

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_UNFINISHED = ("queued", "in_progress")
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "thinking")
_EXISTING_RESPONSE = re.compile(r"/responses/([^/?]+)(/cancel)?(\?(?!.*beta=).*)?")


class Chat(Translator):
    """Reads a Chat Completions request and its reply. Of several choices, the first is kept."""

    provider = "openai"
    content_fields: ClassVar[tuple[str, ...]] = ("messages",)
    limit_fields = ("max_completion_tokens", "max_tokens")

    def __init__(self) -> None:
        super().__init__()
        # For each index of a stream, the keys of the tool calls that were sent under it, latest last.
        self._streamed: dict[int, list[int]] = {}
        self._index = 0

    def read(self, body: Any) -> None:
        body = mapping(body)
        self.fail_on(body.get("error"))
        self._take(body, is_whole=True)

    def add(self, event: Any) -> None:
        self._take(mapping(event), is_whole=False)

    def _take(self, body: Fields, is_whole: bool) -> None:
        if self.model is None:
            self._identify(body.get("model"), body.get("id"))
        usage = body.get("usage")
        for each in listed(body.get("choices")):
            choice = mapping(each)
            if not ((index := choice.get("index")) and count(index)):
                self._take_choice(choice, is_whole)
                if reason := choice.get("finish_reason"):
                    self.finish_reason = text(reason)
                if "error" in choice:
                    self.fail_on(choice["error"])
                usage = usage or choice.get("usage")
                break
        if usage := usage or ("x_groq" in body and get(body["x_groq"], "usage")):
            self.usage = _usage(usage, body)

    def _take_choice(self, choice: Fields, is_whole: bool) -> None:
        message = mapping((is_whole and choice.get("message")) or choice.get("delta"))
        content = message.get("content") if message else choice.get("text")
        if isinstance(content, list):  # some compatible servers send typed parts
            for part in content:
                self._take_part(part)
        else:
            self._say(content)
        if refusal := message.get("refusal"):
            self._refuse(refusal)
        if calls := message.get("tool_calls"):
            self._take_tool_calls(listed(calls), is_whole)
        if not content:
            self._say(get(message.get("audio"), "transcript"))
            if (function := message.get("function_call")) and not calls:
                self._tool(0, get(function, "name"), piece=get(function, "arguments"))
            self.has_media = self.has_media or bool(message.get("images"))
            self.has_output = self.has_output or any(map(message.get, _REASONING))

    def _take_tool_calls(self, calls: list[Any], is_whole: bool) -> None:
        for position, call in enumerate(calls):
            function = get(call, "function") or get(call, "custom") or call
            name, arguments = get(function, "name"), get(function, "arguments") or get(function, "input")
            key = position if is_whole else self._streamed_key(call, name, arguments)
            tool = self._tool(key, name, get(call, "id"), arguments)
            tool.arguments = arguments if isinstance(arguments, dict) else tool.arguments

    def _take_part(self, part: Any) -> None:
        match get(part, "type"):
            case "text" | "output_text" | None:
                self._say(text(part) or get(part, "text"))
            case "refusal":
                self._refuse(get(part, "refusal"))
            case _:
                self.has_output = True

    def _streamed_key(self, call: Any, name: Any, arguments: Any) -> int:
        """Which tool call a piece belongs to. Some servers give all one index, or none, so a new ID opens a call."""
        index, call_id = count(get(call, "index")), get(call, "id")
        self._index = self._index if index is None else index
        keys = self._streamed.setdefault(self._index, [])
        for key in keys if call_id else ():
            if self.tools[key].call_id == call_id:
                return key
        if keys:
            latest = self.tools[keys[-1]]
            has_new_id = call_id and latest.call_id and (name or not arguments)
            follows_whole_call = name and latest.name and isinstance(parsed("".join(latest.pieces)), dict)
            if not (has_new_id or (follows_whole_call and arguments)):
                return keys[-1]
        keys.append(len(self.tools))
        return keys[-1]


class Completions(Chat):
    """Reads a request and reply of the older text completions API."""

    operation = Operation.TEXT_COMPLETION
    content_fields = ("prompt",)

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return user_messages(content.get("prompt"))


class Embeddings(Chat):
    """Reads an embeddings request and its reply."""

    operation = Operation.EMBEDDINGS
    content_fields = ("input",)

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return user_messages(content.get("input"))


class Responses(Translator):
    """Reads a Responses request and its reply."""

    provider = "openai"
    content_fields = ("instructions", "input")
    limit_fields = ("max_output_tokens",)
    # The provider goes on working after the request has returned.
    in_background = False
    created_at: datetime | None = None
    completed_at: datetime | None = None

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        sent = content.get("input")
        return [*system_message(content.get("instructions")), *(listed(sent) or user_messages(sent))]

    def read(self, body: Any) -> None:
        self.in_background = get(body, "status") in _UNFINISHED
        self._take(body)

    def _take(self, body: Any) -> None:
        self._identify(get(body, "model"), get(body, "id"))
        self.fail_on(get(body, "error"))
        status = text(get(body, "status"))
        if status == "failed" and not self.failure:
            self.failure = Failure("ProviderError", "The response failed")
        elif status == "cancelled":
            self.failure = Failure("CancelledError")
        if status not in _UNFINISHED:
            self.finish_reason = text(get(get(body, "incomplete_details"), "reason")) or status
        self.in_background = self.in_background or get(body, "background") is True
        self.created_at = moment(get(body, "created_at"))
        self.completed_at = moment(get(body, "completed_at"))
        # The closing event repeats all that was streamed, and more if the stream began midway.
        if output := listed(get(body, "output")):
            self.texts, self.tools = [], {}
            for position, item in enumerate(output):
                self._take_item(position, item)
        if usage := get(body, "usage"):
            counted = _usage(usage, body)
            fees = Counter(filter(None, map(_fee, output)))
            self.usage = replace(counted, units={**(counted.units or {}), **fees} or None)

    def add(self, event: Any) -> None:
        match kind := get(event, "type"):
            case "response.output_text.delta":
                self._say(get(event, "delta"))
            case "response.refusal.delta":
                self._refuse(get(event, "delta"))
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                self._tool(get(event, "output_index"), piece=get(event, "delta"))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.has_output = True
            case "response.output_item.added":
                self._take_item(get(event, "output_index"), get(event, "item"))
            case "error":
                self.fail_on(event)
            case _ if kind == "response.created" or kind in _LAST_EVENTS:
                self._take(get(event, "response"))
                self.saw_last_event = kind in _LAST_EVENTS

    def _take_item(self, position: object, item: Any) -> None:
        kind = text(get(item, "type")) or ""
        if kind == "message":
            for part in listed(get(item, "content")):
                self._say(get(part, "text"))
                self._refuse(get(part, "refusal"))
        elif kind.endswith(("_call", "_request")):
            name = get(item, "name") or kind.removesuffix("_call")
            call_id = get(item, "call_id") or get(item, "id")
            tool = self._tool(position, name, call_id, get(item, "arguments") or get(item, "input"))
            tool.arguments = get(item, "action")


_POSTED: dict[str, type[Translator]] = {
    "/chat/completions": Chat,
    "/responses": Responses,
    "/completions": Completions,
    "/embeddings": Embeddings,
}


def translator_for(method: str, url: str) -> type[Translator] | None:
    return _POSTED.get(url) if method == "post" else None


def fetched_response(method: str, url: str) -> str | None:
    """The ID of the response whose state a request gets back."""
    found = _EXISTING_RESPONSE.fullmatch(url)
    return found[1] if found and method == ("post" if found[2] else "get") else None


def _usage(usage: Any, body: Any) -> TokenUsage:
    counted = inclusive_usage(usage)
    tier = service_tier(get(body, "service_tier"))
    return replace(counted, tier=tier) if tier else counted


def _fee(item: Any) -> str | None:
    """The unit under which a hosted tool's call is billed. Opening a page that was found is free."""
    kind = get(item, "type")
    if kind == "web_search_call" and get(get(item, "action"), "type") in (None, "search"):
        return "web_searches"
    return "storage_searches" if kind == "file_search_call" else None
