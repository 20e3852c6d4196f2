"""Version 1 of the stable read model. Other packages depend on this exact shape: add a version, never a field."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec

from verdict.domain.runs.findings import AGENT_ANALYSIS_VERSION, analyze_agent_run
from verdict.domain.runs.model import AgentEvent, AgentEventType, AgentRunBundle
from verdict.domain.values import as_utc

AGENT_RUN_READ_SCHEMA_VERSION = "verdict.agent-run-read.v1"
SUPPORTED_AGENT_ANALYSIS_VERSIONS = frozenset({AGENT_ANALYSIS_VERSION})

MAX_TURNS = 1_000
_MAX_EVENTS = 1_500
_MAX_MODEL_CALLS = 16
_MAX_FINDINGS = 4
_MAX_JSON_BYTES = 262_144

ErrorCode = Literal["invalid_query", "read_unavailable", "invalid_read_model", "response_limit_exceeded"]


class VerdictReadError(RuntimeError):
    """A failed read. It says nothing but its code, so it can be shown to anyone."""

    def __init__(self, code: ErrorCode) -> None:
        super().__init__(code)
        self.code = code


@dataclass(frozen=True, slots=True)
class ModelCallRead:
    """One model call of a run."""

    event_id: str
    occurred_at: datetime
    status: str
    trace_id: str | None
    latency_ms: float | None


@dataclass(frozen=True, slots=True)
class FindingRead:
    """One finding of a run."""

    code: str
    severity: str
    witness_event_ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AgentRunRead:
    """A run with its first model calls and findings, and none of its text."""

    schema_version: str
    analysis_version: str
    tenant_id: str
    run_id: str
    started_at: datetime
    ended_at: datetime | None
    status: str
    model_call_count: int
    model_calls: tuple[ModelCallRead, ...]
    model_calls_truncated: bool
    finding_count: int
    findings: tuple[FindingRead, ...]
    findings_truncated: bool


def read_of(bundle: AgentRunBundle) -> AgentRunRead:
    if len(bundle.turns) > MAX_TURNS or len(bundle.events) > _MAX_EVENTS:
        raise VerdictReadError("invalid_read_model")
    calls = [event for event in bundle.events if event.event_type == AgentEventType.MODEL_CALL]
    calls.sort(key=lambda call: call.occurred_at)
    findings = analyze_agent_run(bundle).findings
    run = bundle.run
    return AgentRunRead(
        schema_version=AGENT_RUN_READ_SCHEMA_VERSION,
        analysis_version=AGENT_ANALYSIS_VERSION,
        tenant_id=run.tenant_id,
        run_id=run.run_id,
        started_at=as_utc(run.started_at),
        ended_at=run.ended_at and as_utc(run.ended_at),
        status=run.status.value,
        model_call_count=len(calls),
        model_calls=tuple(map(_model_call, calls[:_MAX_MODEL_CALLS])),
        model_calls_truncated=len(calls) > _MAX_MODEL_CALLS,
        finding_count=len(findings),
        findings=tuple(
            FindingRead(each.code, each.severity.value, each.evidence_event_ids)
            for each in findings[:_MAX_FINDINGS]
        ),
        findings_truncated=len(findings) > _MAX_FINDINGS,
    )


def agent_run_read_to_json(value: AgentRunRead) -> str:
    """A run as compact JSON, with sorted keys and times that end in Z."""
    if not isinstance(value, AgentRunRead):
        raise VerdictReadError("invalid_read_model")
    try:
        encoded = msgspec.json.encode(value, order="sorted")
    except (TypeError, ValueError):
        raise VerdictReadError("invalid_read_model") from None
    if len(encoded) > _MAX_JSON_BYTES:
        raise VerdictReadError("response_limit_exceeded")
    return encoded.decode()


def _model_call(event: AgentEvent) -> ModelCallRead:
    latency: Any = event.attributes.get("latency_ms")
    known = float(latency) if type(latency) in (int, float) and 0 <= latency < math.inf else None
    return ModelCallRead(event.event_id, as_utc(event.occurred_at), event.status.value, event.trace_id, known)
