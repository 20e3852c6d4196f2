"""Merging new spans with stored ones into traces and runs."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.ingest.records import CheckedTrace
from verdict.domain.ingest.spans import runs
from verdict.domain.ingest.spans.duplicates import find_calls
from verdict.domain.ingest.spans.model import (
    CALL_KINDS,
    PendingContent,
    SanitizedSpan,
    SpanKind,
    SpanNode,
    SpanTree,
    key_in,
    run_id_of,
    span_id_of,
)
from verdict.domain.ingest.updates import with_best_cost
from verdict.domain.ports.prices import Prices
from verdict.domain.runs.model import AgentEvent, AgentRunBundle
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.messages import prompt_text, system_prompt_fingerprint
from verdict.domain.traces.model import AGENT_RUN_TAG, RELEASE_TAG, SpanRecord, Trace

_PROMPT = ("raw_messages", "prompt_redacted", "system_prompt_fingerprint")
_REPLY = ("response_redacted", "tool_calls")
_SEPARATE = tuple(
    name for name in Trace.__struct_fields__ if name not in (*_PROMPT, *_REPLY, "tags", "error")
)
_MILLISECOND = timedelta(milliseconds=1)


def merged(versions: Sequence[Trace]) -> Trace:
    """One trace from several versions of a call, taking each field from the first that has it.

    Pass the innermost span's first: it is nearest to the provider. A prompt and a reply are each taken whole.
    """
    if len(versions) == 1:
        return versions[0]
    asked = max(versions, key=lambda each: each.raw_messages is not None)
    answered = max(versions, key=_fullness_of_reply)
    fields = {name: _first(getattr(each, name) for each in versions) for name in _SEPARATE}
    fields |= {name: getattr(asked, name) for name in _PROMPT}
    fields |= {name: getattr(answered, name) for name in _REPLY}
    tags = {name: value for each in reversed(versions) for name, value in each.tags.items()}
    return Trace(**fields, tags=tags, error=max((each.error or "" for each in versions), key=len) or None)


class SpanChanges(Struct):
    """What a batch of spans and log records changes in a store."""

    traces: list[CheckedTrace] = []
    runs: list[AgentRunBundle] = []
    spans: list[SpanRecord] = []
    # For spans that were stored earlier, what ancestors have told them since.
    placed: list[SpanRecord] = []
    # Traces that proved to be duplicates or wrappers of others, and their events by run.
    dropped_traces: list[str] = []
    dropped_events: dict[str, set[str]] = {}
    nodes: list[SpanNode] = []
    pending: list[PendingContent] = []
    # The spans whose pending content was delivered.
    delivered: list[int] = []
    # Calls that this batch reports first, and calls that an earlier delivery of the same spans stored.
    new_calls: int = 0
    repeated_calls: int = 0


class SpanMerger:
    """Works out the changes that new spans make, given a tree of them and their stored relatives.

    Call `merge_calls` with the traces in `traces_needed`, then `merge_runs` with the runs in `runs_needed`.
    """

    def __init__(
        self,
        tree: SpanTree,
        spans: Iterable[SanitizedSpan],
        pending: Iterable[PendingContent],
        prices: Prices,
    ) -> None:
        self.changes = SpanChanges()
        self._prices = prices
        self._tree = tree
        self._spans: dict[int, list[SanitizedSpan]] = defaultdict(list)
        for span in spans:
            self._spans[span.node.span].insert(0, span)
        self._pending: dict[int, list[PendingContent]] = defaultdict(list)
        for waiting in pending:
            self._pending[waiting.span].append(waiting)
        calls = find_calls(tree)
        self._wrapped = {node.trace_id for node in tree.of_kind(SpanKind.WRAPPER) if node.trace_id}
        self._touched = {node.span for node in tree.changed()} | self._spans.keys() | self._pending.keys()
        self._calls = [members for members in calls if self._needs_writing(members)]
        self._events: dict[str, list[AgentEvent]] = defaultdict(list)
        self._sessions: dict[str, str] = {}

    def traces_needed(self) -> set[str]:
        return {node.trace_id for members in self._calls for node in members if node.trace_id} | self._wrapped

    def merge_calls(self, stored: Mapping[str, Trace]) -> None:
        for members in self._calls:
            self._merge_call(members, stored)
        for wrapper in self._tree.of_kind(SpanKind.WRAPPER):
            wrapper.trace_id = None
        kept = {each.trace.trace_id for each in self.changes.traces}
        for trace_id in stored.keys() - kept:
            self.changes.dropped_traces.append(trace_id)
            if run_id := stored[trace_id].tags.get(AGENT_RUN_TAG):
                self.changes.dropped_events.setdefault(run_id, set()).add(runs.call_event_id(trace_id))
        self._deliver_pending()
        self.changes.nodes = self._tree.changed()
        self._place_spans()

    def promoted_roots(self) -> list[SpanNode]:
        """The roots of earlier batches that this one's tools make into runs. Their records hold their text."""
        stored = self._tree.stored
        return [
            node
            for node in self._agents()
            if node.span not in self._spans and stored[node.span].kind is SpanKind.STEP
        ]

    def runs_needed(self) -> set[str]:
        unheard_of = {run_id_of(node.span) for node in self._agents() if node.span not in self._tree.stored}
        return self._run_ids() - unheard_of

    def merge_runs(self, stored: Mapping[str, AgentRunBundle], roots: Mapping[int, AgentRunBundle]) -> None:
        agents = {run_id_of(node.span): node for node in self._agents()}
        for run_id in sorted(self._run_ids()):
            bundle = stored.get(run_id)
            if agent := agents.get(run_id):
                incoming = next(
                    (each.bundle for each in self._spans.get(agent.span, ())), roots.get(agent.span)
                )
                bundle = runs.opened(agent, incoming, bundle)
            # Late evidence does not bring back a run that was deleted.
            if bundle and bundle.turns:
                dropped = self.changes.dropped_events.get(run_id, ())
                added = self._events.get(run_id, ())
                self.changes.runs.append(runs.assembled(bundle, added, dropped, self._sessions.get(run_id)))

    def _place_spans(self) -> None:
        for span, versions in self._spans.items():
            node = self._tree.nodes[span]
            self.changes.spans += [_placed(each.record, node) for each in reversed(versions) if each.record]
        self.changes.placed = [
            _placed(SpanRecord(span_id_of(node.span)), node)
            for node in self.changes.nodes
            if node.span not in self._spans and node.kind not in CALL_KINDS
        ]

    def _needs_writing(self, members: list[SpanNode]) -> bool:
        return len({node.trace_id for node in members}) > 1 or any(
            node.span in self._touched or node.trace_id in self._wrapped for node in members
        )

    def _merge_call(self, members: list[SpanNode], stored: Mapping[str, Trace]) -> None:
        incoming = [each.call for node in members for each in self._spans.get(node.span, ()) if each.call]
        versions = self._versions(members, stored)
        trace = merged(versions)
        if len(versions) > 1:
            trace = with_best_cost(trace, versions, self._prices)
        for node in members:
            trace = _with_logged_text(trace, node, self._pending.get(node.span, ()))
        # The outermost span gives a new call its ID. A stored call keeps its own, which judgments refer to.
        trace_id = next((node.trace_id for node in reversed(members) if node.trace_id), None)
        if trace_id is None:
            trace_id = incoming[-1].trace.trace_id
            self.changes.new_calls += 1
        elif key_in(trace_id) in self._spans:
            self.changes.repeated_calls += 1
        trace = _with_span_context(trace, trace_id, members)
        is_plain = len(members) == len(incoming) == 1 and not (stored or self._pending)
        checks = incoming[0].checks if is_plain else check_trace(trace)
        self.changes.traces.append(CheckedTrace(trace, checks, replaces=trace_id in stored))
        for node in members:
            node.trace_id = trace_id
        if (agent := _first(node.agent for node in members)) is not None:
            self._events[run_id_of(agent)].append(runs.call_event(trace))
            if trace.session_id:
                self._sessions.setdefault(run_id_of(agent), trace.session_id)

    def _versions(self, members: Sequence[SpanNode], stored: Mapping[str, Trace]) -> list[Trace]:
        """Each span's version of a call. A stored trace stands in for spans outside this batch, else comes last."""
        versions: list[Trace] = []
        earlier: list[Trace] = []
        for node in members:
            incoming = [each.call.trace for each in self._spans.get(node.span, ()) if each.call]
            versions += incoming
            if node.trace_id:
                trace = stored[node.trace_id]
                if node.trace_id in self._wrapped:
                    trace = _without_wrapper(trace, members)
                (earlier if incoming else versions).append(trace)
        return versions + earlier

    def _deliver_pending(self) -> None:
        for span, (latest, *_) in self._spans.items():
            if latest.events:
                self._pending[span] = [PendingContent(span, mark=0, events=latest.events)]
        for span, pending in self._pending.items():
            node = self._tree.nodes.get(span)
            if node is None or (node.kind is SpanKind.TOOL and node.agent is None):
                self.changes.pending += pending
                continue
            self.changes.delivered.append(span)
            if node.kind is SpanKind.TOOL and node.agent is not None:
                self._events[run_id_of(node.agent)] += [event for each in pending for event in each.events]

    def _agents(self) -> list[SpanNode]:
        return [node for node in self._tree.of_kind(SpanKind.AGENT) if node.span in self._touched]

    def _run_ids(self) -> set[str]:
        agents = {run_id_of(node.span) for node in self._agents()}
        return agents | self._events.keys() | self.changes.dropped_events.keys()


def _with_span_context(trace: Trace, trace_id: str, members: Sequence[SpanNode]) -> Trace:
    """The trace with the times of its spans, and what their ancestors handed down."""
    started_at = min(node.started_at for node in members)
    ended_at = max((node.ended_at for node in members if node.ended_at), default=None)
    agent = _first(node.agent for node in members)
    learned = {
        RELEASE_TAG: _first(node.release_tag for node in members),
        AGENT_RUN_TAG: None if agent is None else run_id_of(agent),
    }
    place = _place_of(members)
    # The application's own, which come before those of its whole process.
    own = {name: value for node in (*reversed(members), place) for name, value in (node.tags or {}).items()}
    return replace(
        trace,
        trace_id=trace_id,
        request_id=place.request_id or trace.request_id,
        step=place.step,
        parent_span_id=_holder_id(place),
        started_at=started_at,
        ended_at=ended_at,
        latency_ms=(ended_at - started_at) / _MILLISECOND if ended_at else None,
        session_id=_first(node.session_id for node in members) or trace.session_id,
        user_id_hash=_first(node.user_id_hash for node in members) or trace.user_id_hash,
        tags={name: value for name, value in learned.items() if value} | trace.tags | own,
    )


def _place_of(members: Sequence[SpanNode]) -> SpanNode:
    """The span that says where a call was made: the outermost, unless a twin in another trace has ancestors."""
    outermost = {node.request: node for node in members}.values()
    return max(
        outermost, key=lambda node: (node.step is not None, node.parent is not None, members.index(node))
    )


def _holder_id(node: SpanNode) -> str | None:
    return None if node.holder is None else span_id_of(node.holder)


def _placed(record: SpanRecord, node: SpanNode) -> SpanRecord:
    return replace(
        record,
        parent_span_id=_holder_id(node),
        parent_name=node.step,
        session_id=node.session_id or record.session_id,
        user_id_hash=node.user_id_hash,
    )


def _without_wrapper(trace: Trace, members: Sequence[SpanNode]) -> Trace:
    """Removes what a trace took from an outer span that has since turned out to wrap several calls."""
    if not any(node.answered for node in members):
        trace = replace(trace, response_redacted=None, tool_calls=())
    if not any(node.failed for node in members):
        trace = replace(trace, error=None)
    if all(node.response is None for node in members):
        trace = replace(trace, response_id=None)
    if all(node.input_tokens is None for node in members):
        trace = replace(trace, input_tokens=None, cached_input_tokens=None, cache_write_input_tokens=None)
    if all(node.output_tokens is None for node in members):
        trace = replace(
            trace, output_tokens=None, reasoning_output_tokens=None, cost_usd=None, cost_source=None
        )
    return trace


def _with_logged_text(trace: Trace, node: SpanNode, pending: Iterable[PendingContent]) -> Trace:
    """The trace with the text of its log records. `node.logged` notes each, so a repeat adds nothing."""
    for waiting in pending:
        if waiting.content is None:
            continue
        if waiting.position is None:
            trace = merged([trace, waiting.content])
            continue
        logged, messages = list(node.logged or ()), list(trace.raw_messages or ())
        # A call whose spans brought messages of their own needs none from the logs.
        if len(messages) != len(logged) or (waiting.position, waiting.mark) in logged:
            continue
        at = bisect_right(logged, waiting.position, key=lambda entry: entry[0])
        logged.insert(at, (waiting.position, waiting.mark))
        messages[at:at] = waiting.content.raw_messages or ()
        node.logged = logged
        trace = replace(
            trace,
            raw_messages=messages,
            prompt_redacted=prompt_text(messages),
            system_prompt_fingerprint=system_prompt_fingerprint(messages),
        )
    return trace


def _fullness_of_reply(trace: Trace) -> int:
    return 2 if trace.response_redacted or trace.tool_calls else int(trace.response_redacted is not None)


def _first(values: Iterable[Any]) -> Any:
    return next((value for value in values if value is not None), None)
