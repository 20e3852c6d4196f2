"""OpenAI's chat, Responses, completions and embeddings APIs."""

from collections.abc import Mapping
from typing import Any, ClassVar

from verdict.adapters.providers.translator import Failure, Translator, Usage, system_message, user_messages
from verdict.adapters.values import count, get, listed, text
from verdict.domain.trace import Operation

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_UNFINISHED = ("queued", "in_progress")


class Chat(Translator):
    """Of several choices, the first is kept."""

    provider = "openai"
    content_fields: ClassVar[tuple[str, ...]] = ("messages",)
    limit_fields = ("max_completion_tokens", "max_tokens")

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return list(listed(content.get("messages")))

    def read(self, body: Any) -> None:
        self.fail_on(get(body, "error"))
        self._take(body, "message")

    def add(self, event: Any) -> None:
        self._take(event, "delta")

    def _take(self, body: Any, part: str) -> None:
        if self.model is None:
            self._identify(get(body, "model"), get(body, "id"))
        if usage := get(body, "usage"):
            self.usage = _usage(usage, "prompt_tokens", "completion_tokens")
        for choice in listed(get(body, "choices")):
            if not get(choice, "index"):
                self._take_choice(choice, part)
                if reason := get(choice, "finish_reason"):
                    self.finish_reason = text(reason)
                break

    def _take_choice(self, choice: Any, part: str) -> None:
        message = get(choice, part)
        content = get(message, "content")
        if isinstance(content, list):  # some compatible servers send typed parts
            content = "".join(text(get(each, "text")) or "" for each in content)
        self._say(content or get(message, "refusal") or get(get(message, "audio"), "transcript"))
        for position, call in enumerate(listed(get(message, "tool_calls"))):
            function = get(call, "function") or get(call, "custom")
            key = position if part == "message" else self._streamed_key(call)
            self._tool(
                key,
                get(function, "name"),
                get(call, "id"),
                get(function, "arguments") or get(function, "input"),
            )
        if not content:
            if function := get(message, "function_call"):
                self._tool(0, get(function, "name"), piece=get(function, "arguments"))
            self.has_output = self.has_output or bool(get(message, "reasoning_content"))

    def _streamed_key(self, call: Any) -> object:
        """Without an index, a piece with an ID opens a call, and any other goes on with the last."""
        index = count(get(call, "index"))
        return index if index is not None else text(get(call, "id")) or next(reversed(self.tools), 0)


class Completions(Chat):
    operation = Operation.TEXT_COMPLETION
    content_fields = ("prompt",)

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return user_messages(content.get("prompt"))

    def _take_choice(self, choice: Any, part: str) -> None:
        self._say(get(choice, "text"))


class Embeddings(Chat):
    operation = Operation.EMBEDDINGS
    content_fields = ("input",)

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return user_messages(content.get("input"))


class Responses(Translator):
    provider = "openai"
    content_fields = ("instructions", "input")
    limit_fields = ("max_output_tokens",)

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        sent = content.get("input")
        return [*system_message(content.get("instructions")), *(listed(sent) or user_messages(sent))]

    def read(self, body: Any) -> None:
        self._identify(get(body, "model"), get(body, "id"))
        self.fail_on(get(body, "error"))
        status = text(get(body, "status"))
        if status == "failed" and not self.failure:
            self.failure = Failure("ProviderError", "The response failed")
        if status not in _UNFINISHED:
            self.finish_reason = text(get(get(body, "incomplete_details"), "reason")) or status
        if usage := get(body, "usage"):
            self.usage = _usage(usage, "input_tokens", "output_tokens")
        # The closing event repeats all that was streamed, and more if the stream began midway.
        if output := listed(get(body, "output")):
            self.texts, self.tools = [], {}
            for position, item in enumerate(output):
                self._take_item(position, item)

    def add(self, event: Any) -> None:
        match kind := get(event, "type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._say(get(event, "delta"))
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                self._tool(get(event, "output_index"), piece=get(event, "delta"))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.has_output = True
            case "response.output_item.added":
                self._take_item(get(event, "output_index"), get(event, "item"))
            case "error":
                self.fail_on(event)
            case _ if kind == "response.created" or kind in _LAST_EVENTS:
                self.read(get(event, "response"))
                self.saw_last_event = kind in _LAST_EVENTS

    def _take_item(self, position: object, item: Any) -> None:
        kind = text(get(item, "type")) or ""
        if kind == "message":
            for part in listed(get(item, "content")):
                self._say(get(part, "text") or get(part, "refusal"))
        elif kind.endswith(("_call", "_request")):
            name, call_id = (
                get(item, "name") or kind.removesuffix("_call"),
                get(item, "call_id") or get(item, "id"),
            )
            tool = self._tool(position, name, call_id, get(item, "arguments") or get(item, "input"))
            tool.arguments = get(item, "action")


def _usage(usage: Any, sent: str, generated: str) -> Usage:
    cache = get(usage, f"{sent}_details")
    return Usage(
        input_tokens=count(get(usage, sent)),
        output_tokens=count(get(usage, generated)),
        cached_input_tokens=count(get(cache, "cached_tokens")),
        cache_write_input_tokens=count(get(cache, "cache_write_tokens")),
        reasoning_output_tokens=count(get(get(usage, f"{generated}_details"), "reasoning_tokens")),
    )


_POSTED: dict[str, type[Translator]] = {
    "/chat/completions": Chat,
    "/responses": Responses,
    "/completions": Completions,
    "/embeddings": Embeddings,
}


def translator_for(method: str, url: str, is_stream: bool) -> type[Translator] | None:
    if method == "post":
        return _POSTED.get(url)
    # Streaming an existing response shows a model at work, while fetching one does not.
    return Responses if is_stream and url.startswith("/responses/") and "beta=" not in url else None
