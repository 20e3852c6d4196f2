"""The base of the translators, which each read one API's requests and replies into a common form."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

from msgspec import Struct

from verdict.adapters.providers.usage import UNKNOWN, TokenUsage
from verdict.adapters.values import count, decoded, get, identifier, listed, parsed, snapshot, text
from verdict.domain.traces.checks import declares_refusal
from verdict.domain.traces.model import REFUSAL_TAG, Operation, ToolCall
from verdict.domain.values import without_reasoning

# Finish reasons that mean that the provider could not produce an answer.
_FAILED = re.compile(
    r"(?:.*[. ])?(error|network_error|insufficient_system_resource|malformed_\w+|unexpected_tool_call"
    r"|too_many_tool_calls|missing_thought_signature|schema_enforcement_failed)",
    re.IGNORECASE,
)


class Failure(Struct, frozen=True):
    """An error that the provider reported without its SDK raising one. `status` is an HTTP code that it quotes."""

    category: str
    message: str | None = None
    status: int | None = None

    def __str__(self) -> str:
        return f"{self.category}: {self.message}" if self.message else self.category


@lru_cache(maxsize=64)
def failure_of(finish_reason: str | None) -> Failure | None:
    if not (failed := _FAILED.fullmatch(finish_reason or "")):
        return None
    return Failure("ProviderError" if failed[1].lower() == "error" else failed[1])


class Reply(Struct, frozen=True):
    """What a model answered. `text` is only what a person would see, and None if there was none to record."""

    text: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None
    model: str | None = None
    response_id: str | None = None
    usage: TokenUsage = UNKNOWN
    refused: bool = False
    failure: Failure | None = None

    @property
    def is_recorded(self) -> bool:
        return self.text is not None or bool(self.tool_calls)

    @property
    def error(self) -> str | None:
        return str(self.failure) if self.failure else None

    @property
    def tags(self) -> dict[str, str]:
        return self.usage.tags | ({REFUSAL_TAG: "true"} if self.refused else {})


class PartialTool(Struct):
    """A tool call that is still arriving. Its arguments come as a structure, or as pieces of JSON text."""

    name: str | None = None
    call_id: object = None
    arguments: Any = None
    pieces: list[str] = []

    def finished(self, with_arguments: bool) -> ToolCall:
        arguments = None
        if with_arguments:
            arguments = decoded(parsed("".join(self.pieces))) if self.pieces else snapshot(self.arguments)
        return ToolCall(self.name or "", arguments, identifier(self.call_id))


class Translator(ABC):
    """Reads one call's request and reply. It keeps only text and numbers, never an object of the caller's."""

    provider: ClassVar[str]
    operation: ClassVar[Operation] = Operation.CHAT
    # The request's fields that hold its messages, and those that may limit its output.
    content_fields: ClassVar[tuple[str, ...]] = ("system", "messages")
    limit_fields: ClassVar[tuple[str, ...]] = ("max_tokens",)

    def __init__(self) -> None:
        self.model: str | None = None
        self.response_id: object = None
        self.finish_reason: str | None = None
        self.failure: Failure | None = None
        self.refused = False
        self.usage = UNKNOWN
        self.texts: list[str] = []
        self.tools: dict[object, PartialTool] = {}
        # Reasoning counts as output, and `has_media` means an answer that is not text.
        self.has_output = False
        self.has_media = False
        self.saw_last_event = False

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        """The conversation, system prompt first, from a plain copy of the content fields."""
        return [*system_message(content.get("system")), *listed(content.get("messages"))]

    @abstractmethod
    def read(self, body: Any) -> None:
        """Takes a whole reply."""

    def add(self, event: Any) -> None:
        """Takes one event of a stream."""
        self.read(event)

    def reply(self, with_content: bool = True) -> Reply:
        """The reply so far. Its text is blank only if the model finished having said and asked nothing."""
        failure = self.failure or failure_of(self.finish_reason)
        if failure and not with_content:
            failure = Failure(failure.category)
        is_blank = self.finish_reason and not (self.tools or self.has_media or failure)
        return Reply(
            (without_reasoning("".join(self.texts)) or ("" if is_blank else None)) if with_content else None,
            tuple(tool.finished(with_content) for tool in self.tools.values()),
            self.finish_reason,
            self.model,
            identifier(self.response_id),
            self.usage,
            self.refused or declares_refusal(self.finish_reason),
            failure,
        )

    def _refuse(self, piece: object) -> None:
        self.refused = self.refused or bool(piece)
        self._say(piece)

    def _say(self, piece: object) -> None:
        if piece and isinstance(piece, str):
            self.texts.append(piece)
            self.has_output = True

    def _tool(
        self, key: object, name: object = None, call_id: object = None, piece: object = None
    ) -> PartialTool:
        self.has_output = True
        tool = self.tools.setdefault(key, PartialTool())
        tool.name = tool.name or text(name)
        tool.call_id = tool.call_id or call_id
        if piece and isinstance(piece, str):
            tool.pieces.append(piece)
        return tool

    def _identify(self, model: object, response_id: object) -> None:
        self.model = text(model) or self.model
        self.response_id = response_id or self.response_id

    def fail_on(self, error: Any) -> None:
        if error:
            code = get(error, "code")
            status = count(code) or count(get(error, "status"))
            category = (not count(code) and text(code)) or text(get(error, "type")) or "ProviderError"
            self.failure = Failure(category, text(error) or text(get(error, "message")), status)


def system_message(prompt: object) -> list[Any]:
    return [{"role": "system", "content": prompt}] if prompt else []


def user_messages(prompts: object) -> list[Any]:
    """The user messages for one text or several. Inputs that are token numbers are left out."""
    each = prompts if isinstance(prompts, list | tuple) else [prompts]
    return [{"role": "user", "content": prompt} for prompt in each if isinstance(prompt, str)]
