"""Recording, defining and reading scores, whoever gave them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, astuple

from verdict.app.ingest.records import Ingest
from verdict.domain.aggregates import Days
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Prepared, refusal
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.scores.model import Evaluator
from verdict.domain.scores.score import (
    MAX_SCORES_PER_REQUEST,
    Kind,
    Score,
    Series,
    Target,
    check_score,
    score_from,
    targets_of,
)
from verdict.domain.scores.summaries import (
    ScoreHistory,
    ScoreStep,
    ScoreSummary,
    ScoreSums,
    ScoreTotals,
    given_by,
    judge_of,
)
from verdict.domain.traces.filters import Filter, parse_filter
from verdict.domain.traces.model import Trace
from verdict.domain.values import DAY_MICROS, HOUR_MICROS, LOCAL_TENANT, clean_text, from_micros, is_id

EXAMPLES = 20
_MAX_STEPS = 92


class RejectedScore(Struct, frozen=True):
    """A score that was refused. `index` is its place in the request, and `error` a stable code."""

    index: int
    error: str
    detail: str


class ScoreReceipt(Struct, frozen=True):
    accepted: int
    rejected: int
    errors: list[RejectedScore]


class Scores:
    """Records and reads scores. `ingest` is called only to record, since reading needs no redaction rules."""

    def __init__(self, repository: ScoreRepository, ingest: Callable[[], Ingest]) -> None:
        self._repository = repository
        self._ingest = ingest

    async def record(self, tenant_id: str | None, given: Sequence[Any]) -> ScoreReceipt:
        """Takes JSON objects, and returns once they are committed. A bad one costs only itself."""
        if len(given) > MAX_SCORES_PER_REQUEST:
            raise InputError(f"A request may hold at most {MAX_SCORES_PER_REQUEST:,} scores")
        ingest, errors = self._ingest(), []
        good: dict[int, Prepared] = {}

        def prepare() -> None:
            for index, fields in enumerate(given):
                try:
                    good[index] = ingest.prepare(score_from(fields), tenant_id or LOCAL_TENANT)
                except InputError as error:
                    errors.append(RejectedScore(index, "invalid_record", str(error)))

        await asyncio.to_thread(prepare)
        for (index, score), outcome in zip(
            good.items(), await ingest.commit(list(good.values())), strict=True
        ):
            if why := refusal(outcome, score):
                errors.append(RejectedScore(index, outcome.reason, why))
        return ScoreReceipt(len(given) - len(errors), len(errors), sorted(errors, key=astuple))

    async def define(
        self, tenant_id: str, name: str, kind: Kind | None = None, lower_is_better: bool | None = None
    ) -> Series:
        """What is None stays as it is. A name may be defined before its first score."""
        check_score(Score(name, True, trace_id="any"))
        return await self._repository.define(tenant_id, name.strip(), kind, lower_is_better)

    async def of_targets(self, tenant_id: str, target: Target, ids: Sequence[str]) -> list[Score]:
        return await self._repository.scores_of(tenant_id, {(target, each) for each in ids if is_id(each)})

    async def of_calls(self, tenant_id: str, traces: Sequence[Trace]) -> list[list[Score]]:
        """Each call's own scores, and those of its request, run and session."""
        found = await self._repository.scores_of(tenant_id, targets_of(traces))
        own = (targets_of([trace]) for trace in traces)
        return [[score for score in found if score.target in targets] for targets in own]

    async def summaries(
        self, tenant_id: str, query: str = "", period: Days | None = None
    ) -> list[ScoreSummary]:
        """Of every series, the application's own first."""
        where, evaluators = _filter(query, period), await self._repository.evaluators(tenant_id)
        await self._repository.check_filter(tenant_id, where)
        waiting = await self._repository.waiting_scores(tenant_id)
        series = await self._repository.series(tenant_id)
        outcomes = {each.name for each in series if each.is_of_runs}
        return [
            _summary(each, await self._repository.score_sums(tenant_id, each, where), evaluators, waiting)
            for each in sorted(series, key=lambda each: (each.rater, each.name))
            # Defining an outcome also declares its plain name, which is no second score.
            if each.kind or each.name not in outcomes
        ]

    async def question(self, tenant_id: str, key: str) -> str | None:
        """What a pass means in a judge's series, where that is known."""
        name = key.rpartition("@")[0] or key
        judge = judge_of(Series(key, name, None), await self._repository.evaluators(tenant_id))
        if judge is None:
            return None
        return (await self._repository.questions(tenant_id)).wording(judge.fingerprint).get(name)

    async def history(
        self,
        tenant_id: str,
        key: str,
        query: str = "",
        period: Days | None = None,
        category: str | None = None,
    ) -> ScoreHistory:
        """By the targets' times, in steps of whole UTC days, or of hours if there are three days at most."""
        series = next((each for each in await self._repository.series(tenant_id) if each.key == key), None)
        if series is None:
            raise InputError(f"No score is named {key!r}")
        where = _filter(query, period)
        await self._repository.check_filter(tenant_id, where)
        sums = await self._repository.score_sums(tenant_id, series, where)
        first = sums[0].start // DAY_MICROS * DAY_MICROS if sums else 0
        days = (sums[-1].start - first) // DAY_MICROS + 1 if sums else 0
        step = DAY_MICROS * -(-days // _MAX_STEPS) if days > 3 else HOUR_MICROS
        by_step = defaultdict(list)
        for each in sums:
            by_step[each.start - (each.start - first) % step].append(each)
        starts = range(min(by_step), max(by_step) + 1, step) if sums else ()
        steps = [ScoreStep(**asdict(ScoreTotals.of(by_step[at])), start=from_micros(at)) for at in starts]
        waiting = await self._repository.waiting_scores(tenant_id)
        return ScoreHistory(
            _summary(series, sums, await self._repository.evaluators(tenant_id), waiting),
            steps,
            step // HOUR_MICROS,
            await self._repository.worst_scores(
                tenant_id, series, where, category and clean_text(category), EXAMPLES
            ),
        )


def _filter(query: str, period: Days | None) -> Filter:
    return parse_filter(query) & parse_filter(period.query if period else "")


def _summary(
    series: Series, sums: list[ScoreSums], evaluators: list[Evaluator], waiting: dict[str, int]
) -> ScoreSummary:
    return ScoreSummary(
        **asdict(ScoreTotals.of(sums)),
        **asdict(series),
        given_by=given_by(series, evaluators),
        waiting=waiting.get(series.key, 0),
    )
