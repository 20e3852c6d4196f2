"""Records for tests: valid by default, so that a test names only what it is about."""

from datetime import UTC, datetime, timedelta

from verdict.domain.runs.model import (
    AgentEvent,
    AgentEventType,
    AgentRun,
    AgentRunBundle,
    AgentTurn,
    SourceSession,
)
from verdict.domain.traces.model import Trace

TENANT = "acme"
START = datetime(2026, 12, 1, 9, tzinfo=UTC)


def trace(number=0, **fields):
    defaults = {
        "trace_id": f"t{number}",
        "started_at": START + timedelta(minutes=number),
        "tenant_id": TENANT,
        "provider": "openai",
        "request_model": "gpt-4o",
        "latency_ms": 500.0,
        "response_redacted": f"Answer {number}",
    }
    if "raw_messages" not in fields:
        defaults["prompt_redacted"] = f"Question {number}"
    return Trace(**{**defaults, **fields})


def bundle(run_id="r1", events=2, **run_fields):
    return AgentRunBundle(
        SourceSession("s1", TENANT),
        AgentRun(run_id, "s1", TENANT, START, **run_fields),
        (AgentTurn("u1", run_id, 0, START, user_request_redacted="Where is my order?"),),
        tuple(
            AgentEvent(f"e{n}", "u1", n, START, AgentEventType.TOOL_CALL, attributes={"tool_name": "lookup"})
            for n in range(events)
        ),
    )
