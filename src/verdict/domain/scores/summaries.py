"""What a series of scores adds up to, over a period and over time."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from verdict.domain.scores.model import Evaluator
from verdict.domain.scores.score import LABEL_RATER, Kind, Score, Series
from verdict.domain.values import percent

MAX_CATEGORIES = 8


class ScoreSums(Struct, frozen=True):
    """The scores of one step of time, and of one category if they have any. `start` is in microseconds."""

    start: int
    category: str | None
    count: int
    total: float


class CategoryCount(Struct, frozen=True):
    category: str
    count: int


class ScoreTotals(Struct, frozen=True):
    """`mean` is a flag's share of true. `categories` has the commonest first."""

    count: int
    mean: float | None
    categories: list[CategoryCount]

    @classmethod
    def of(cls, sums: Iterable[ScoreSums]) -> "ScoreTotals":
        counts: Counter[str | None] = Counter()
        total = 0.0
        for each in sums:
            counts[each.category] += each.count
            total += each.total
        named = [CategoryCount(name, count) for name, count in counts.most_common() if name is not None]
        return cls(counts.total(), total / counts[None] if counts[None] else None, named[:MAX_CATEGORIES])

    def share(self, category: str) -> float | None:
        found = sum(each.count for each in self.categories if each.category == category)
        return found / self.count if self.count else None


class ScoreSummary(ScoreTotals, frozen=True):
    """One series in one period. `given_by` is empty where all ordinary sources are counted together.

    `waiting` are its scores whose targets are not stored, which belong to no period.
    """

    key: str
    name: str
    kind: Kind | None
    lower_is_better: bool
    given_by: str
    waiting: int

    @property
    def text(self) -> str:
        if not self.count:
            return "none counted" if self.waiting else "no scores"
        if self.mean is None:
            return ", ".join(
                f"{each.category} {percent(each.count / self.count)}" for each in self.categories[:3]
            )
        return f"{percent(self.mean)} true" if self.kind is Kind.FLAG else f"mean {number_text(self.mean)}"


class ScoreStep(ScoreTotals, frozen=True):
    start: datetime


class ScoredCall(Struct, frozen=True):
    """A score, with the time of its target and the ID of the target's first call.

    `answer_trace_id` is the scored call, or else the last of the first call's request, which is what the user read.
    """

    score: Score
    target_at: datetime
    first_trace_id: str | None
    answer_trace_id: str | None


class ScoreHistory(Struct, frozen=True):
    """A series over time. `examples` are the worst, or the newest of a category."""

    summary: ScoreSummary
    steps: list[ScoreStep]
    step_hours: int
    examples: list[ScoredCall]


def number_text(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.3g}"


def judge_of(series: Series, evaluators: Iterable[Evaluator]) -> Evaluator | None:
    return next(
        (each for each in evaluators if series.rater and each.fingerprint.startswith(series.rater)), None
    )


def given_by(series: Series, evaluators: Iterable[Evaluator]) -> str:
    if judge := judge_of(series, evaluators):
        return judge.label
    if series.is_of_runs:
        return "agent runs"
    return {"": "", LABEL_RATER: "people's labels"}.get(series.rater, f"the judge {series.rater}")
