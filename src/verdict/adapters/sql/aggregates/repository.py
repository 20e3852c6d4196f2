"""The numbers behind reports and comparisons, read without any text."""

import asyncio
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import date
from functools import partial

import msgspec
import numpy as np

from verdict.adapters.sql.aggregates.groups import GroupReads, day_of
from verdict.adapters.sql.aggregates.hours import (
    NUMBERS,
    STRATA,
    StoredHours,
    add_up,
    add_up_for,
    may_be_stored,
    periods,
    scan,
    sources,
    stored_census,
    stored_sums,
)
from verdict.adapters.sql.aggregates.packed import TAGS_DECODER, counting, is_tag
from verdict.adapters.sql.aggregates.sums import TOTAL_SUMS, usage_sums
from verdict.adapters.sql.database import STREAM_ROWS, Database, Row, Transaction
from verdict.adapters.sql.prompts.finding import find_if_named, find_versions, reading
from verdict.adapters.sql.runs.filters import FIRST_CALL, run_condition, run_field_sql
from verdict.adapters.sql.scores.reads import scored
from verdict.adapters.sql.traces.filters import Sql, condition, field_sql
from verdict.domain.aggregates import Days, JudgeSpend, Release, UsageSums
from verdict.domain.drift.frame import (
    RUN_ATTRIBUTES,
    RUN_COLUMN,
    RUN_COUNTS,
    TRACE_ATTRIBUTES,
    AttributeFrame,
    AttributeFrameBuilder,
    Ints,
    MetricFrame,
    MetricFrameBuilder,
)
from verdict.domain.drift.model import FACT_COLUMNS, TrafficSegment
from verdict.domain.drift.rollups import ALL_TIME, HOUR, MODEL, Rollups
from verdict.domain.drift.scores import ScoreValues
from verdict.domain.drift.tags import RollupsBuilder, TagCensus, step_stratum
from verdict.domain.ports.aggregates import RowRange
from verdict.domain.scores.score import Series, Target
from verdict.domain.traces.filters import TAG_PREFIX, Filter
from verdict.domain.traces.model import INTERNAL_WORKLOADS, conversation
from verdict.domain.values import DAY_MICROS, stable_id, unit_key

_DAY_ZERO = date(1970, 1, 1)
_ALL_TIME = Days(date.min, date.max)
_IN_PERIOD = "tenant_id = ? AND day BETWEEN ? AND ?"
_OF_APPLICATION = f"workload NOT IN {INTERNAL_WORKLOADS!r}"

_COLUMNS = "r.revision, r.run_id, r.session_id, r.id, r.started_at, 1, " + ", ".join(
    f"a.{field}" for field in RUN_COUNTS.values()
)

# Enough calls to hold any tag that a thousandth of the traffic has.
_TAGS_SAMPLED = 5_000


class SqlAggregateRepository(GroupReads):
    """Implements `AggregateRepository`.

    Writers keep the daily totals. They only mark an hourly rollup as stale, and it is added up when it is read.
    """

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._dialect = database.dialect

    async def extent(self, tenant_id: str, within: Days | None = None) -> Days | None:
        edge = f"(SELECT day FROM daily_totals WHERE {_IN_PERIOD} AND {_OF_APPLICATION} ORDER BY day {{}} LIMIT 1)"
        ((first, last),) = await self._fetch(
            f"SELECT {edge.format('ASC')}, {edge.format('DESC')}", *(tenant_id, *_bounds(within)) * 2
        )
        return None if first is None else Days(day_of(first), day_of(last))

    async def by_workload(self, tenant_id: str, period: Days | None) -> dict[str, UsageSums]:
        rows = await self._fetch(
            f"SELECT workload, {TOTAL_SUMS} FROM daily_totals WHERE {_IN_PERIOD} GROUP BY 1",
            *(tenant_id, *_bounds(period)),
        )
        return {row[0]: usage_sums(row[1:]) for row in rows}

    async def by_step(self, tenant_id: str, period: Days, days: int) -> dict[date, UsageSums]:
        rows = await self._fetch(
            f"SELECT {_step_start(period, days)}, {TOTAL_SUMS} FROM daily_totals "
            f"WHERE {_IN_PERIOD} AND {_OF_APPLICATION} GROUP BY 1 ORDER BY 1",
            *(tenant_id, *_bounds(period)),
        )
        return {day_of(row[0]): usage_sums(row[1:]) for row in rows}

    async def latencies(self, tenant_id: str, period: Days, days: int) -> dict[date, Counter[int]]:
        rows = await self._fetch(
            f"SELECT {_step_start(period, days)}, bucket, CAST(SUM(calls) AS BIGINT) FROM daily_latencies "
            f"WHERE {_IN_PERIOD} GROUP BY 1, 2",
            *(tenant_id, *_bounds(period)),
        )
        steps: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for day, bucket, calls in rows:
            steps[day][bucket] = calls
        return {day_of(day): buckets for day, buckets in steps.items()}

    async def releases(self, tenant_id: str, period: Days, limit: int) -> list[Release]:
        rows = await self._fetch(
            f"""
            SELECT release_tag, MIN(day) FROM daily_totals
            WHERE tenant_id = ? AND release_tag <> '' AND {_OF_APPLICATION}
            GROUP BY 1 HAVING MIN(day) BETWEEN ? AND ? ORDER BY 2 DESC, 1 DESC LIMIT ?
            """,
            *(tenant_id, *_bounds(period), limit),
        )
        return [Release(name, day_of(day)) for name, day in reversed(rows)]

    async def judge_spend(self, tenant_id: str, period: Days | None) -> JudgeSpend:
        first, last = _bounds(period)
        ((calls, priced, cost),) = await self._fetch(
            "SELECT SUM(calls), SUM(calls - uncosted_calls), SUM(cost_usd) FROM judge_runs "
            "WHERE tenant_id = ? AND started_at >= ? AND started_at < ?",
            *(tenant_id, first * DAY_MICROS, (last + 1) * DAY_MICROS),
        )
        return JudgeSpend(int(calls or 0), int(priced or 0), cost)

    async def rollups(
        self,
        tenant_id: str,
        where: Filter,
        slots: range = ALL_TIME,
        group_by: str | None = None,
        *,
        with_pruned: bool = True,
        save: bool = True,
        only: Sequence[str] = (),
        needed: Sequence[TrafficSegment] = (),
    ) -> Rollups:
        await find_versions(self._database, tenant_id)
        hours = range(slots.start // HOUR, -(-slots.stop // HOUR))
        grouped = [group_by] if group_by else []
        named = [*grouped, *(term.field for term in where.terms)]
        is_stored = _is_by_strata(where) and all(map(may_be_stored, named))
        if is_stored and save:
            await add_up(self._database, tenant_id, hours)
        fields, tags = [*STRATA, *grouped], [each.field for each in needed if is_tag(each.field)]
        async with self._database.read() as tx:
            if is_stored:
                census = await stored_census(tx, tenant_id)
                builder = RollupsBuilder(census, fields, only, needed)
                async for parts in stored_sums(tx, tenant_id, hours, census, tags, with_pruned=with_pruned):
                    await asyncio.to_thread(builder.add, parts, where.terms)
            if not is_stored or counting(named, census) != named:
                census = TagCensus()
                builder = RollupsBuilder(census, fields, only, needed)
                async for batch in scan(tx, tenant_id, where, hours, census, [*grouped, *tags]):
                    await asyncio.to_thread(builder.add, [await asyncio.to_thread(batch.rollups)])
        return (await asyncio.to_thread(builder.build, STRATA)).between(slots.start, slots.stop)

    async def dividing_fields(self, tenant_id: str, where: Filter) -> list[str]:
        tags: list[str] = []
        async with reading(self._database, tenant_id, where) as tx:
            for order in ("ASC", "DESC"):
                most = len(tags) + _TAGS_SAMPLED
                async for period in periods(tx, tenant_id, where, order, _TAGS_SAMPLED // 10):
                    matching = condition(self._dialect, tenant_id, period)
                    rows = await tx.fetch(
                        f"SELECT CAST(t.tags AS TEXT) FROM traces t WHERE {matching.text} "
                        f"ORDER BY t.started_at {order} LIMIT ?",
                        *(*matching.params, most - len(tags)),
                    )
                    tags += [text or "{}" for (text,) in rows]
                    if len(tags) == most:
                        break
        distinct = [TAGS_DECODER.decode(text) for text in dict.fromkeys(tags)]
        return [*STRATA, *(TAG_PREFIX + key for key in TagCensus().observe(distinct))]

    async def trace_metrics(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: RowRange | None = None
    ) -> MetricFrame:
        (frame,) = [each async for each in self.trace_batches(tenant_id, where, labels, sys.maxsize, stretch)]
        return frame

    async def trace_batches(
        self,
        tenant_id: str,
        where: Filter,
        labels: Sequence[str],
        size: int,
        stretch: RowRange | None = None,
        *,
        by_time: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> AsyncIterator[MetricFrame]:
        await find_if_named(self._database, tenant_id, where, *labels)
        if not stretch:
            await add_up_for(self._database, tenant_id, where, labels, progress)
        builder, given = MetricFrameBuilder(FACT_COLUMNS, labels), 0
        async with self._database.read() as tx:
            async for feed in self._feeds(tx, tenant_id, where, labels, stretch):
                await asyncio.to_thread(feed, builder)
                if progress:
                    progress(f"read {given + builder.length:,} calls")
                if builder.length >= size:
                    yield await asyncio.to_thread(builder.build_in_order, by_time=by_time)
                    builder, given = MetricFrameBuilder(FACT_COLUMNS, labels), given + builder.length
        yield await asyncio.to_thread(builder.build_in_order, by_time=by_time)

    async def _feeds(
        self, tx: Transaction, tenant_id: str, where: Filter, labels: Sequence[str], stretch: RowRange | None
    ) -> AsyncIterator[Callable[[MetricFrameBuilder], object]]:
        """Each adds some of the matching calls to a frame, from stored hours or from rows."""
        columns = Sql.join(", ", [NUMBERS, *(field_sql(self._dialect, label) for label in labels)])
        for source in [where] if stretch else await sources(tx, tenant_id, where, labels):
            if isinstance(source, StoredHours):
                async for frames in source.frames(tx, tenant_id, labels):
                    yield partial(MetricFrameBuilder.extend, frames=frames)
                continue
            matching = condition(self._dialect, tenant_id, source)
            query = Sql.join(" ", [Sql("SELECT"), columns, Sql("FROM traces t WHERE"), matching])
            # What lies between stored hours is found by its time.
            query = _within(query, "t.id" if source is where else "t.started_at, t.id", stretch)
            async for rows in tx.stream(query.text, *query.params):
                yield partial(MetricFrameBuilder.add, rows=rows)

    async def run_metrics(
        self, tenant_id: str, where: Filter, labels: Sequence[str] = (), stretch: RowRange | None = None
    ) -> tuple[MetricFrame, Ints]:
        await find_if_named(self._database, tenant_id, where, *labels)
        builder, revisions = MetricFrameBuilder([RUN_COLUMN, *RUN_COUNTS], labels), array("q")

        def add(rows: Sequence[Row]) -> None:
            revisions.extend(row[0] for row in rows)
            builder.add(
                [
                    (row, started_at, unit_key(conversation(session_id, run_id) or ""), *rest)
                    for _, run_id, session_id, row, started_at, *rest in rows
                ]
            )

        columns = Sql.join(", ", [Sql(_COLUMNS), *(run_field_sql(self._dialect, each) for each in labels)])
        tables = Sql(f"FROM agent_runs r {FIRST_CALL} CROSS JOIN run_analyses a")
        analysed = Sql("WHERE a.tenant_id = r.tenant_id AND a.run_id = r.run_id AND")
        matching = run_condition(self._dialect, tenant_id, where)
        query = Sql.join(" ", [Sql("SELECT"), columns, tables, analysed, matching])
        await self._feed(add, _within(query, "r.revision", stretch))
        return builder.build(), np.array(revisions, np.int64)

    async def last_position(self, tenant_id: str) -> int:
        async with self._database.read() as tx:
            (last,) = await tx.fetch(
                """
                SELECT (SELECT MAX(id) FROM traces WHERE tenant_id = ?),
                    (SELECT MAX(revision) FROM agent_runs WHERE tenant_id = ?)
                """,
                *(tenant_id, tenant_id),
            )
        return max(position or 0 for position in last)

    async def attributes(self, tenant_id: str, rows: Ints) -> AttributeFrame:
        await find_versions(self._database, tenant_id)
        builder = AttributeFrameBuilder()
        for alias, columns, tables, fields, sql_of in (
            ("t", "t.id, t.trace_id, t.tags", "traces t", TRACE_ATTRIBUTES, field_sql),
            ("r", "r.id, r.run_id, t.tags", f"agent_runs r {FIRST_CALL}", RUN_ATTRIBUTES, run_field_sql),
        ):
            selected = Sql.join(", ", [Sql(columns), *(sql_of(self._dialect, field) for field in fields)])
            query = f"SELECT {selected.text} FROM {tables} WHERE {alias}.tenant_id = ? AND {alias}.id IN ?"
            for start in range(0, len(rows), STREAM_ROWS):
                params = *selected.params, tenant_id, rows[start : start + STREAM_ROWS].tolist()
                await self._feed(partial(_add_attributes, builder, fields), Sql(query, params))
        return await asyncio.to_thread(builder.build)

    async def content_digest(self, tenant_id: str, rows: Ints) -> str:
        async with self._database.read() as tx:
            query = "SELECT id, content_id FROM traces WHERE tenant_id = ? AND id IN ? ORDER BY id"
            return stable_id(*map(tuple, await tx.fetch(query, tenant_id, rows.tolist())))

    async def score_values(self, tenant_id: str, series: Series, where: Filter) -> ScoreValues:
        times = Filter(tuple(term for term in where.terms if term.field == "started_at"))
        rest = Filter(tuple(term for term in where.terms if term.field != "started_at"), where.searches)
        async with reading(self._database, tenant_id, where) as tx:
            # A run's own events count with the run, and any other score with its target's first call.
            matching, call = await scored(
                tx, tenant_id, series, times if series.is_of_runs else where, with_bare_runs=True
            )
        call, has_no_call = (Sql("NULL"), "TRUE") if series.is_of_runs else (call, "s.trace_row IS NULL")
        run = run_condition(self._dialect, tenant_id, rest)
        runs = " ".join(
            f"WHEN '{target}' THEN (SELECT r.id FROM agent_runs r {FIRST_CALL * (rest != Filter())} "
            f"WHERE r.tenant_id = s.tenant_id AND r.{target} = s.target_id AND {run.text} "
            "ORDER BY +r.started_at LIMIT 1)"
            for target in (Target.RUN, Target.SESSION)
        )
        # A target with neither a call nor a run can meet no condition but on its time.
        bare = "CASE WHEN s.target_at > 0 THEN -s.target_at ELSE 0 END" if rest == Filter() else "0"
        query = f"""
            SELECT COALESCE({call.text}, CASE s.target {runs} END, {bare}), s.target_at,
                CASE WHEN s.created_at < s.received_at THEN s.created_at ELSE s.received_at END,
                s.number, COALESCE(s.category, s.undecided), {has_no_call}
            FROM scores s WHERE {matching.text}
        """
        parts = [ScoreValues.of([])]
        params = call.params + 2 * run.params + matching.params
        await self._feed(lambda rows: parts.append(ScoreValues.of(rows)), Sql(query, params))
        return ScoreValues.joined(parts)

    async def _feed(self, add: Callable[[Sequence[Row]], object], query: Sql) -> None:
        async with self._database.read() as tx:
            async for rows in tx.stream(query.text, *query.params):
                await asyncio.to_thread(add, rows)


def _bounds(period: Days | None) -> tuple[int, int]:
    period = period or _ALL_TIME
    return (period.first - _DAY_ZERO).days, (period.last - _DAY_ZERO).days


def _step_start(period: Days, days: int) -> str:
    return "day" if days == 1 else f"day - (day - ({_bounds(period)[0]:d})) % {days:d}"


def _within(query: Sql, position: str, stretch: RowRange | None) -> Sql:
    if stretch is None:
        # In the table's own order. Left to itself, SQLite walks an index and looks up every row.
        return Sql(f"{query.text} ORDER BY {position}", query.params)
    return Sql(
        f"{query.text} AND {position} > ? AND {position} <= ? ORDER BY {position} LIMIT ?",
        (*query.params, stretch.after, stretch.through, stretch.limit),
    )


def _add_attributes(builder: AttributeFrameBuilder, fields: Sequence[str], found: Sequence[Row]) -> None:
    for row, record_id, tags, *values in found:
        builder.add(row, record_id, zip(fields, values, strict=True), msgspec.json.decode(tags or "{}"))


def _is_by_strata(where: Filter) -> bool:
    # The stored model has lost its snapshot's date, which a filter may name.
    by_value = (term.operator in ("=", "!=") and term.field != MODEL for term in where.terms)
    steps = (value for term in where.terms if term.field == "step" for value in term.values)
    return not where.searches and all(by_value) and all(each and step_stratum(str(each)) for each in steps)
