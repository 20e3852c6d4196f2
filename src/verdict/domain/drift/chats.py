"""A chat export as what was asked and what was answered, whichever product wrote it."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum

from msgspec import Struct


class ChatFormat(StrEnum):
    CHATGPT = "chatgpt"
    CLAUDE_AI = "claude_ai"
    COWORK = "cowork"
    OPENAI_JSONL = "openai_jsonl"


class ChatMessage(Struct, frozen=True):
    """A user's turn, whose text is empty if it is only an attachment, or something that the assistant did."""

    from_user: bool
    text: str = ""
    tools: tuple[str, ...] = ()
    at: datetime | None = None
    model: str | None = None


class ChatExchange(Struct, frozen=True):
    """A prompt and its final answer."""

    prompt: str
    answer: str
    tools: tuple[str, ...]
    at: datetime | None
    model: str | None


class Conversation(Struct, frozen=True):
    """The messages of the active branch, in the order of their links."""

    messages: list[ChatMessage]
    started_at: datetime | None = None
    off_path_messages: int = 0

    def exchanges(self) -> Iterator[ChatExchange]:
        """Each prompt with the last text before the next one. Earlier texts are notes on progress."""
        starts = [position for position, message in enumerate(self.messages) if message.from_user]
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            prompt, *work = self.messages[start:end]
            if answer := next((message for message in reversed(work) if message.text), None):
                tools = tuple(tool for message in work for tool in message.tools)
                yield ChatExchange(prompt.text, answer.text, tools, answer.at or prompt.at, answer.model)


class ChatCounts(Struct, frozen=True):
    """How much an export holds, and how much of it was left out."""

    format: ChatFormat
    entries: int
    conversations: int
    entries_without_text: int
    user_turns: int
    model_responses: int
    pairs: int
    tool_calls: int
    off_path_messages: int
    malformed_lines: int


class ChatExport(Struct, frozen=True):
    """The conversations that were read from an export."""

    format: ChatFormat
    entries: int
    conversations: list[Conversation]
    malformed_lines: int = 0

    def counts(self) -> ChatCounts:
        messages = [message for each in self.conversations for message in each.messages]
        with_text = sum(_has_text(each.messages) for each in self.conversations)
        return ChatCounts(
            format=self.format,
            entries=self.entries,
            conversations=with_text,
            entries_without_text=self.entries - with_text,
            user_turns=sum(message.from_user for message in messages),
            model_responses=sum(bool(message.text) for message in messages if not message.from_user),
            pairs=sum(1 for each in self.conversations for _ in each.exchanges()),
            tool_calls=sum(len(message.tools) for message in messages),
            off_path_messages=sum(each.off_path_messages for each in self.conversations),
            malformed_lines=self.malformed_lines,
        )


def _has_text(messages: Iterable[ChatMessage]) -> bool:
    return any(message.from_user or message.text for message in messages)
