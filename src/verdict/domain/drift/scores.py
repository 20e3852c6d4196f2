"""Scores as rates that comparisons and monitors can test, however late they arrive."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from verdict.domain.drift.frame import RUN_COLUMN, Floats, Ints, LabelColumn, Mask, MetricFrame, Sides
from verdict.domain.drift.lateness import Delays, Lateness, draws
from verdict.domain.drift.model import NEGATIVE_FEEDBACK, JudgeCoverage, Metric, judge_metric, outcome_metric
from verdict.domain.drift.parts import Parts
from verdict.domain.runs.findings import NEGATIVE_KINDS
from verdict.domain.scores.model import Evaluator, JudgmentStatus, source_of
from verdict.domain.scores.run_events import FEEDBACK
from verdict.domain.scores.score import LABEL_RATER, Kind, Score, Series, SeriesPart
from verdict.domain.scores.summaries import MAX_CATEGORIES, judge_of
from verdict.domain.traces.filters import SCORE_PREFIX, Operator, parse_filter, term_text

# A number is cut where about these shares of the first scores are on the bad side.
# A mean can fall through any of them: fewer fives and more fours show only at the last.
_CUTS = {"": 0.4, ".worst": 0.08, ".best": 0.8}
SCORES_FOR_CUTS = 1000
# Runs may name their outcomes freely, so only this many of the commonest names are tested.
MOST_RUN_SERIES = 30
# A label goes on with the filter for its hits.
_LABEL = "Share with "


class ScoreValues(Struct, frozen=True):
    """The scores of one series. Times are microseconds.

    Each is on the call or run at `rows`. The row of a request or session that has neither is its time, negated.
    An undecided verdict has no number, and its word as the category.
    """

    rows: Ints
    target_at: Ints
    given_at: Ints
    numbers: Floats
    categories: LabelColumn
    # Which of the rows are runs.
    on_runs: Mask

    def category_counts(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in self.categories.positions() if name is not None}

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> "ScoreValues":
        """Each row has one value for each field. The last is whether it counts with no call. Row 0 is left out."""
        table = np.fromiter((tuple(each) for each in rows if each[0]), np.dtype("i8, i8, i8, f8, O, ?"))
        at, target_at, given_at, numbers = (table[f"f{field}"].copy() for field in range(4))
        return cls(at, target_at, given_at, numbers, LabelColumn.of(table["f4"]), table["f5"] & (at > 0))

    @classmethod
    def joined(cls, parts: Sequence["ScoreValues"]) -> "ScoreValues":
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.target_at for part in parts]),
            np.concatenate([part.given_at for part in parts]),
            np.concatenate([part.numbers for part in parts]),
            LabelColumn.joined([part.categories for part in parts]),
            np.concatenate([part.on_runs for part in parts]),
        )


class ScoreRate(Struct, frozen=True):
    """A metric, with the row of each score that counts and whether it is a hit.

    A judge's has its `question`, and the rows of the verdicts that were unclear and of those that failed.
    """

    metric: Metric
    rows: Ints
    hits: Mask
    question: str = ""
    undecided: tuple[Ints, ...] = ()

    def columns(self, facts: MetricFrame) -> dict[str, Floats]:
        """The columns that the metric reads, for these calls and runs."""
        own, at = positions_in(facts, self.rows)
        hits, scored = np.zeros((2, len(facts)), np.float32)
        np.add.at(hits, at[self.hits[own]], np.float32(1))
        np.add.at(scored, at, np.float32(1))
        if self.metric.out_of:
            return {self.metric.name: hits, self.metric.out_of: scored}
        return {self.metric.name: np.where(scored, hits, np.float32("nan"))}


class ScoreRule(Struct, frozen=True):
    """A metric, and what makes a score one of its hits: being true, reaching a cut, or being one of some categories."""

    metric: Metric
    relation: Operator
    value: float | tuple[str, ...]
    question: str = ""

    @classmethod
    def of_question(cls, question: str) -> "ScoreRule":
        return cls(judge_metric(question), "=", 1, question)

    def decided(self, values: ScoreValues) -> Mask:
        return np.isin(values.numbers, (0, 1)) if self.question else np.ones(len(values.rows), bool)

    def hits(self, values: ScoreValues) -> Mask:
        if isinstance(self.value, tuple):
            return np.asarray(np.any([values.categories.having(each) for each in self.value], axis=0))
        return values.numbers > self.value if self.relation == ">" else values.numbers >= self.value

    def delays(self, values: ScoreValues) -> Delays:
        return Delays.of(values.target_at, values.given_at, self.hits(values))

    def shares(self, lateness: Lateness, target_at: Ints) -> list[Floats]:
        """The parts of the misses and of the hits that count so far, for targets of these times.

        Good scores are never held back, so that a wrong guess about lateness cannot raise an alarm. Nor is any
        of `judge.*` or `agent.*`, which are rates of all that is stored.
        """
        return [
            np.ones(len(target_at))
            if self.metric.worse == good or not self.metric.name.startswith(SCORE_PREFIX)
            else lateness.share(target_at, of_hits=of_hits)
            for of_hits, good in ((False, "up"), (True, "down"))
        ]

    def rate(self, parts: Sequence[ScoreValues]) -> ScoreRate:
        lateness = Lateness.of([self.delays(part) for part in parts])
        found = [(np.empty(0, np.int64), np.empty(0, bool), np.empty(0, np.int64), np.empty(0, np.int64))]
        for part in parts:
            hits, decided = self.hits(part), self.decided(part)
            of_misses, of_hits = self.shares(lateness, part.target_at)
            counted = decided & (draws(part.rows) < np.where(hits, of_hits, of_misses))
            failed = ~decided & part.categories.having(JudgmentStatus.ERROR)
            found.append(
                (part.rows[counted], hits[counted], part.rows[~decided & ~failed], part.rows[failed])
            )
        rows, hits, *undecided = map(np.concatenate, zip(*found, strict=True))
        of_runs = 2 * sum(part.on_runs.sum() for part in parts) > sum(len(part.rows) for part in parts)
        return ScoreRate(
            replace(self.metric, of_runs=bool(of_runs)), rows, hits, self.question, tuple(undecided)
        )


def positions_in(facts: MetricFrame, rows: Ints) -> tuple[Mask, NDArray[np.intp]]:
    """Which of the rows are in the frame, and where."""
    order = np.argsort(facts.rows, kind="stable")
    # The last entry stands for rows beyond the frame's.
    known = np.append(facts.rows[order], np.iinfo(np.int64).max)
    at = np.searchsorted(known, rows)
    own = known[at] == rows
    return own, order[at[own]]


def commonest(counts: Iterable[Mapping[str, int]]) -> list[str]:
    total = Counter[str]()
    for each in counts:
        total.update(each)
    return sorted(total, key=lambda name: (-total[name], name))[:MAX_CATEGORIES]


def watched(
    series: Sequence[Series], evaluators: Sequence[Evaluator], evaluator: str
) -> dict[str, SeriesPart]:
    """The series that are tested, by the start of their metrics' names. They leave out the verdicts of `evaluator`.

    People choose what to label, and a fake judge invents its verdicts.
    A judge has the plain name only if neither an ordinary source nor an earlier judge uses it.
    """
    named: dict[str, SeriesPart] = {}
    for each in sorted(series, key=lambda each: bool(each.rater)):
        judge = judge_of(each, evaluators)
        if each.kind and each.rater != LABEL_RATER and not (judge and judge.synthetic):
            plain = rule.metric.name if (rule := _run_rule(each)) else SCORE_PREFIX + each.name
            part = SeriesPart(**asdict(each), evaluator=evaluator)
            named[SCORE_PREFIX + each.key if plain in named else plain] = part
    return named


def without_score_metrics(named: Mapping[str, SeriesPart]) -> dict[str, SeriesPart]:
    """What a monitor of cohorts watches: `judge.*` and `agent.*`."""
    return {name: each for name, each in named.items() if not name.startswith(SCORE_PREFIX)}


def asked(evaluator: str, questions: Iterable[str], *, top_ups: bool = False) -> dict[str, SeriesPart]:
    """An evaluator's verdicts on calls, by the names of their metrics."""
    return {
        judge_metric(name).name: SeriesPart(
            Score(name, True, source=source_of(evaluator)).series,
            name,
            Kind.FLAG,
            False,
            evaluator,
            True,
            top_ups,
        )
        for name in questions
    }


def score_metric(name: str, label: str) -> Metric:
    return Metric(name, label, "score", out_of=f"scored.{name}", of_runs=False)


def score_rules(
    name: str, series: Series, first_numbers: Floats, categories: Sequence[str]
) -> Iterator[ScoreRule]:
    """A flag's share of true, a number's shares above its cuts, or the share of each of these categories."""

    def rule(suffix: str, relation: Operator, written: str, value: float | tuple[str]) -> ScoreRule:
        label = _LABEL + term_text(SCORE_PREFIX + series.key, written, relation)
        return ScoreRule(replace(score_metric(name + suffix, label), worse=_worse(series)), relation, value)

    if own := _run_rule(series):
        yield own
    elif series.kind is Kind.FLAG:
        yield rule("", "=", "true", 1)
    elif series.kind is Kind.CATEGORY:
        yield from (rule(f".{each}", "=", each, (each,)) for each in categories)
    elif len(first_numbers):
        suffixes: dict[float, str] = {}
        for suffix, share in _CUTS.items():
            suffixes.setdefault(_cut(np.sort(first_numbers), share, series.lower_is_better), suffix)
        for cut, suffix in suffixes.items():
            yield rule(suffix, ">" if series.lower_is_better else ">=", f"{cut:.15g}", cut)


def _run_rule(series: Series) -> ScoreRule | None:
    """The `agent.*` metric of runs' feedback, or of an outcome that is true or false."""
    if series.is_of_runs and series.kind is Kind.FLAG:
        return ScoreRule(replace(outcome_metric(series.name), worse=_worse(series)), "=", 1)
    is_feedback = series.is_of_runs and (series.name, series.kind) == (FEEDBACK, Kind.CATEGORY)
    return ScoreRule(NEGATIVE_FEEDBACK, "=", NEGATIVE_KINDS) if is_feedback else None


def _worse(series: Series) -> Literal["up", "down"] | None:
    return None if series.kind is Kind.CATEGORY else "up" if series.lower_is_better else "down"


def _cut(ordered: Floats, share: float, lower_is_better: bool) -> float:
    """The short number that has nearest to this share of the values on its bad side."""
    spread = float(np.subtract(*np.quantile(ordered, (0.9, 0.1))))
    cuts = np.unique(ordered.round(2 - int(np.ceil(np.log10(spread)))) if spread else ordered)
    below = np.searchsorted(ordered, cuts, side="right" if lower_is_better else "left") / len(ordered)
    bad = 1 - below if lower_is_better else below
    return float(cuts[np.argmin(np.abs(bad - share))])


def bare_targets(scored: Iterable[Ints], labels: Iterable[str]) -> MetricFrame:
    """Of these rows, the requests and sessions that have no call or run. Like runs, they count as no traffic."""
    rows = np.unique(np.concatenate([np.empty(0, np.int64), *(each[each < 0] for each in scored)]))
    unknown = LabelColumn(np.zeros(len(rows), np.int32), (None,))
    columns = {RUN_COLUMN: np.ones(len(rows), np.float32)}
    return MetricFrame(rows, -rows, rows, columns, dict.fromkeys(labels, unknown))


def parts_with_scores(parts: Parts[Sides], rates: Sequence[ScoreRate]) -> Iterator[Sides]:
    """The first part also gets the bare targets."""
    for number, sides in enumerate(parts):
        if not number and len(bare := bare_targets((each.rows for each in rates), sides[0].labels)):
            sides = _with_bare_targets(sides, bare, parts)
        yield with_scores(sides[0], rates), with_scores(sides[1], rates)


def _with_bare_targets(sides: Sides, bare: MetricFrame, parts: Parts[Sides]) -> Sides:
    """Each joins the side whose calls, in all of the parts, are nearer to it in time."""
    ends: tuple[list[int], list[int]] = [], []
    for part in parts:
        for side, own in zip(part, ends, strict=True):
            own += [side.started_at.min(), side.started_at.max()] if len(side) else []
    if not all(ends):
        return sides
    before, after = (abs(bare.started_at - bare.started_at.clip(min(own), max(own))) for own in ends)
    return (
        MetricFrame.joined([sides[0], bare.take(before < after)]),
        MetricFrame.joined([sides[1], bare.take(before >= after)]),
    )


def with_scores(facts: MetricFrame, rates: Sequence[ScoreRate]) -> MetricFrame:
    """The calls and runs with each rate's columns."""
    columns = {name: column for rate in rates for name, column in rate.columns(facts).items()}
    return replace(facts, columns={**facts.columns, **columns})


def coverage(
    rates: Iterable[ScoreRate], cohort: Literal["reference", "current"], facts: MetricFrame
) -> Iterator[JudgeCoverage]:
    """What became of these calls, for each of a judge's rates."""
    for rate in (each for each in rates if each.question):
        decided, unclear, failed = (
            int(np.isin(each, facts.rows).sum()) for each in (rate.rows, *rate.undecided)
        )
        missing = int(np.count_nonzero(~facts.runs())) - decided - unclear - failed
        yield JudgeCoverage(rate.question, cohort, decided, unclear, failed, missing)


def hits_filter(label: str, *, hits: bool) -> str:
    """A filter for the calls whose scores are, or are not, the hits of the metric with this label."""
    if not label.startswith(_LABEL):
        return ""
    if hits:
        return label.removeprefix(_LABEL)
    (term,) = parse_filter(label.removeprefix(_LABEL)).terms
    if term.operator == "=":
        return f"-{label.removeprefix(_LABEL)} {term_text(term.field, None, '!=')}"
    return term_text(term.field, str(term.values[0]), "<" if term.operator == ">=" else "<=")
