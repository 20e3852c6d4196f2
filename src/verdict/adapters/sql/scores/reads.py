"""Reading scores, whoever gave them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence

from msgspec.structs import astuple, replace

from verdict.adapters.sql.aggregates.writes import HOUR_MICROS
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.prompts.finding import reading
from verdict.adapters.sql.runs.filters import FIRST_CALL, run_condition
from verdict.adapters.sql.scores.filters import check_filter, problems
from verdict.adapters.sql.scores.sums import T, in_spans
from verdict.adapters.sql.scores.table import (
    CALL_COLUMNS,
    SCORE_KEY,
    STORED_SCORE,
    add_series,
    forget_unused_series,
    series_of,
    stored_score,
)
from verdict.adapters.sql.traces.filters import Sql, compared, condition, term_conditions
from verdict.domain.errors import InputError
from verdict.domain.ports.scores import Kept
from verdict.domain.scores.score import MAX_NAMES, Kind, Score, Series, SeriesPart, Target
from verdict.domain.scores.summaries import ScoredCall, ScoreSums
from verdict.domain.traces.filters import ROWS_FIELD, Filter
from verdict.domain.values import from_micros

_COUNTED = "FROM scores s WHERE s.tenant_id = ? AND s.series IS NOT NULL"
_HOUR = f"s.target_at - (s.target_at % {HOUR_MICROS} + {HOUR_MICROS}) % {HOUR_MICROS}"
_PLACED = "s.tenant_id = ? AND s.series = ? AND s.target_at IS NOT NULL"


async def scored(
    tx: Transaction, tenant_id: str, series: Series, where: Filter, with_bare_runs: bool = False
) -> tuple[Sql, Sql]:
    """A condition on the scores `s` whose targets have a matching call, and the row of the first such call.

    Times in the filter are the targets' own. A target without a call matches if its run does, and always
    with `with_bare_runs`.
    """
    times = [term for term in where.terms if term.field == "started_at"]
    of_calls = Filter(tuple(term for term in where.terms if term not in times), where.searches)
    pieces = [
        *_part(tenant_id, series, where),
        *(compared(Sql("s.target_at"), term, tenant_id) for term in times),
    ]
    if of_calls == Filter():
        return Sql.join(" AND ", pieces), Sql("s.trace_row")
    matching = Sql.join(" AND ", term_conditions(tx.dialect, tenant_id, of_calls))
    firsts = " ".join(
        f"WHEN '{target}' THEN (SELECT t.id FROM traces t WHERE t.tenant_id = s.tenant_id "
        f"AND t.{column} = s.target_id AND {matching.text} ORDER BY +t.started_at, t.id LIMIT 1)"
        for target, column in CALL_COLUMNS.items()
    )
    bare = (
        Sql("TRUE") if with_bare_runs else _of_matching_runs(run_condition(tx.dialect, tenant_id, of_calls))
    )
    row = Sql(f"(CASE s.target {firsts} END)", matching.params * len(CALL_COLUMNS))
    either = f"({row.text} IS NOT NULL OR (s.trace_row IS NULL AND {bare.text}))"
    return Sql.join(" AND ", [*pieces, Sql(either, row.params + bare.params)]), row


def _of_matching_runs(matching: Sql) -> Sql:
    cases = [
        f"WHEN '{target}' THEN EXISTS (SELECT 1 FROM agent_runs r {FIRST_CALL} "
        f"WHERE r.tenant_id = s.tenant_id AND r.{target} = s.target_id AND {matching.text})"
        for target in (Target.RUN, Target.SESSION)
    ]
    return Sql(f"CASE s.target {' '.join(cases)} END", matching.params * len(cases))


def _part(tenant_id: str, series: Series, where: Filter) -> Iterator[Sql]:
    part = series if isinstance(series, SeriesPart) else SeriesPart(*astuple(series))
    on_call = f"s.target = '{Target.CALL}'"
    if part.verdicts:
        yield Sql("s.tenant_id = ? AND s.name = ? AND s.target_at IS NOT NULL", (tenant_id, part.name))
        rows = [list(term.values) for term in where.terms if (term.field, term.operator) == (ROWS_FIELD, "=")]
        # Either suits an index: of verdicts for a few calls, and of times for a period.
        by_time = Sql("(s.series = ? OR s.series IS NULL) AND +s.judged_row >= 0", (part.key,))
        yield Sql("s.judged_row IN ?", (rows[0],)) if rows else by_time
    else:
        yield Sql(_PLACED, (tenant_id, part.key))
    if part.evaluator:
        yield Sql(f"{'' if part.verdicts else 'NOT '}(s.evaluator = ? AND {on_call})", (part.evaluator,))
    if part.rater and not part.top_ups:
        yield Sql(f"NOT (s.top_up = 1 AND {on_call})")


class ScoreReads:
    """The part of the score repository that reads the table of scores."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def series(self, tenant_id: str) -> list[Series]:
        async with self._database.read() as tx:
            return list((await series_of(tx, tenant_id)).values())

    async def filter_problems(self, tenant_id: str, where: Filter) -> list[InputError]:
        async with reading(self._database, tenant_id, where) as tx:
            return await problems(tx, tenant_id, where)

    async def check_filter(self, tenant_id: str, where: Filter) -> None:
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)

    async def define(
        self, tenant_id: str, name: str, kind: Kind | None, lower_is_better: bool | None
    ) -> Series:
        own = "WHERE tenant_id = ? AND key = ?"
        async with self._database.write(tenant_id) as tx:
            await forget_unused_series(tx, tenant_id)
            known = await series_of(tx, tenant_id)
            if name not in known and not await add_series(tx, tenant_id, known, Series(name, name, kind)):
                raise InputError(f"A tenant may have at most {MAX_NAMES} names of scores")
            series = known[name]
            if kind and kind != series.kind:
                fitting = {Kind.FLAG: "number IN (0, 1)", Kind.NUMBER: "number IS NOT NULL"}
                if await tx.fetch(
                    "SELECT 1 FROM scores WHERE tenant_id = ? AND series = ? "
                    f"AND ({fitting.get(kind, 'category IS NOT NULL')}) IS NOT TRUE LIMIT 1",
                    *(tenant_id, name),
                ):
                    raise InputError(f"{name!r} has stored values that are no {kind}. Use another name")
                await tx.execute(f"UPDATE score_series SET kind = ? {own}", kind.value, tenant_id, name)
            lower = series.lower_is_better if lower_is_better is None else lower_is_better
            await tx.execute(f"UPDATE score_series SET is_defined = 1 {own}", tenant_id, name)
            # A judge's questions and people's labels are always worded so that PASS is better.
            of_runs = {key: each.kind for key, each in known.items() if each.name == name and each.is_of_runs}
            await tx.execute(
                "UPDATE score_series SET lower_is_better = ? WHERE tenant_id = ? AND key IN ?",
                *(int(lower), tenant_id, [name, *of_runs]),
            )
        kind = kind or series.kind or next(iter(of_runs.values()), None)
        return replace(series, kind=kind, lower_is_better=lower)

    async def scores_of(self, tenant_id: str, targets: Collection[tuple[Target, str]]) -> list[Score]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {STORED_SCORE} {_COUNTED} AND s.target_id IN ?",
                *(tenant_id, [target_id for _, target_id in targets]),
            )
        found = (score for score in map(stored_score, rows) if score.target in targets)
        return sorted(found, key=lambda score: (score.name, score.source))

    async def stream_scores(self, tenant_id: str, where: Filter) -> AsyncIterator[list[Score]]:
        query = Sql(f"SELECT {STORED_SCORE} {_COUNTED}", (tenant_id,))
        if where != Filter():
            matching = condition(self._database.dialect, tenant_id, where)
            query = Sql.join(" AND ", [query, of_matching_calls(matching)])
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            async for rows in tx.stream(f"{query.text} ORDER BY {', '.join(SCORE_KEY)}", *query.params):
                yield [replace(stored_score(row), tenant_id=tenant_id) for row in rows]

    async def in_spans(
        self,
        tenant_id: str,
        series: Series,
        where: Filter,
        read: Callable[[Filter], Awaitable[T]],
        kept: Kept[T] | None = None,
    ) -> list[T]:
        return await in_spans(self._database, tenant_id, series, where, read, kept)

    async def score_sums(self, tenant_id: str, series: Series, where: Filter) -> list[ScoreSums]:
        async def read(span: Filter) -> list[ScoreSums]:
            async with self._database.read() as tx:
                matching, _ = await scored(tx, tenant_id, series, span)
                rows = await tx.fetch(
                    f"SELECT {_HOUR}, s.category, COUNT(*), COALESCE(SUM(s.number), 0.0) "
                    f"FROM scores s WHERE {matching.text} GROUP BY 1, 2 ORDER BY 1, 2",
                    *matching.params,
                )
            return [ScoreSums(*row) for row in rows]

        parts = await self.in_spans(tenant_id, series, where, read, Kept("totals by hour", list[ScoreSums]))
        return [each for part in parts for each in part]

    async def waiting_scores(self, tenant_id: str) -> dict[str, int]:
        query = "SELECT series, COUNT(*) FROM scores WHERE tenant_id = ? AND target_at IS NULL GROUP BY 1"
        async with self._database.read() as tx:
            return {row[0]: row[1] for row in await tx.fetch(query, tenant_id)}

    async def series_sizes(self, tenant_id: str, keys: Sequence[str]) -> dict[str, int]:
        query = "SELECT series, COUNT(*) FROM scores WHERE tenant_id = ? AND series IN ? GROUP BY 1"
        async with self._database.read() as tx:
            return {row[0]: row[1] for row in await tx.fetch(query, tenant_id, list(keys))}

    async def first_numbers(self, tenant_id: str, series: Series, limit: int) -> list[float]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT s.number FROM scores s WHERE {_PLACED} ORDER BY s.target_at, s.number LIMIT ?",
                *(tenant_id, series.key, limit),
            )
        return [number for (number,) in rows]

    async def worst_scores(
        self, tenant_id: str, series: Series, where: Filter, category: str | None, limit: int
    ) -> list[ScoredCall]:
        order = f"s.number {'DESC' if series.lower_is_better else 'ASC'}, s.target_at DESC"
        async with reading(self._database, tenant_id, where) as tx:
            matching, row = await scored(tx, tenant_id, series, where)
            pieces = [matching]
            if series.kind is Kind.FLAG:
                pieces.append(Sql(f"s.number = {series.lower_is_better:d}"))
            elif category is not None:
                pieces.append(Sql("s.category = ?", (category,)))
            elif series.kind is Kind.NUMBER:
                # The index alone finds them, where sorting whole rows would read every score.
                query = f"SELECT s.target_at FROM scores s WHERE {matching.text} AND s.category IS NULL"
                worst = await tx.fetch(f"{query} ORDER BY {order} LIMIT ?", *matching.params, limit)
                pieces.append(Sql("s.target_at IN ?", ([at for (at,) in worst],)))
            matching = Sql.join(" AND ", pieces)
            rows = await tx.fetch(
                f"SELECT {STORED_SCORE}, s.target_at, "
                f"(SELECT c.trace_id FROM traces c WHERE c.tenant_id = s.tenant_id AND c.id = {row.text}) "
                f"FROM scores s WHERE {matching.text} "
                f"ORDER BY {order if series.kind is Kind.NUMBER else 's.target_at DESC'} LIMIT ?",
                *(*row.params, *matching.params, limit),
            )
            answers = await tx.fetch(
                "SELECT c.trace_id, (SELECT t.trace_id FROM traces t WHERE t.tenant_id = c.tenant_id "
                "AND t.request_id = c.request_id ORDER BY +t.started_at DESC, t.id DESC LIMIT 1) "
                "FROM traces c WHERE c.trace_id IN ? AND c.tenant_id = ?",
                *([each[-1] for each in rows if each[-1]], tenant_id),
            )
        last = {first: answer or first for first, answer in answers}
        return [
            ScoredCall(
                score := stored_score(each),
                from_micros(each[-2]),
                each[-1],
                score.trace_id or last.get(each[-1]),
            )
            for each in rows
        ]


def of_matching_calls(matching: Sql) -> Sql:
    """Whether the target of the score `s` has a call `t` that meets the condition."""
    either = " OR ".join(
        f"(s.target = '{target}' AND s.target_id IN (SELECT t.{column} FROM traces t WHERE {matching.text}))"
        for target, column in CALL_COLUMNS.items()
    )
    return Sql(f"(s.series IS NOT NULL AND ({either}))", matching.params * len(CALL_COLUMNS))
