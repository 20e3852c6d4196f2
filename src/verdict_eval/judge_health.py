"""Testing a judge on examples with known answers."""

from verdict.adapters.judges.files import load_sentinel_set
from verdict.app.scores.sentinels import evaluate_judge_health
from verdict.domain.scores.calibration import EvaluatorHealthRecord, HealthStatus, SentinelExample

__all__ = [
    "EvaluatorHealthRecord",
    "HealthStatus",
    "SentinelExample",
    "evaluate_judge_health",
    "load_sentinel_set",
]
