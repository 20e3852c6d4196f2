"""What is measured on each pair of answers."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from verdict.domain.drift.frame import Floats
from verdict.domain.drift.model import TRACE_METRICS, Metric, judge_metric
from verdict.domain.replay.model import Answer, Pair
from verdict.domain.traces.checks import TraceChecks, check_trace
from verdict.domain.traces.filters import JUDGE_PREFIX, SCORE_PREFIX

REFUSALS = "refusal_signature"
TOOL_PREFIX = "tool."
PREFERRED = Metric("pairwise.preferred", "Preferred by the judge", "two verdicts", "down")
SCORER_ERROR = Metric("scorer_error", "Scorer failed", "an answer", "up")
_OF_ANSWERS = (
    Metric("invalid_tool_call", "Invalid tool calls", "a tool on offer", "up"),
    Metric("follows_schema", "Follows the schema", "a schema for its reply", "down"),
)
# An answer of only a tool call has none of these. It still counts, or a refusal in its place would be missed.
_OF_TEXT = ("response_empty", REFUSALS, "valid_json", "code_fence")
_MOST_KINDS = 20


class Column(Struct, frozen=True):
    """A metric's value in each pair, for the original and the candidate. Unknown is NaN."""

    metric: Metric
    values: Floats
    # A score that is a number, and neither a flag nor a measure with a unit.
    is_number: bool = False
    # Why finding no change would show nothing.
    blind: str | None = None

    @property
    def losses(self) -> Floats:
        """By how much the candidate is worse in each pair."""
        sign = {"up": 1, "down": -1, None: 0}[self.metric.worse]
        return np.nan_to_num(sign * (self.values[:, 1] - self.values[:, 0]))


def columns(pairs: Sequence[Pair], lower_is_better: Collection[str]) -> list[Column]:
    """The pairs must have both answers."""
    answers = [each for pair in pairs for each in (pair.original, pair.candidate) if each]
    checks = [check_trace(answer.as_trace(pairs[at // 2].call)) for at, answer in enumerate(answers)]
    return [*_checks(answers, checks), *_tools(answers), *_scores(answers, lower_is_better)]


def _column(metric: Metric, values: Sequence[Any], **more: Any) -> Column:
    return Column(metric, np.array(values, np.float64).reshape(-1, 2), **more)


def _answered(answers: Sequence[Answer], values: Sequence[Any]) -> list[Any]:
    return [None if answer.error else bool(value) for answer, value in zip(answers, values, strict=True)]


def _checks(answers: Sequence[Answer], checks: Sequence[TraceChecks]) -> Iterator[Column]:
    unreadable = sum(each.response_empty is not None and each.refusal_signature is None for each in checks)
    for metric in TRACE_METRICS:
        holders: Sequence[Any] = checks if metric.name in TraceChecks.__struct_fields__ else answers
        values = [getattr(each, metric.name, None) for each in holders]
        is_blind = metric.name == REFUSALS and 2 * unreadable > len(checks)
        yield _column(
            metric,
            _answered(answers, values) if metric.name in _OF_TEXT else values,
            blind="most answers are in a language that the rules do not know" if is_blind else None,
        )
    for metric in _OF_ANSWERS:
        values = [getattr(each, metric.name) for each in answers]
        # Calls without tools or a schema would dilute the rate, and hide a loss within the margin.
        applies = np.repeat([pair != (None, None) for pair in zip(values[::2], values[1::2], strict=True)], 2)
        if applies.any():
            known = _answered(answers, values)
            yield _column(
                metric, [each if counts else None for each, counts in zip(known, applies, strict=True)]
            )


def _tools(answers: Sequence[Answer]) -> Iterator[Column]:
    chosen = [{call.name for call in each.tool_calls} for each in answers]
    for name, _ in Counter(name for names in chosen for name in sorted(names)).most_common(_MOST_KINDS):
        metric = Metric(TOOL_PREFIX + name, f"Chose the tool {name}", "an answer")
        yield _column(metric, _answered(answers, [name in names for names in chosen]))


def _scores(answers: Sequence[Answer], lower_is_better: Collection[str]) -> Iterator[Column]:
    for key in dict.fromkeys(key for each in answers for key in each.scores):
        values = [each.scores.get(key) for each in answers]
        name = key.removeprefix(SCORE_PREFIX)
        if key == PREFERRED.name:
            yield _column(PREFERRED, values)
        elif key == SCORER_ERROR.name:
            yield _column(SCORER_ERROR, _answered(answers, values))
        elif key.startswith(JUDGE_PREFIX):
            yield _column(judge_metric(key.removeprefix(JUDGE_PREFIX).removesuffix(".pass")), values)
        elif any(isinstance(each, str) for each in values):
            kinds = Counter(str(each) for each in values if each is not None)
            for kind, _ in kinds.most_common(_MOST_KINDS):
                metric = Metric(f"{key}.{kind}", f"Score ({name}={kind})", "a score")
                yield _column(metric, [None if each is None else str(each) == kind for each in values])
        else:
            metric = Metric(key, f"Score ({name})", "a score", "up" if name in lower_is_better else "down")
            yield _column(metric, values, is_number=any(each not in (None, 0, 1) for each in values))
