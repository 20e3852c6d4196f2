from verdict.adapters.judges.files import load_rubric
from verdict.app.evaluation.judge import Judge, JudgeEnsemble
from verdict.domain.evaluation.rubric import DEFAULT_RUBRIC, Rubric, RubricDimension

__all__ = ["DEFAULT_RUBRIC", "Judge", "JudgeEnsemble", "Rubric", "RubricDimension", "load_rubric"]
