"""A trace is one call to a model. A span times a piece of the application's own work."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.values import new_id, utc_now

RELEASE_TAG = "release"
PROMPT_VERSION_TAG = "prompt_version"
WORKLOAD_TAG = "verdict.workload"
INTENT_TAG = "verdict.intent_key"
AGENT_RUN_TAG = "verdict.agent_run_id"
AGENT_VERSION_TAG = "verdict.agent_version"
STREAM_COMPLETION_TAG = "verdict.stream_completion"
SOURCE_TAG = "verdict.source"
USAGE_TAG = "verdict.token_usage"
# "true" if the provider declared the response a refusal.
REFUSAL_TAG = "verdict.refusal"
# "unknown" if the source cannot say whether a call failed, as a table without an error column cannot.
OUTCOME_TAG = "verdict.outcome"
# The argument with which a request named earlier messages that the provider holds, and that the trace lacks.
HELD_CONTEXT_TAG = "verdict.held_context"

# The service of an application that named none.
UNKNOWN_SERVICE = "unknown-service"
# Far above any real count, time or cost, and low enough that sums fit in 64 bits.
MAX_AMOUNT = 10**12

AGENT_WORKLOAD = "agent"
JUDGE_WORKLOAD = "judge"
# Calls that Verdict makes itself, which say nothing about the application.
INTERNAL_WORKLOADS = (JUDGE_WORKLOAD, "paired_replay")

LINK_STATUS = "verdict.link_status"

_FOUND_VERSION = re.compile(r"pv-[0-9a-f]{10}")


class Operation(StrEnum):
    CHAT = "chat"
    TEXT_COMPLETION = "text_completion"
    EMBEDDINGS = "embeddings"


class CostSource(StrEnum):
    """Which prices an estimate came from. A cost that the call's source reported has none."""

    ESTIMATED = "estimated"
    ESTIMATED_OWN_PRICES = "estimated_own_prices"


class ToolCall(Struct, frozen=True):
    """A tool that the model asked for in its response."""

    name: str
    arguments: Any = None
    call_id: str | None = None

    @property
    def arguments_or_empty(self) -> Any:
        return {} if self.arguments is None else self.arguments


class RegistryLabel(Struct, frozen=True):
    """The cluster that the active version gives a stored trace.

    With no cluster and no reason, it is not assigned yet.
    """

    version_id: str
    cluster_id: str | None = None
    display_name: str | None = None
    reason: str | None = None
    own_cluster_id: str | None = None


class Trace(Struct, frozen=True):
    """One call to a model, and the only record that holds its text.

    An unknown value is None, never zero. Input tokens include cached ones, and output tokens include reasoning.
    """

    trace_id: str = field(default_factory=new_id)
    started_at: datetime = field(default_factory=utc_now)
    ended_at: datetime | None = None
    provider: str | None = None
    operation: Operation = Operation.CHAT
    request_model: str | None = None
    response_model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    finish_reason: str | None = None
    error: str | None = None
    latency_ms: float | None = None
    prompt_redacted: str | None = None
    response_redacted: str | None = None
    raw_messages: list[Any] | None = None
    tenant_id: str | None = None
    session_id: str | None = None
    user_id_hash: str | None = None
    cluster_id: str | None = None
    tags: dict[str, str] = {}
    cost_usd: float | None = None
    parent_span_id: str | None = None
    service_name: str | None = None
    environment: str | None = None
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    reasoning_output_tokens: int | None = None
    time_to_first_token_ms: float | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    system_prompt_fingerprint: str | None = None
    response_id: str | None = None
    registry_label: RegistryLabel | None = None
    cost_source: CostSource | None = None
    request_id: str | None = None
    # The name of the innermost span around the call.
    step: str | None = None
    # What the request offered and asked for beside its messages, in the provider's own shape and names.
    tool_definitions: list[Any] | None = None
    response_format: Any = None
    model_settings: dict[str, Any] | None = None
    # The name that the application gave, else the ID of the version that the store found.
    prompt_version: str | None = None

    @property
    def model(self) -> str | None:
        """The model that answered, else the one that was asked for."""
        return self.response_model or self.request_model

    @property
    def workload(self) -> str | None:
        return self.tags.get(WORKLOAD_TAG)

    @property
    def cluster_name(self) -> str | None:
        """The cluster, as people know it."""
        return self.registry_label.display_name if self.registry_label else self.cluster_id


def labelled(trace: Trace, label: RegistryLabel | None) -> Trace:
    """A trace as readers see it: `cluster_id` follows the active version, and the label keeps the stored one."""
    return replace(trace, cluster_id=label.cluster_id, registry_label=label) if label else trace


def unlabelled(trace: Trace) -> Trace:
    """The inverse of `labelled`, for storing. A `cluster_id` that was edited since it was read is kept."""
    if not isinstance(label := trace.registry_label, RegistryLabel):
        return trace
    own = label.own_cluster_id if trace.cluster_id == label.cluster_id else trace.cluster_id
    return replace(trace, cluster_id=own, registry_label=None)


def is_found_version(version: str | None) -> bool:
    """Whether a prompt version was found from the traffic, and not named by the application."""
    return bool(version and _FOUND_VERSION.fullmatch(version))


def unit_of(trace: Trace) -> str:
    """The independent unit that statistics count a call in: its conversation, else its agent run, else itself."""
    return conversation(trace.session_id, trace.tags.get(AGENT_RUN_TAG)) or f"trace:{trace.trace_id}"


def conversation(session_id: str | None, run_id: str | None) -> str | None:
    """The independent unit that a run shares with its calls, if they have a session or a run ID."""
    if session_id:
        return f"session:{session_id}"
    return f"run:{run_id}" if run_id else None


class WorkKind(StrEnum):
    """What a span did."""

    STEP = "step"
    AGENT = "agent"
    TOOL = "tool"
    RETRIEVAL = "retrieval"


class Document(Struct, frozen=True, omit_defaults=True):
    """A passage that a span retrieved. `source` is its ID, path or address."""

    text: str | None = None
    source: str | None = None
    score: float | None = None


class SpanRecord(Struct, frozen=True):
    """A timed piece of the application's own work.

    `request_id` is the ID of its outermost span, maybe itself, or else the trace ID of the telemetry that it came in.
    Its parent may not be stored.
    """

    span_id: str = field(default_factory=new_id)
    name: str = ""
    trace_id: str | None = None
    parent_name: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    ended_at: datetime | None = None
    duration_ms: float | None = None
    attributes: dict[str, Any] = {}
    error: str | None = None
    tenant_id: str | None = None
    request_id: str | None = None
    session_id: str | None = None
    user_id_hash: str | None = None
    parent_span_id: str | None = None
    kind: WorkKind = WorkKind.STEP
    input_redacted: str | None = None
    output_redacted: str | None = None
    documents: tuple[Document, ...] = ()


def unlinked(span: SpanRecord, status: str) -> SpanRecord:
    """The span without its trace, saying why, so that it never points at nothing."""
    return replace(span, trace_id=None, attributes={**span.attributes, LINK_STATUS: status})
