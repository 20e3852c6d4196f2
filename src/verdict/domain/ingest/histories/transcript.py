"""A coding agent's transcript as steps and turns, whichever tool wrote it."""

from collections.abc import Iterable
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from verdict.domain.redaction import Redactor
from verdict.domain.redaction.policy import OVERSIZE
from verdict.domain.runs.model import AgentEventType, ExecutionStatus
from verdict.domain.traces.model import ToolCall

_EXCERPT_CHARACTERS = 2_000
# Redaction reads far past the cut, so that a secret that straddles it is seen whole.
_READ_CHARACTERS = 16_000


class Source(StrEnum):
    """The coding agents whose histories can be imported."""

    CLAUDE_CODE = "claude-code"
    CODEX = "codex"


class FileRank(IntEnum):
    """A file's precedence. A step that two files hold is counted in the one with the lower value."""

    MAIN = 0
    MARKED_FORK = 1
    SIDECHAIN = 2


class TurnUsage(Struct, frozen=True):
    """Token counts. Input includes cached tokens, and output includes reasoning."""

    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_output_tokens: int | None = None

    @property
    def is_known(self) -> bool:
        return self.input_tokens is not None and self.output_tokens is not None

    @classmethod
    def total(cls, usages: Iterable["TurnUsage"]) -> "TurnUsage":
        return cls(*map(_known_sum, zip(*map(astuple, usages), strict=True)))


class TranscriptStep(Struct, kw_only=True):
    """One thing that happened in a transcript. `key` comes from its content, so all copies share it.

    Steps are mutable: a reader completes them from later lines, and copies are struck out afterwards.
    """

    key: str
    at: datetime
    counted: bool = True
    # What another transcript would call this step if it had copied it under a new key.
    mark: str | None = None


class UserMessage(TranscriptStep):
    """A message from the user."""

    text: str


class AgentReply(TranscriptStep):
    """The agent's reply to the user."""

    text: str


class TurnId(TranscriptStep):
    """The first mention of a turn's ID, which only serves to find the end of an inherited prefix."""


class TurnStart(TranscriptStep):
    """Opens a turn that takes every prompt until its end."""


class TurnEnd(TranscriptStep):
    """Closes a turn, and says how it went."""

    status: ExecutionStatus
    # Why it did not complete: a short code, and the source's own words.
    cause: str | None = None
    message: str | None = None


class Activity(TranscriptStep):
    """A step that is stored as an agent event. Its `content` is left out when text is not captured."""

    event_type: AgentEventType
    status: ExecutionStatus
    facts: dict[str, Any]
    content: dict[str, Any] = {}


class CountedCall(TranscriptStep):
    """A model call of which only the usage was written down."""

    usage: TurnUsage
    model: str | None
    # It came before any output in a file that continues another, so it may repeat that file's last count.
    may_repeat: bool = False


class Response(TranscriptStep):
    """A whole model response, gathered from its fragments."""

    response_id: str | None
    model: str | None
    ended_at: datetime
    stop_reason: str | None = None
    texts: list[str] = []
    tool_calls: list[ToolCall] = []
    # Tokens that were uncached, read from the cache, written to it, and output. They do not overlap.
    counts: tuple[int | None, ...] = (None, None, None, None)

    @property
    def text(self) -> str | None:
        return "\n\n".join(self.texts) or None

    @property
    def usage(self) -> TurnUsage:
        uncached, cached, written, output = self.counts
        sent = None if uncached is None else _known_sum((uncached, cached, written))
        return TurnUsage(sent, cached, written, output)

    def absorb(self, other: "Response") -> None:
        """Merges another fragment or copy into this one. Each repeats the usage, which may grow."""
        self.model = self.model or other.model
        self.stop_reason = other.stop_reason or self.stop_reason
        self.texts += [text for text in other.texts if text not in self.texts]
        known = {call.call_id for call in self.tool_calls}
        self.tool_calls += [call for call in other.tool_calls if call.call_id not in known]
        pairs = zip(self.counts, other.counts, strict=True)
        self.counts = tuple(max((n for n in pair if n is not None), default=None) for pair in pairs)


class Origin(Struct, frozen=True):
    """The thread that a transcript was started from, where the file does not say how much of it was copied."""

    run_id: str
    may_be_copied: bool


class Transcript(Struct):
    """The steps of one agent run."""

    source: Source
    run_id: str
    started_at: datetime
    steps: list[TranscriptStep] = []
    session_id: str | None = None
    parent_run_id: str | None = None
    version: str | None = None
    origin: Origin | None = None
    # A child's parent is not always named.
    is_child: bool = False
    # Its origin has not been seen, so its usage may include a copy of the origin's.
    uncertain: bool = False


class TranscriptTurn(Struct):
    """The steps from one prompt to its answer."""

    opener: TranscriptStep
    steps: list[TranscriptStep] = []
    # The source writes this turn's start and end, so nothing else opens or completes it.
    delimited: bool = False
    end: TurnEnd | None = None
    _answer: str | None = None
    _answered: bool = False

    @property
    def prompts(self) -> list[UserMessage]:
        return [step for step in self.steps if isinstance(step, UserMessage)]

    @property
    def request(self) -> str | None:
        return "\n\n".join(prompt.text for prompt in self.prompts if prompt.text) or None

    @property
    def status(self) -> ExecutionStatus:
        if self.end:
            return self.end.status
        return ExecutionStatus.COMPLETED if self._answered and not self.delimited else ExecutionStatus.UNKNOWN

    @property
    def answer(self) -> str | None:
        return self._answer if self.status is ExecutionStatus.COMPLETED else None

    def add(self, step: TranscriptStep) -> None:
        self.steps.append(step)
        match step:
            case TurnStart():
                self.delimited = True
            case TurnEnd() if self.end is None or self.end.status is not ExecutionStatus.CANCELLED:
                self.end = step
            case AgentReply():
                self._answer, self._answered = step.text, True
            case Activity(event_type=AgentEventType.TOOL_CALL):
                self._answer, self._answered = None, False
            case Response():
                self._respond(step)

    def _respond(self, response: Response) -> None:
        if self.end and self.end.status is ExecutionStatus.FAILED:
            self.end = None
        # Many whole answers are written with no stop reason.
        self._answered = not response.tool_calls and bool(response.text or response.stop_reason)
        self._answer = (response.text or self._answer) if self._answered else None

    def takes(self, step: TranscriptStep) -> bool:
        if isinstance(step, UserMessage):
            return self.delimited and self.end is None
        if isinstance(step, TurnStart):
            # A turn's prompt can be written just before its start.
            return (
                not self.delimited and self.steps[-1] is self.opener and isinstance(self.opener, UserMessage)
            )
        return True


def turns_of(steps: Iterable[TranscriptStep]) -> list[TranscriptTurn]:
    """Divides steps into turns. Work without a prompt opens a turn too, and other early steps join the first."""
    turns: list[TranscriptTurn] = []
    waiting: list[TranscriptStep] = []
    for step in steps:
        if not step.counted:
            continue
        if turns and turns[-1].takes(step):
            turns[-1].add(step)
        elif _opens_turn(step):
            turns.append(TranscriptTurn(step, waiting))
            turns[-1].add(step)
            waiting = []
        else:
            waiting.append(step)
    return turns


def excerpt(redactor: Redactor, text: str) -> str:
    """The redacted start of a tool's output. Outputs are most of a history's size, and the start says how they went."""
    start = redactor.text(text[:_READ_CHARACTERS])
    if len(text) > _READ_CHARACTERS and len(start) < _READ_CHARACTERS // 2:
        # So much was removed that the end of what was read could come into view.
        start = redactor.text(text)
    return start if len(start) <= _EXCERPT_CHARACTERS else start[:_EXCERPT_CHARACTERS] + OVERSIZE


def _known_sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _opens_turn(step: TranscriptStep) -> bool:
    if isinstance(step, Activity):
        return step.event_type is AgentEventType.TOOL_CALL
    return isinstance(step, UserMessage | TurnStart | Response | CountedCall | AgentReply)
