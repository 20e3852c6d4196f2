"""Evidence of an agent's work: a run has turns, and a turn has events."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from verdict.domain.ids import LOCAL_TENANT

MAX_TURN_TEXT_BYTES = 4096
SDK_SOURCE = "verdict_sdk"
# The values of `token_usage_basis`: whether a turn's known counts cover all of its calls.
COMPLETE, PARTIAL, UNCERTAIN = "complete", "partial", "uncertain"


class ExecutionStatus(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


class EvidenceState(StrEnum):
    PRESENT = "present"
    MISSING = "missing"
    NOT_CAPTURED = "not_captured"
    NOT_APPLICABLE = "not_applicable"


class AgentEventType(StrEnum):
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
    """`attempts` is empty unless the run was opened more than once. Then it lists them all, oldest first."""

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
    """A model call links to its trace by `trace_id` and copies none of its text."""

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
    """A run with all of its evidence, or when written, with any part: storing adds and never removes."""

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
