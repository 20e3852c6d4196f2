"""The agent evidence around some of the demo's conversations."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from random import Random
from typing import Any

from verdict.domain.agent_run import (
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
from verdict.domain.ids import LOCAL_TENANT
from verdict.domain.messages import message_text
from verdict.domain.trace import RELEASE_TAG, SOURCE_TAG, Trace

_TOOL_ERROR_RATE = 0.05
_TOOL_TIME = timedelta(milliseconds=180)


def agent_run(random: Random, calls: Sequence[Trace], tool: str) -> AgentRunBundle:
    """One turn for each call: the agent uses its tool, then asks the model."""
    first, last = calls[0], calls[-1]
    run = AgentRun(
        run_id=f"run-{first.session_id}",
        source_session_id=first.tags[SOURCE_TAG],
        tenant_id=LOCAL_TENANT,
        started_at=first.started_at - _TOOL_TIME,
        status=_status(last.error),
        ended_at=last.ended_at,
        agent_name="support-agent",
        agent_version=first.tags[RELEASE_TAG],
        session_id=first.session_id,
        service_name=first.service_name,
        environment=first.environment,
    )
    return AgentRunBundle(
        SourceSession(run.source_session_id, source_kind=first.tags[SOURCE_TAG]),
        run,
        tuple(_turn(run.run_id, number, call) for number, call in enumerate(calls)),
        tuple(event for call in calls for event in _events(call, tool, random.random() < _TOOL_ERROR_RATE)),
    )


def _turn(run_id: str, number: int, call: Trace) -> AgentTurn:
    return AgentTurn(
        turn_id=f"turn-{call.trace_id}",
        run_id=run_id,
        sequence=number,
        started_at=call.started_at - _TOOL_TIME,
        status=_status(call.error),
        ended_at=call.ended_at,
        user_request_redacted=message_text((call.raw_messages or [None])[-1]),
        final_response_redacted=call.response_redacted,
        request_state=EvidenceState.PRESENT,
        response_state=EvidenceState.MISSING if call.error else EvidenceState.PRESENT,
    )


def _events(call: Trace, tool: str, tool_failed: bool) -> Iterator[AgentEvent]:
    used = {"tool_name": tool, "call_id": f"call-{call.trace_id}"}
    result = {"error_type": "TimeoutError", "message": "no answer in 5 s"} if tool_failed else {"found": True}
    steps: list[tuple[AgentEventType, object, dict[str, Any]]] = [
        (AgentEventType.TOOL_CALL, False, {**used, "arguments": {"conversation": call.session_id}}),
        (AgentEventType.TOOL_RESULT, tool_failed, {**used, "result": result, "is_error": tool_failed}),
        (AgentEventType.MODEL_CALL, call.error, {"latency_ms": call.latency_ms}),
    ]
    for sequence, (event_type, failed, attributes) in enumerate(steps):
        yield AgentEvent(
            event_id=f"event-{call.trace_id}-{sequence}",
            turn_id=f"turn-{call.trace_id}",
            sequence=sequence,
            occurred_at=call.started_at - _TOOL_TIME * (sequence == 0),
            event_type=event_type,
            status=_status(failed),
            provenance=call.tags[SOURCE_TAG],
            attributes=attributes,
            privacy_classification=PrivacyClassification.REDACTED,
            trace_id=call.trace_id if event_type == AgentEventType.MODEL_CALL else None,
        )


def _status(failed: object) -> ExecutionStatus:
    return ExecutionStatus.FAILED if failed else ExecutionStatus.COMPLETED
