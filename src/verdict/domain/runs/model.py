"""The record of an agent's work: a run has turns, and a turn has events."""

import asyncio
import concurrent.futures
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from verdict.domain.traces.model import Operation, Trace
from verdict.domain.values import LOCAL_TENANT

MAX_TURN_TEXT_BYTES = 4096
SDK_SOURCE = "verdict_sdk"
# The values of `token_usage_basis`: whether a turn's known counts cover all of its calls.
COMPLETE, PARTIAL, UNCERTAIN = "complete", "partial", "uncertain"

PROVENANCE = "verdict:sdk"
CONTENT_NOT_CAPTURED = "content_capture_disabled"

_CANCELLATIONS = (asyncio.CancelledError, concurrent.futures.CancelledError, KeyboardInterrupt, GeneratorExit)
_TOKENS = (
    *("input_tokens", "cached_input_tokens", "cache_write_input_tokens"),
    *("output_tokens", "reasoning_output_tokens"),
)
_SUMMARY = ("provider", "request_model", "response_model", "finish_reason", "latency_ms", *_TOKENS)


class ExecutionStatus(StrEnum):
    """How a run, turn or event ended."""

    COMPLETED = "completed"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


class EvidenceState(StrEnum):
    """Whether a turn's request or response was captured, and if not, why."""

    PRESENT = "present"
    MISSING = "missing"
    NOT_CAPTURED = "not_captured"
    NOT_APPLICABLE = "not_applicable"


class AgentEventType(StrEnum):
    """The kinds of step that an agent's turn is made of."""

    INSTRUCTION = "instruction"
    CONTEXT = "context"
    MODEL_CALL = "model_call"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    COMMAND = "command"
    TEST_RESULT = "test_result"
    ARTIFACT = "artifact"
    RETRY = "retry"
    SUBAGENT = "subagent"
    FEEDBACK = "feedback"
    OUTCOME = "outcome"


class PrivacyClassification(StrEnum):
    """Whether an event holds only metadata, holds redacted content, or had its content left out."""

    METADATA = "metadata"
    REDACTED = "redacted"
    OMITTED = "omitted"


class SourceSession(Struct, frozen=True):
    """Where a run's evidence came from. Only a hash of the location is kept."""

    source_session_id: str
    tenant_id: str = LOCAL_TENANT
    source_kind: str = SDK_SOURCE
    source_locator_hash: str | None = None
    started_at: datetime | None = None
    observed_at: datetime | None = None
    ended_at: datetime | None = None


class Attempt(Struct, frozen=True):
    """One opening of a run."""

    started_at: datetime
    status: ExecutionStatus = ExecutionStatus.UNKNOWN
    ended_at: datetime | None = None


class AgentRun(Struct, frozen=True):
    """One execution of an agent. `attempts` is empty unless it was opened more than once, and then lists all."""

    run_id: str
    source_session_id: str
    tenant_id: str
    started_at: datetime
    status: ExecutionStatus = ExecutionStatus.UNKNOWN
    ended_at: datetime | None = None
    agent_name: str | None = None
    agent_version: str | None = None
    configuration_fingerprint: str | None = None
    session_id: str | None = None
    parent_run_id: str | None = None
    service_name: str | None = None
    environment: str | None = None
    instance_id: str | None = None
    attempts: tuple[Attempt, ...] = ()


class AgentTurn(Struct, frozen=True):
    """One request to an agent, and its final response."""

    turn_id: str
    run_id: str
    sequence: int
    started_at: datetime
    status: ExecutionStatus = ExecutionStatus.UNKNOWN
    ended_at: datetime | None = None
    user_request_redacted: str | None = None
    final_response_redacted: str | None = None
    request_state: EvidenceState = EvidenceState.NOT_CAPTURED
    response_state: EvidenceState = EvidenceState.NOT_CAPTURED
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_output_tokens: int | None = None
    total_tokens: int | None = None
    token_usage_basis: str | None = None
    request_truncated: bool = False
    response_truncated: bool = False
    user_id_hash: str | None = None


class AgentEvent(Struct, frozen=True):
    """One step of a turn. A model call links to its trace by `trace_id`, and copies none of its text."""

    event_id: str
    turn_id: str
    sequence: int
    occurred_at: datetime
    event_type: AgentEventType
    status: ExecutionStatus = ExecutionStatus.UNKNOWN
    provenance: str = ""
    attributes: dict[str, Any] = {}
    privacy_classification: PrivacyClassification = PrivacyClassification.METADATA
    omission_reason: str | None = None
    trace_id: str | None = None
    producer_id: str | None = None
    producer_sequence: int | None = None
    parent_event_id: str | None = None


class AgentRunBundle(Struct, frozen=True):
    """A run with its turns and events. A write may bring any part of them: storing adds and never removes."""

    session: SourceSession
    run: AgentRun
    turns: tuple[AgentTurn, ...] = ()
    events: tuple[AgentEvent, ...] = ()

    @property
    def tenant_id(self) -> str:
        return self.run.tenant_id


def supersedes(new: AgentRun | AgentTurn, old: AgentRun | AgentTurn | None) -> bool:
    """Whether `new` should replace `old`. A record from before the end, delivered late, does not reopen it."""
    return old is None or (new != old and (new.ended_at is not None or old.ended_at is None))


class _Turn(AgentTurn, frozen=True):
    events: list[AgentEvent] = []


class _Contents(Struct, frozen=True):
    turns: list[_Turn]
    session: SourceSession | None = None


def nest(bundle: AgentRunBundle) -> dict[str, Any]:
    """A run as exports show it: it holds its session and turns, and each turn holds its events."""
    events: dict[str, list[AgentEvent]] = defaultdict(list)
    for event in bundle.events:
        events[event.turn_id].append(event)
    turns = [{**asdict(turn), "events": events[turn.turn_id]} for turn in bundle.turns]
    return {**asdict(bundle.run), "session": bundle.session, "turns": turns}


def unnest(nested: dict[str, Any]) -> AgentRunBundle:
    """The inverse of `nest`. Raises msgspec.ValidationError, naming the field, if this is not a run."""
    run = msgspec.convert({**nested, "tenant_id": nested.get("tenant_id") or LOCAL_TENANT}, AgentRun)
    contents = msgspec.convert(nested, _Contents)
    return AgentRunBundle(
        session=contents.session or SourceSession(run.source_session_id),
        run=run,
        turns=tuple(AgentTurn(*msgspec.structs.astuple(turn)[:-1]) for turn in contents.turns),
        events=tuple(event for turn in contents.turns for event in turn.events),
    )


def exit_status(error: BaseException | None) -> ExecutionStatus:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return ExecutionStatus.COMPLETED
    if isinstance(error, TimeoutError):
        return ExecutionStatus.TIMED_OUT
    return ExecutionStatus.CANCELLED if isinstance(error, _CANCELLATIONS) else ExecutionStatus.FAILED


def exit_code_status(exit_code: int | None) -> ExecutionStatus:
    if exit_code is None:
        return ExecutionStatus.UNKNOWN
    return ExecutionStatus.FAILED if exit_code else ExecutionStatus.COMPLETED


def call_status(trace: Trace) -> ExecutionStatus:
    if not trace.error:
        return ExecutionStatus.COMPLETED
    cancelled = trace.error.partition(":")[0] in (kind.__name__ for kind in _CANCELLATIONS)
    return ExecutionStatus.CANCELLED if cancelled else ExecutionStatus.FAILED


def call_summary(trace: Trace) -> dict[str, Any]:
    """A call's figures, for its event. The error stays with the trace, since it can quote the prompt."""
    known = {name: value for name in _SUMMARY if (value := getattr(trace, name)) is not None}
    return {"operation": str(trace.operation), **known}


def turn_usage(summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A turn's token fields. Each is known only if every one of its calls reported it."""
    # An embedding has input alone, which is not the same as an unknown output.
    unused = dict.fromkeys(_TOKENS[1:], 0)
    summaries = [unused | each if each["operation"] == Operation.EMBEDDINGS else each for each in summaries]
    usage: dict[str, Any] = {
        name: sum(summary[name] for summary in summaries) if all(name in each for each in summaries) else None
        for name in (_TOKENS if summaries else ())
    }
    sides = usage.get("input_tokens"), usage.get("output_tokens")
    basis = COMPLETE if None not in sides else None if sides == (None, None) else PARTIAL
    return {
        **usage,
        "total_tokens": None if None in sides else sum(filter(None, sides)),
        "token_usage_basis": basis,
    }


def with_value(facts: dict[str, Any], value: Any) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Adds a value to an event's facts if it is a flag or a number, else to its content, which may be left out."""
    return ({**facts, "value": value}, None) if isinstance(value, int | float) else (facts, {"value": value})
