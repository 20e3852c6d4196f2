"""The names at the top of the `verdict` package."""

from verdict.domain.drift.legacy import DriftRun, DriftSignal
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
from verdict.domain.scores.model import Judgment
from verdict.domain.traces.context import workload_context
from verdict.domain.traces.model import Trace
from verdict.entrypoints.sdk.agents.run import agent_run
from verdict.entrypoints.sdk.client import VerdictClient
from verdict.entrypoints.sdk.contexts import (
    clear_context,
    context,
    intent_context,
    model_call_context,
    set_context,
    trace_context,
)
from verdict.entrypoints.sdk.replay import replay
from verdict.entrypoints.sdk.scores import score
from verdict.entrypoints.sdk.setup import flush, get_client, init, shutdown
from verdict.entrypoints.sdk.spans import current_span, span, trace

__all__ = [
    "AgentEvent",
    "AgentEventType",
    "AgentRun",
    "AgentRunBundle",
    "AgentTurn",
    "DriftRun",
    "DriftSignal",
    "EvidenceState",
    "ExecutionStatus",
    "Judgment",
    "PrivacyClassification",
    "SourceSession",
    "Trace",
    "VerdictClient",
    "agent_run",
    "clear_context",
    "context",
    "current_span",
    "flush",
    "get_client",
    "init",
    "intent_context",
    "model_call_context",
    "replay",
    "score",
    "set_context",
    "shutdown",
    "span",
    "trace",
    "trace_context",
    "workload_context",
]
