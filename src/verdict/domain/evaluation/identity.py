"""An evaluator's identity: everything that decides its verdicts. Different identities are never pooled."""

import hashlib
from collections.abc import Sequence
from typing import Any, TypedDict

import msgspec

from verdict.domain.evaluation import prompt
from verdict.domain.evaluation.rubric import Rubric, RubricDimension
from verdict.domain.judgment import Evaluator, Judgment, evaluator_of


class Identity(TypedDict):
    """These are the identity fields of a Judgment."""

    evaluator_provider: str
    judge_models: list[str]
    rubric_name: str
    rubric_version: str
    evaluator_config: dict[str, Any]
    expected_dimensions: list[str]
    evaluator_fingerprint: str


def identity_of(
    provider: str,
    models: Sequence[str],
    rubric: Rubric,
    scored: Sequence[RubricDimension],
    config: dict[str, Any],
) -> Identity:
    asked = (
        prompt.PROTOCOL,
        prompt.MAX_FIELD_CHARACTERS,
        prompt.instructions(scored),
        prompt.reply_schema(scored),
    )
    behaviour = msgspec.json.encode((provider, models, rubric, config, asked), order="deterministic")
    return Identity(
        evaluator_provider=provider,
        judge_models=list(models),
        rubric_name=rubric.name,
        rubric_version=rubric.version,
        evaluator_config=config,
        expected_dimensions=[dimension.name for dimension in scored],
        evaluator_fingerprint=hashlib.sha256(behaviour).hexdigest(),
    )


def as_evaluator(identity: Identity) -> Evaluator:
    return evaluator_of(Judgment(**identity), None)
