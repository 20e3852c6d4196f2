"""Judges, rubrics and detectors. The code lives in `verdict`; these are its documented names."""

from verdict.domain.drift.text import (
    SemanticDriftDetector,
    SemanticDriftSignal,
    StructuralChecker,
    StructuralDriftSignal,
    StructuralSignal,
)
from verdict_eval.judge import DEFAULT_RUBRIC, Judge, JudgeEnsemble, Rubric, RubricDimension, load_rubric

__all__ = [
    "DEFAULT_RUBRIC",
    "Judge",
    "JudgeEnsemble",
    "Rubric",
    "RubricDimension",
    "SemanticDriftDetector",
    "SemanticDriftSignal",
    "StructuralChecker",
    "StructuralDriftSignal",
    "StructuralSignal",
    "load_rubric",
]
