"""A transcript as a list of steps, whichever tool wrote it.

Steps are mutable: a reader completes them from later lines, and copies are struck out afterwards.
"""

from collections.abc import Iterable
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from verdict.domain.agent_run import AgentEventType, ExecutionStatus
from verdict.domain.trace import ToolCall


class Source(StrEnum):
    CLAUDE_CODE = "claude-code"
    CODEX = "codex"


class Standing(IntEnum):
    """Of two files that hold one record, the lower is credited with it."""

    MAIN = 0
    MARKED_FORK = 1
    SIDECHAIN = 2


class Usage(Struct, frozen=True):
    """Input includes cached tokens, and output includes reasoning."""

    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_output_tokens: int | None = None

    @property
    def is_known(self) -> bool:
        return self.input_tokens is not None and self.output_tokens is not None

    @classmethod
    def total(cls, usages: Iterable["Usage"]) -> "Usage":
        return cls(*map(_known_sum, zip(*map(astuple, usages), strict=True)))


class Step(Struct, kw_only=True):
    """`key` comes from the content, so that every copy of a step has the same one."""

    key: str
    at: datetime
    counted: bool = True
    # What another transcript would call this step if it had copied it under a new key.
    mark: str | None = None


class Prompt(Step):
    text: str


class Answer(Step):
    text: str


class TurnId(Step):
    """The first mention of a turn's ID, which only serves to find the end of an inherited prefix."""


class TurnStart(Step):
    """Opens a turn that takes every prompt until its end."""


class TurnEnd(Step):
    status: ExecutionStatus
    # Why it did not complete: a short code, and the source's own words.
    cause: str | None = None
    message: str | None = None


class Activity(Step):
    """An event. Its `content` is left out when text is not captured."""

    event_type: AgentEventType
    status: ExecutionStatus
    facts: dict[str, Any]
    content: dict[str, Any] = {}


class CountedCall(Step):
    """A model call of which only the usage was written down."""

    usage: Usage
    model: str | None
    # It came before any output in a file that continues another, so it may repeat that file's last count.
    may_repeat: bool = False


class Response(Step):
    """A whole model response, gathered from its fragments. Its token counts do not overlap."""

    response_id: str | None
    model: str | None
    ended_at: datetime
    stop_reason: str | None = None
    texts: list[str] = []
    tool_calls: list[ToolCall] = []
    uncached_cached_written_output: tuple[int | None, ...] = (None, None, None, None)

    @property
    def text(self) -> str | None:
        return "\n\n".join(self.texts) or None

    @property
    def usage(self) -> Usage:
        uncached, cached, written, output = self.uncached_cached_written_output
        sent = None if uncached is None else _known_sum((uncached, cached, written))
        return Usage(sent, cached, written, output)

    def absorb(self, other: "Response") -> None:
        """Takes in another fragment or copy. Each repeats the usage, which may grow."""
        self.model = self.model or other.model
        self.stop_reason = other.stop_reason or self.stop_reason
        self.texts += [text for text in other.texts if text not in self.texts]
        known = {call.call_id for call in self.tool_calls}
        self.tool_calls += [call for call in other.tool_calls if call.call_id not in known]
        self.uncached_cached_written_output = tuple(
            max((count for count in pair if count is not None), default=None)
            for pair in zip(
                self.uncached_cached_written_output, other.uncached_cached_written_output, strict=True
            )
        )


class Origin(Struct, frozen=True):
    """The thread that a transcript was started from, where the file does not say how much of it was copied."""

    run_id: str
    may_be_copied: bool


class Transcript(Struct):
    """One run."""

    source: Source
    run_id: str
    started_at: datetime
    steps: list[Step] = []
    session_id: str | None = None
    parent_run_id: str | None = None
    version: str | None = None
    origin: Origin | None = None
    # A child's parent is not always named.
    is_child: bool = False
    # Its origin has not been seen, so its usage may include a copy of the origin's.
    uncertain: bool = False


def _known_sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
