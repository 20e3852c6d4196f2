"""The records that Verdict stores."""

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
from verdict.domain.scores.calibration import EvaluatorHealthRecord
from verdict.domain.scores.model import DimensionScore, Judgment, JudgmentStatus
from verdict.domain.traces.model import Operation, SpanRecord, ToolCall, Trace
from verdict.domain.values import Verdict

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
