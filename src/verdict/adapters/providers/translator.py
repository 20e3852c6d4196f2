"""What every translator fills in: the request, and the reply as far as it has arrived."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from verdict.adapters.values import decoded, get, identifier, snapshot, text
from verdict.domain.trace import Operation, ToolCall


class Usage(Struct, frozen=True):
    """Input includes cached tokens, and output includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    reasoning_output_tokens: int | None = None


class Failure(Struct, frozen=True):
    """An error that the provider reported without its SDK raising one."""

    category: str
    message: str | None = None


class PartialTool(Struct):
    """Arguments arrive as a structure, or as pieces of JSON text."""

    name: str | None = None
    call_id: object = None
    arguments: Any = None
    pieces: list[str] = []

    def finished(self, with_arguments: bool) -> ToolCall:
        arguments = None
        if with_arguments:
            arguments = decoded("".join(self.pieces)) if self.pieces else snapshot(self.arguments)
        return ToolCall(self.name or "", arguments, identifier(self.call_id))


class Translator(ABC):
    """One for each call. It keeps text and numbers only, never an object of the caller's."""

    provider: ClassVar[str]
    operation: ClassVar[Operation] = Operation.CHAT
    # The request's fields that hold its messages, and those that may limit its output.
    content_fields: ClassVar[tuple[str, ...]]
    limit_fields: ClassVar[tuple[str, ...]] = ("max_tokens",)

    def __init__(self) -> None:
        self.model: str | None = None
        self.response_id: object = None
        self.finish_reason: str | None = None
        self.failure: Failure | None = None
        self.usage = Usage()
        self.texts: list[str] = []
        self.tools: dict[object, PartialTool] = {}
        # Reasoning counts as output, and `has_media` means an answer that is not text.
        self.has_output = False
        self.has_media = False
        self.saw_last_event = False

    @abstractmethod
    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        """The conversation, system prompt first, from a plain copy of the content fields."""

    @abstractmethod
    def read(self, body: Any) -> None:
        """Takes a whole reply."""

    def add(self, event: Any) -> None:
        """Takes one event of a stream."""
        self.read(event)

    @property
    def response(self) -> str | None:
        """Blank only if the model finished having said and asked nothing."""
        if self.texts:
            return "".join(self.texts)
        return "" if self.finish_reason and not (self.tools or self.has_media or self.failure) else None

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
            category = text(get(error, "code")) or text(get(error, "type")) or "ProviderError"
            self.failure = Failure(category, text(error) or text(get(error, "message")))


def system_message(prompt: object) -> list[Any]:
    return [{"role": "system", "content": prompt}] if prompt else []


def user_messages(prompts: object) -> list[Any]:
    """From one text or several. Inputs that are token numbers are left out."""
    each = prompts if isinstance(prompts, list | tuple) else [prompts]
    return [{"role": "user", "content": prompt} for prompt in each if isinstance(prompt, str)]
