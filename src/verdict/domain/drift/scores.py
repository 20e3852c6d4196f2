"""Scores as rates that comparisons and monitors can test, however late they arrive."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from verdict.domain.drift.frame import RUN_COLUMN, Floats, Ints, LabelColumn, Mask, MetricFrame
from verdict.domain.drift.model import JudgeCoverage, Metric, judge_metric
from verdict.domain.scores.model import Evaluator, JudgmentStatus, source_of
from verdict.domain.scores.score import LABEL_RATER, RUN_RATER, Kind, Score, Series, SeriesPart
from verdict.domain.scores.summaries import MAX_CATEGORIES, judge_of
from verdict.domain.traces.filters import SCORE_PREFIX, Operator, parse_filter, term_text

# Delays from a minute to 45 days in microseconds, each a fifth longer than the last.
_DELAYS = 60e6 * 2 ** (np.arange(65) / 4)
# How many scores it takes to show that one value comes sooner than the others.
_PRIOR_SCORES = 5
# A number is cut where about these shares of the first scores are on the bad side.
# A mean can fall through any of them: fewer fives and more fours show only at the last.
_CUTS = {"": 0.4, ".worst": 0.08, ".best": 0.8}
SCORES_FOR_CUTS = 1000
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
    # Which are on a run that has no stored call.
    on_runs: Mask

    def commonest(self) -> list[str]:
        ranked = sorted(self.categories.positions(), key=lambda each: -len(each[1]))
        return [category for category, _ in ranked[:MAX_CATEGORIES] if category is not None]

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> "ScoreValues":
        """Each row has one value for each field. The last is whether its target has no call."""
        table = np.fromiter(map(tuple, rows), np.dtype("i8, i8, i8, f8, O, ?"), len(rows))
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
        order, own = np.argsort(facts.rows), np.isin(self.rows, facts.rows)
        at = order[np.searchsorted(facts.rows, self.rows[own], sorter=order)]
        hits, scored = np.zeros((2, len(facts)), np.float32)
        np.add.at(hits, at[self.hits[own]], np.float32(1))
        np.add.at(scored, at, np.float32(1))
        if self.metric.out_of:
            return {self.metric.name: hits, self.metric.out_of: scored}
        return {self.metric.name: np.where(scored, hits, np.float32("nan"))}


class ScoreRule(Struct, frozen=True):
    """A metric, and what makes a score one of its hits."""

    metric: Metric
    relation: Operator
    value: float | str
    question: str = ""

    @classmethod
    def of_question(cls, question: str) -> "ScoreRule":
        return cls(judge_metric(question), "=", "true", question)

    def rate(self, values: ScoreValues) -> ScoreRate:
        if self.question:
            # `judge.*` is the pass rate of all that is decided, so none is held back.
            decided, failed = np.isin(values.numbers, (0, 1)), values.categories.having(JudgmentStatus.ERROR)
            undecided = values.rows[~decided & ~failed], values.rows[failed]
            return ScoreRate(
                self.metric, values.rows[decided], values.numbers[decided] == 1, self.question, undecided
            )
        if self.metric.worse is None:
            hits = values.categories.having(str(self.value))
            counted = in_step(values, hits) & in_step(values, ~hits)
        else:
            cut = 1 if isinstance(self.value, str) else self.value
            hits = values.numbers > cut if self.relation == ">" else values.numbers >= cut
            # Good scores are never held back, so that a wrong guess about lateness cannot raise an alarm.
            counted = in_step(values, hits == (self.metric.worse == "up"))
        metric = replace(self.metric, of_runs=bool(values.on_runs.mean() > 0.5))
        return ScoreRate(metric, values.rows[counted], hits[counted])


def watched(
    series: Sequence[Series], evaluators: Sequence[Evaluator], evaluator: str
) -> dict[str, SeriesPart]:
    """The series that are tested as `score.NAME`, by that name. They leave out the verdicts of `evaluator`.

    People choose what to label, a fake judge invents its verdicts, and runs' events have the metrics `agent.*`.
    A judge has the plain name only if neither an ordinary source nor an earlier judge uses it.
    """
    named: dict[str, SeriesPart] = {}
    for each in sorted(series, key=lambda each: bool(each.rater)):
        judge = judge_of(each, evaluators)
        if each.kind and each.rater not in (LABEL_RATER, RUN_RATER) and not (judge and judge.synthetic):
            plain = SCORE_PREFIX + each.name
            part = SeriesPart(**asdict(each), evaluator=evaluator)
            named[SCORE_PREFIX + each.key if plain in named else plain] = part
    return named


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
    tests: dict[str, tuple[Operator, float | str]] = {}
    if series.kind is Kind.FLAG:
        tests[""] = "=", "true"
    elif series.kind is Kind.CATEGORY:
        tests = {f".{each}": ("=", each) for each in categories}
    elif len(first_numbers):
        for suffix, share in _CUTS.items():
            cut = _cut(np.sort(first_numbers), share, series.lower_is_better)
            if cut not in (value for _, value in tests.values()):
                tests[suffix] = ">" if series.lower_is_better else ">=", cut
    for suffix, (relation, value) in tests.items():
        written = value if isinstance(value, str) else f"{value:.15g}"
        label = _LABEL + term_text(SCORE_PREFIX + series.key, written, relation)
        metric = score_metric(name + suffix, label)
        if series.kind is not Kind.CATEGORY:
            metric = replace(metric, worse="up" if series.lower_is_better else "down")
        yield ScoreRule(metric, relation, value)


def _cut(ordered: Floats, share: float, lower_is_better: bool) -> float:
    """The short number that has nearest to this share of the values on its bad side."""
    spread = float(np.subtract(*np.quantile(ordered, (0.9, 0.1))))
    cuts = np.unique(ordered.round(2 - int(np.ceil(np.log10(spread)))) if spread else ordered)
    below = np.searchsorted(ordered, cuts, side="right" if lower_is_better else "left") / len(ordered)
    bad = 1 - below if lower_is_better else below
    return float(cuts[np.argmin(np.abs(bad - share))])


def in_step(values: ScoreValues, eager: Mask) -> Mask:
    """Which scores count so far: the others, and as large a part of the `eager` ones as has come of the others.

    So the rate among new targets is what it will be when all of their scores are in.
    """
    given_at = np.maximum(values.given_at, values.target_at)
    ages, delays = given_at.max() - values.target_at, given_at - values.target_at
    came, reached = np.searchsorted(_DELAYS, delays), np.searchsorted(_DELAYS, ages, side="right") - 1

    def counts(scores: Mask) -> tuple[Floats, Floats]:
        """For each delay: of the scores of targets that old, how many came within it, and within the one before."""
        size, scores = len(_DELAYS) + 1, scores & (came <= reached)
        newly = np.bincount(came[scores], minlength=size)
        within = np.cumsum(newly - np.bincount(reached[scores] + 1, minlength=size))
        return within[1:-1].astype(float), (within - newly)[1:-1].astype(float)

    sides = counts(eager), counts(~eager)
    within, sooner = np.add(*sides)
    usual = np.maximum(sooner, 0.5) / np.maximum(within, 0.5)
    theirs, others = ((early + _PRIOR_SCORES * usual) / (total + _PRIOR_SCORES) for total, early in sides)
    # The product of these steps, from the longest delay down, is the share that has come within each.
    steps = np.log(others / theirs)
    lag = np.interp(ages, _DELAYS, np.append(np.cumsum(steps[::-1])[::-1], 0))
    # A fixed draw for each target, so that a score that counts goes on counting.
    draws = (values.rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) / 2.0**64
    return np.asarray(~eager | (draws <= np.exp(lag)))


def bare_targets(rates: Sequence[ScoreRate], labels: Iterable[str]) -> MetricFrame:
    """The scored requests and sessions that have no call or run. Like runs, they count as no traffic."""
    rows = np.unique(np.concatenate([np.empty(0, np.int64), *(each.rows[each.rows < 0] for each in rates)]))
    unknown = LabelColumn(np.zeros(len(rows), np.int32), (None,))
    columns = {RUN_COLUMN: np.ones(len(rows), np.float32)}
    return MetricFrame(rows, -rows, rows, columns, dict.fromkeys(labels, unknown))


def sides_with_scores(
    sides: tuple[MetricFrame, MetricFrame], rates: Sequence[ScoreRate]
) -> tuple[MetricFrame, MetricFrame]:
    """A bare target joins the side whose calls are nearer to it in time."""
    reference, current = sides
    if len(reference) and len(current) and len(bare := bare_targets(rates, reference.labels)):
        times = bare.started_at
        before, after = (
            abs(times - times.clip(side.started_at.min(), side.started_at.max())) for side in sides
        )
        reference = MetricFrame.joined([reference, bare.take(before < after)])
        current = MetricFrame.joined([current, bare.take(before >= after)])
    return with_scores(reference, rates), with_scores(current, rates)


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
