"""Which evaluators ask the same question, and so share people's labels."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from verdict.domain.evaluation.identity import identity_of
from verdict.domain.evaluation.labels import Label
from verdict.domain.evaluation.rubric import DEFAULT_RUBRIC, Rubric
from verdict.domain.judgment import Judgment


class Questions:
    """The wording of a tenant's evaluators, which are named by fingerprint.

    `rubrics` are those that runs recorded. Any other evaluator has one of its judgments in `samples`.
    `first_judged` has the evaluators from before labels named theirs.
    """

    def __init__(
        self, rubrics: Mapping[str, Rubric], samples: Iterable[Judgment], first_judged: Mapping[str, datetime]
    ) -> None:
        candidates = {DEFAULT_RUBRIC, *rubrics.values()}
        self._samples = {each.evaluator_fingerprint: each for each in samples}
        self._first_judged = first_judged
        self._rubrics = dict(rubrics) | {
            fingerprint: rubric
            for fingerprint, sample in self._samples.items()
            for rubric in candidates
            if _was_judged_by(sample, rubric)
        }

    def wording(self, fingerprint: str) -> dict[str, str]:
        """What a pass means on each dimension. Empty if that is not known."""
        rubric = self._rubrics.get(fingerprint)
        return {each.name: each.description for each in rubric.dimensions} if rubric else {}

    def are_same(self, one: str, other: str, dimension: str) -> bool:
        if one == other:
            return True
        first, second = (self.wording(each).get(dimension, "").split() for each in (one, other))
        if first or second:
            return first == second
        return (
            one in self._samples
            and other in self._samples
            and _share_a_rubric(self._samples[one], self._samples[other])
        )

    def counts_for(self, label: Label, fingerprint: str) -> bool:
        """A label that names no evaluator answers the questions that had been asked when it was given."""
        asked = [each for each, since in self._first_judged.items() if since <= label.labelled_at]
        askers = [label.evaluator_fingerprint] if label.evaluator_fingerprint else asked or self._first_judged
        return any(self.are_same(each, fingerprint, label.dimension) for each in askers)


def _was_judged_by(judgment: Judgment, rubric: Rubric) -> bool:
    """A fingerprint covers the rubric's text, so it can confirm a guess."""
    scored = [each for each in rubric.dimensions if each.name in judgment.expected_dimensions]
    guess = identity_of(
        judgment.evaluator_provider, judgment.judge_models, rubric, scored, judgment.evaluator_config
    )
    return guess["evaluator_fingerprint"] == judgment.evaluator_fingerprint


def _share_a_rubric(one: Judgment, other: Judgment) -> bool:
    """Two judges that name the same rubric are believed. One judge with two fingerprints had two wordings."""
    rubrics = [(each.rubric_name, each.rubric_version, each.expected_dimensions) for each in (one, other)]
    judges = [(each.evaluator_provider, each.judge_models, each.evaluator_config) for each in (one, other)]
    return rubrics[0] == rubrics[1] and judges[0] != judges[1]
