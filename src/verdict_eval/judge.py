"""The LLM judge and its rubrics."""

from verdict.adapters.judges.files import load_rubric
from verdict.app.scores.judge import Judge, JudgeEnsemble
from verdict.domain.scores.judging import DEFAULT_RUBRIC, Rubric, RubricDimension

__all__ = ["DEFAULT_RUBRIC", "Judge", "JudgeEnsemble", "Rubric", "RubricDimension", "load_rubric"]
