"""Agent runs for tests, built from a list of events for each turn."""

from datetime import timedelta

from tests.support.records import START, TENANT
from verdict.domain.runs.model import (
    AgentEvent,
    AgentEventType,
    AgentRun,
    AgentRunBundle,
    AgentTurn,
    EvidenceState,
    ExecutionStatus,
    SourceSession,
)


def event(event_type, status="completed", trace_id=None, omission_reason=None, **attributes):
    return {
        "event_type": AgentEventType(event_type),
        "status": ExecutionStatus(status),
        "trace_id": trace_id,
        "omission_reason": omission_reason,
        "attributes": attributes,
    }


def turn(*events, **fields):
    return events, fields


def run(*turns, run_id="r1", started_at=START, status="completed", tenant_id=TENANT, **fields):
    """Turn N is `uN` and starts N hours into the run. Events are numbered `e0`, `e1`… across turns."""
    built_turns, built_events = [], []
    for number, (events, turn_fields) in enumerate(turns):
        at = started_at + timedelta(hours=number)
        defaults = {
            "ended_at": at,
            "user_request_redacted": f"Request {number}",
            "final_response_redacted": f"Response {number}",
            "request_state": EvidenceState.PRESENT,
            "response_state": EvidenceState.PRESENT,
        }
        built_turns.append(AgentTurn(f"u{number}", run_id, number, at, **{**defaults, **turn_fields}))
        for sequence, each in enumerate(events):
            built_events.append(AgentEvent(f"e{len(built_events)}", f"u{number}", sequence, at, **each))
    ended_at = None if status == "unknown" else built_turns[-1].ended_at if turns else started_at
    return AgentRunBundle(
        SourceSession(f"source-{run_id}", tenant_id),
        AgentRun(
            run_id, f"source-{run_id}", tenant_id, started_at, ExecutionStatus(status), ended_at, **fields
        ),
        tuple(built_turns),
        tuple(built_events),
    )
