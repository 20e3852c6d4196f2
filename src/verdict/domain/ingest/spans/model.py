"""Other tools' spans as Verdict reads and remembers them, and the trees that they form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.ingest.records import CheckedTrace, ImportItem
from verdict.domain.runs.model import AgentEvent, AgentRun, AgentRunBundle
from verdict.domain.traces.model import Document, SpanRecord, Trace
from verdict.domain.values import stable_id


class SpanKind(StrEnum):
    CALL = "call"
    AGENT = "agent"
    TOOL = "tool"
    # Any other span.
    STEP = "step"
    # A source's record of a whole trace, which holds the conversation for all of its spans.
    TRACE = "trace"
    # Marked as a call by its source, but found to sum up several.
    WRAPPER = "wrapper"


class Half(StrEnum):
    """Which part of a streamed call a span is. Logfire reports one as two spans."""

    REQUEST = "request"
    RESPONSE = "response"


class Observation(Struct, frozen=True, kw_only=True):
    """One span as an importer read it. The IDs are the source's own, and the text is not redacted yet."""

    source: str
    kind: SpanKind
    trace_id: str
    span_id: str
    parent_id: str | None = None
    # The span that speaks for the whole trace, if the source has one. It need not be a known ancestor.
    head_id: str | None = None
    name: str | None = None
    # The instrumentation that wrote the span. One producer does not report a call twice.
    producer: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    error: str | None = None
    session_id: str | None = None
    # The conversation of the whole process, which any span's own overrides.
    default_session_id: str | None = None
    user_id_hash: str | None = None
    service_name: str | None = None
    environment: str | None = None
    release: str | None = None
    # A call's model, usage and text. Its other fields come from those above.
    call: Trace | None = None
    half: Half | None = None
    # A tool's arguments and result, or the text that another span was given and gave back.
    input: Any = None
    output: Any = None
    # Set for a retrieval, even one that found nothing.
    documents: tuple[Document, ...] | None = None
    # One round of an agent's loop, which leaves the step's name to the agent.
    is_round: bool = False
    # The application's own attributes and metadata.
    tags: dict[str, str] = {}
    tool_call_id: str | None = None
    location: str = ""


class LoggedText(Struct, frozen=True, kw_only=True):
    """Text that was sent apart from its span. It is never a call by itself."""

    trace_id: str
    span_id: str
    content: Trace
    # Set if `content` holds just one of the request's messages: its place among them.
    position: int | None = None
    location: str = ""


class Bookmark(Struct, frozen=True):
    """Where an import resumes once everything before this is committed. `place` is None at the end."""

    reading: str
    place: str | None


TelemetryItem = Observation | LoggedText | Bookmark | ImportItem


# How long a span that is no call, and text without its span, wait for their relatives.
PATIENCE = timedelta(days=7)
RESPONSE_PREFIX = "response:"
# Of a span and its ancestors together.
MAX_TAGS = 64


class SpanNode(Struct):
    """What is remembered of a span, so that its duplicates, text and ancestors can arrive later.

    It holds no conversation text. Numbers that stand for IDs and texts come from `key_of`.
    """

    span: int
    kind: SpanKind
    started_at: datetime
    ended_at: datetime | None = None
    parent: int | None = None
    head: int | None = None
    failed: bool = False
    # Equal for the spans of one of the source's traces.
    request: int | None = None
    # The source's own IDs of the span and its trace.
    span_id: str | None = None
    request_id: str | None = None
    name: str | None = None

    # Its own, or else handed down by its ancestors.
    session_id: str | None = None
    user_id_hash: str | None = None
    release_tag: str | None = None
    tags: dict[str, str] | None = None
    # The nearest span above it that is no call, and that span's name.
    holder: int | None = None
    step: str | None = None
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


class SanitizedSpan(Struct, frozen=True):
    """A span whose text has been redacted, ready to merge."""

    node: SpanNode
    call: CheckedTrace | None = None
    # An agent's run with its turn.
    bundle: AgentRunBundle | None = None
    # A tool's call and result.
    events: tuple[AgentEvent, ...] = ()
    # What is kept of a span that is no call.
    record: SpanRecord | None = None


class PendingContent(Struct, frozen=True, omit_defaults=True):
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


def response_alias(response: int) -> str:
    """What stands for a span's ID in a score that knows only the ID of its response."""
    return f"{RESPONSE_PREFIX}{response}"


def run_id_of(agent: int) -> str:
    return stable_id("run", agent)


def span_id_of(span: int) -> str:
    """The ID of a span's record. The source's own need not be unique beyond its trace."""
    return f"{span:016x}"


CALL_KINDS = (SpanKind.CALL, SpanKind.WRAPPER)
# A span that comes again stays what its relatives showed it to be.
_RECLASSED = ((SpanKind.STEP, SpanKind.AGENT), (SpanKind.CALL, SpanKind.WRAPPER))
_PLACE = ("holder", "step")
_CONVERSATION = ("session_id", "user_id_hash", "release_tag")
_LEARNED = (*_CONVERSATION, *_PLACE, "agent", "root", "logged", "trace_id")


class SpanTree:
    """The spans that one write works on. Nodes are changed in place, and `stored` keeps the originals."""

    def __init__(self) -> None:
        self.nodes: dict[int, SpanNode] = {}
        self.stored: dict[int, SpanNode] = {}
        self._below: dict[int, set[int]] = defaultdict(set)

    def recall(self, nodes: Iterable[SpanNode]) -> None:
        """Adds nodes that were loaded from the store."""
        for node in nodes:
            if node.span not in self.nodes:
                self.stored[node.span] = node
                self._place(replace(node))

    def add(self, node: SpanNode) -> bool:
        """Adds a new span, keeping what was learned of it before.

        Returns False for an outdated copy of an ended one.
        """
        node = replace(node)
        if old := self.nodes.get(node.span):
            if old.ended_at and not node.ended_at:
                return False
            _fill(node, old, _LEARNED)
            _add_tags(node, old)
            if (node.kind, old.kind) in _RECLASSED or old.trace_id:
                node.kind = old.kind
            node.run = node.run or old.run
        self._place(node)
        return True

    def children(self, node: SpanNode) -> list[SpanNode]:
        return [child for child in self._dependants(node) if child.parent == node.span]

    def inside(self, call: SpanNode) -> list[SpanNode]:
        """The spans below a call, looking through plain steps but not into tools or agents."""
        found = self.children(call)
        for node in found:
            if node.kind is SpanKind.STEP:
                found += self.children(node)
        return found

    def steps_inside_calls(self) -> set[int]:
        inside = (node for call in self.of_kind(SpanKind.CALL) for node in self.inside(call))
        return {node.span for node in inside if node.kind is SpanKind.STEP}

    def unknown_parents(self) -> set[int]:
        """The parents, not yet in the tree, through which a call may be inside another."""
        nodes = (node for node in self.nodes.values() if node.kind in (SpanKind.STEP, SpanKind.CALL))
        return {node.parent for node in nodes if node.parent is not None} - self.nodes.keys()

    def parent(self, node: SpanNode) -> SpanNode | None:
        return None if node.parent is None else self.nodes.get(node.parent)

    def of_kind(self, kind: SpanKind) -> list[SpanNode]:
        return [node for node in self.nodes.values() if node.kind is kind]

    def changed(self) -> list[SpanNode]:
        return [node for span, node in self.nodes.items() if node != self.stored.get(span)]

    def hand_down(self) -> set[int]:
        """Gives each node what its ancestors know and it does not. Returns the spans that learned something."""
        learned = set()
        # Earliest first, so that a node usually hears from its parent before it tells its children.
        pending = sorted(self.nodes.values(), key=lambda node: node.started_at, reverse=True)
        while pending:
            node = pending.pop()
            if self._inherit(node):
                learned.add(node.span)
                pending += self._dependants(node)
        return learned

    def roots_of_loose_tools(self) -> set[int]:
        """The root spans of tools that have no agent. In sources without agent spans, the root stands for one."""
        return {
            tool.root for tool in self.of_kind(SpanKind.TOOL) if tool.agent is None and tool.root is not None
        }

    def promote(self, roots: Iterable[int]) -> set[int]:
        promoted = {span for span in roots if (node := self.nodes.get(span)) and node.kind is SpanKind.STEP}
        for span in promoted:
            self.nodes[span].kind = SpanKind.AGENT
        return promoted

    def _place(self, node: SpanNode) -> None:
        self.nodes[node.span] = node
        for above in (node.parent, node.head):
            if above is not None:
                self._below[above].add(node.span)

    def _dependants(self, node: SpanNode) -> Iterator[SpanNode]:
        return (self.nodes[span] for span in self._below.get(node.span, ()))

    def _inherit(self, node: SpanNode) -> bool:
        learned = False
        if parent := self.parent(node):
            learned = _fill(node, parent, _CONVERSATION) | _add_tags(node, parent)
            if parent.kind in CALL_KINDS:
                learned |= _fill(node, parent, _PLACE)
            elif node.step is None and (node.holder is None or parent.step):
                node.holder, node.step, learned = parent.span, parent.name or parent.step, True
            agent = parent.span if parent.kind is SpanKind.AGENT else parent.agent
            root = parent.span if parent.run and parent.parent is None else parent.root
            if node.agent is None and agent not in (None, node.span):
                node.agent, learned = agent, True
            if node.root is None and root is not None:
                node.root, learned = root, True
        if node.head is not None and (head := self.nodes.get(node.head)):
            learned |= _fill(node, head, _CONVERSATION) | _add_tags(node, head)
            # A trace that its source named after its only call is no step.
            is_only_ancestor = node.parent is None and node.kind in CALL_KINDS
            if is_only_ancestor and node.step is None and head.name not in (None, node.name):
                node.step, learned = head.name, True
        return learned


def _add_tags(node: SpanNode, source: SpanNode) -> bool:
    """Gives a node the tags that it lacks, so the nearest span's value wins."""
    own = node.tags or {}
    new = [pair for pair in (source.tags or {}).items() if pair[0] not in own][: MAX_TAGS - len(own)]
    if new:
        node.tags = own | dict(new)
    return bool(new)


def _fill(node: SpanNode, source: SpanNode, fields: Iterable[str]) -> bool:
    filled = False
    for name in fields:
        if getattr(node, name) is None and (value := getattr(source, name)) is not None:
            setattr(node, name, value)
            filled = True
    return filled
