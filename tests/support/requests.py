"""Requests and sessions for tests: spans and calls placed in milliseconds after START."""

from datetime import timedelta

from tests.support.records import START, TENANT, trace
from verdict.domain.traces.model import Document, SpanRecord, WorkKind
from verdict.domain.values import hash_user


def at(milliseconds):
    return START + timedelta(milliseconds=milliseconds)


def span(span_id, parent=None, start=0, length=100, request_id="req", **fields):
    timing = {"started_at": at(start), "ended_at": at(start + length), "duration_ms": length}
    named = {"name": span_id, "tenant_id": TENANT, **timing, **fields}
    return SpanRecord(span_id, parent_span_id=parent, request_id=request_id, **named)


def call(trace_id, parent=None, start=0, length=100, request_id="req", **fields):
    named = {"started_at": at(start), "latency_ms": length, "step": parent, **fields}
    return trace(trace_id=trace_id, parent_span_id=parent, request_id=request_id, **named)


def chat(session_id, turns, start=0, **fields):
    """One call a second, each with the whole history."""
    history = [{"role": "system", "content": "Be brief."}]
    for n in range(turns):
        history = [*history, {"role": "user", "content": f"Question {n}"}]
        said = {"raw_messages": history, "response_redacted": f"Answer {n}", "session_id": session_id}
        yield call(
            f"{session_id}-{n}", None, start + 1000 * n, request_id=f"{session_id}-r{n}", **said, **fields
        )
        history = [*history, {"role": "assistant", "content": f"Answer {n}"}]


def wide(request_id, spans, start=0):
    """A root, and under it steps that each hold a tool's span and a call."""
    yield span(request_id, None, start, 10 * spans, request_id, name="research")
    for n in range(spans // 2):
        step, begun = f"{request_id}-s{n}", start + 20 * n
        yield span(step, request_id, begun, 20, request_id, name="look up")
        yield span(f"{step}-tool", step, begun, 5, request_id, name="search", output_redacted="Found. " * 40)
        yield call(f"{step}-call", step, begun + 6, 12, request_id, step="look up", cost_usd=0.001)


def support_request():
    """A router, a retriever and an answer, of which the first try fails."""
    who = {"session_id": "c-7", "user_id_hash": hash_user("ada")}
    asked = [{"role": "user", "content": "Where is my refund?"}]
    found = (Document("Refunds take five days.", "policy.md", 0.91),)
    return [
        span("req", None, 0, 2000, name="support", **who),
        span("route", "req", 0, 300, **who),
        call(
            "routing",
            "route",
            10,
            280,
            raw_messages=asked,
            response_redacted="billing",
            cost_usd=0.001,
            **who,
        ),
        span(
            "retrieve",
            "req",
            300,
            200,
            kind=WorkKind.RETRIEVAL,
            input_redacted="refund",
            documents=found,
            **who,
        ),
        span("answer", "req", 500, 1500, **who),
        call(
            "first-try",
            "answer",
            510,
            400,
            raw_messages=asked,
            response_redacted=None,
            error="Overloaded",
            **who,
        ),
        call(
            "retry",
            "answer",
            950,
            1000,
            raw_messages=asked,
            response_redacted="On Friday.",
            cost_usd=0.02,
            **who,
        ),
    ]
