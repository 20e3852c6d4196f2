"""An agent's span is a run of one turn, whose events are the calls and tools below it."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace

from verdict.domain.ingest.spans.model import SpanNode, run_id_of
from verdict.domain.runs.model import (
    AgentEvent,
    AgentEventType,
    AgentRun,
    AgentRunBundle,
    AgentTurn,
    EvidenceState,
    ExecutionStatus,
    PrivacyClassification,
    SourceSession,
)
from verdict.domain.traces.model import Trace
from verdict.domain.values import stable_id

_PROVENANCE = "telemetry"
# Source clocks may count only milliseconds, so events can share a time.
_USUAL_ORDER = (AgentEventType.TOOL_CALL, AgentEventType.TOOL_RESULT, AgentEventType.MODEL_CALL)


def source_session_id(source: str, run_id: str) -> str:
    return f"{source}:{run_id}"


def status_of(node: SpanNode) -> ExecutionStatus:
    return _status(node.failed, node.ended_at is not None)


def bundle_of(run: AgentRun, *turns: AgentTurn, events: tuple[AgentEvent, ...] = ()) -> AgentRunBundle:
    session = SourceSession(
        run.source_session_id,
        run.tenant_id,
        source_kind=run.source_session_id.partition(":")[0],
        started_at=run.started_at,
        ended_at=run.ended_at,
    )
    return AgentRunBundle(session, run, turns, events)


def turn_of(run: AgentRun, request: str | None = None, response: str | None = None) -> AgentTurn:
    return AgentTurn(
        turn_id=stable_id("turn", run.run_id),
        run_id=run.run_id,
        sequence=0,
        started_at=run.started_at,
        ended_at=run.ended_at,
        status=run.status,
        user_request_redacted=request,
        final_response_redacted=response,
        request_state=EvidenceState.NOT_CAPTURED if request is None else EvidenceState.PRESENT,
        response_state=EvidenceState.NOT_CAPTURED if response is None else EvidenceState.PRESENT,
    )


def event_of(tool: SpanNode, event_type: AgentEventType, attributes: dict[str, Any]) -> AgentEvent:
    """A tool's call or result as an event. `assembled` sets its turn and its sequence number."""
    is_call = event_type is AgentEventType.TOOL_CALL
    return AgentEvent(
        event_id=stable_id(event_type, tool.span),
        turn_id="",
        sequence=0,
        occurred_at=tool.started_at if is_call else tool.last_seen_at,
        event_type=event_type,
        status=ExecutionStatus.COMPLETED if is_call else status_of(tool),
        provenance=_PROVENANCE,
        attributes=attributes,
        privacy_classification=PrivacyClassification.REDACTED,
    )


def call_event(trace: Trace) -> AgentEvent:
    return AgentEvent(
        event_id=call_event_id(trace.trace_id),
        turn_id="",
        sequence=0,
        occurred_at=trace.started_at,
        event_type=AgentEventType.MODEL_CALL,
        status=_status(trace.error is not None, trace.ended_at is not None),
        provenance=_PROVENANCE,
        attributes={} if trace.latency_ms is None else {"latency_ms": trace.latency_ms},
        trace_id=trace.trace_id,
    )


def call_event_id(trace_id: str) -> str:
    return stable_id(AgentEventType.MODEL_CALL, trace_id)


def opened(agent: SpanNode, incoming: AgentRunBundle | None, stored: AgentRunBundle | None) -> AgentRunBundle:
    """The run of an agent's span, with the best turn that is at hand and the events so far."""
    assert agent.run is not None
    run = replace(
        agent.run,
        session_id=agent.session_id or agent.run.session_id or (stored.run.session_id if stored else None),
        parent_run_id=None if agent.agent is None else run_id_of(agent.agent),
    )
    turns = [turn for bundle in (incoming, stored) if bundle for turn in bundle.turns]
    request = next(filter(None, (turn.user_request_redacted for turn in turns)), None)
    response = next(filter(None, (turn.final_response_redacted for turn in turns)), None)
    turn = replace(
        turn_of(run, request, response),
        user_id_hash=agent.user_id_hash or next(filter(None, (turn.user_id_hash for turn in turns)), None),
        request_truncated=any(turn.request_truncated for turn in turns),
        response_truncated=any(turn.response_truncated for turn in turns),
    )
    return bundle_of(run, turn, events=stored.events if stored else ())


def assembled(
    bundle: AgentRunBundle, added: Iterable[AgentEvent], removed: Collection[str], session_id: str | None
) -> AgentRunBundle:
    """The run with its events changed, and numbered in the order in which they happened."""
    events = {event.event_id: event for event in (*bundle.events, *added) if event.event_id not in removed}
    ordered = sorted(events.values(), key=_order)
    turn_id = bundle.turns[0].turn_id
    return replace(
        bundle,
        run=replace(bundle.run, session_id=bundle.run.session_id or session_id),
        events=tuple(replace(event, turn_id=turn_id, sequence=at) for at, event in enumerate(ordered)),
    )


def _order(event: AgentEvent) -> tuple[Any, ...]:
    return event.occurred_at, _USUAL_ORDER.index(event.event_type), event.event_id


def _status(failed: bool, ended: bool) -> ExecutionStatus:
    if failed:
        return ExecutionStatus.FAILED
    return ExecutionStatus.COMPLETED if ended else ExecutionStatus.UNKNOWN
