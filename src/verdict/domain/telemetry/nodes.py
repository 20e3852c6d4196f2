"""What is remembered of a span, so that its twins, its text and its ancestors can arrive later."""

from datetime import datetime, timedelta

from msgspec import Struct

from verdict.domain.agent_run import AgentEvent, AgentRun, AgentRunBundle
from verdict.domain.ids import stable_id
from verdict.domain.records import CheckedTrace
from verdict.domain.telemetry.observations import Half, Kind
from verdict.domain.trace import Trace

# How long a span that is no call, and text without its span, wait for their relatives.
PATIENCE = timedelta(days=7)


class Node(Struct):
    """It holds no conversation text. Numbers that stand for IDs and texts come from `key_of`."""

    span: int
    kind: Kind
    started_at: datetime
    ended_at: datetime | None = None
    parent: int | None = None
    head: int | None = None
    failed: bool = False
    # Equal for the spans of one of the source's traces.
    request: int | None = None

    # Its own, or else handed down by its ancestors.
    session_id: str | None = None
    user_id_hash: str | None = None
    release_tag: str | None = None
    # The nearest agent above it, and the plain step at the top of its trace.
    agent: int | None = None
    root: int | None = None
    # The run that an agent is, or that a root becomes if a tool is found under it.
    run: AgentRun | None = None

    # The rest is for calls only.
    producer: int | None = None
    response: int | None = None
    # Equal for calls of one service that asked for the same model and fared the same.
    likeness: int | None = None
    question: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    answered: bool = False
    half: Half | None = None
    # Equal for the halves of streams with the same request.
    stream: int | None = None
    # The position and the mark of each message that was added from a log record.
    logged: list[tuple[int, int]] | None = None
    # The stored trace that this span is part of.
    trace_id: str | None = None

    @property
    def last_seen_at(self) -> datetime:
        return self.ended_at or self.started_at


class Sighting(Struct, frozen=True):
    """A span that has passed the gate."""

    node: Node
    call: CheckedTrace | None = None
    # An agent's run with its turn.
    bundle: AgentRunBundle | None = None
    # A tool's call and result.
    events: tuple[AgentEvent, ...] = ()


class Parcel(Struct, frozen=True, omit_defaults=True):
    """Redacted text that waits: logged text for its span, or a tool's events for its agent."""

    span: int
    # Equal for repeated deliveries.
    mark: int
    content: Trace | None = None
    position: int | None = None
    events: tuple[AgentEvent, ...] = ()
    request: int | None = None


def key_of(*parts: object) -> int:
    return key_in(stable_id(*parts))


def key_in(identifier: str) -> int:
    """62 bits of a `stable_id`, which leaves room for arithmetic in a 64-bit column."""
    return int(identifier[:16], 16) >> 2


def run_id_of(agent: int) -> str:
    return stable_id("run", agent)
