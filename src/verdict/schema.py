"""The records that Verdict stores."""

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
from verdict.domain.evaluation.health import EvaluatorHealthRecord
from verdict.domain.judgment import DimensionScore, Judgment, JudgmentStatus, Verdict
from verdict.domain.legacy_drift import DriftRun, DriftSignal
from verdict.domain.span import SpanRecord
from verdict.domain.trace import Operation, ToolCall, Trace

__all__ = [
    "AgentEvent",
    "AgentEventType",
    "AgentRun",
    "AgentRunBundle",
    "AgentTurn",
    "DimensionScore",
    "DriftRun",
    "DriftSignal",
    "EvaluatorHealthRecord",
    "EvidenceState",
    "ExecutionStatus",
    "Judgment",
    "JudgmentStatus",
    "Operation",
    "PrivacyClassification",
    "SourceSession",
    "SpanRecord",
    "ToolCall",
    "Trace",
    "Verdict",
]
