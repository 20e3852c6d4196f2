"""Totals by any fields of the filter language: from the daily totals, else the hourly rollups, else the calls."""

import asyncio
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from functools import partial
from typing import Any

import msgspec
import numpy as np

from verdict.adapters.sql.aggregates.hours import StoredHours, add_up_for, sources
from verdict.adapters.sql.aggregates.sums import CALL_SUMS, TOTAL_SUMS, usage_sums
from verdict.adapters.sql.aggregates.writes import TAG_CHARACTERS
from verdict.adapters.sql.database import Row, SqlRepository, Transaction
from verdict.adapters.sql.prompts.finding import reading
from verdict.adapters.sql.scores.filters import check_filter
from verdict.adapters.sql.scores.reads import scored
from verdict.adapters.sql.scores.sums import in_spans
from verdict.adapters.sql.scores.table import CALL_COLUMNS, series_of
from verdict.adapters.sql.traces.filters import (
    ROLLED_UP,
    Sql,
    condition,
    field_sql,
    rollup_condition,
    series_named,
    term_conditions,
)
from verdict.domain.aggregates import UsageSums, bucket_of
from verdict.domain.drift.frame import MetricFrame
from verdict.domain.errors import InputError
from verdict.domain.ports.scores import Kept
from verdict.domain.scores.score import Kind, Series
from verdict.domain.scores.summaries import ScoreSums, ScoreTotals
from verdict.domain.traces.filters import (
    CHECK_FIELDS,
    EVALUATOR_FIELD,
    JUDGE_PREFIX,
    NUMBER_FIELDS,
    SCORE_PREFIX,
    TIME_FIELDS,
    Filter,
    Term,
    where,
)
from verdict.domain.traces.groups import MAX_GROUPS, Label, Labels
from verdict.domain.values import DAY_MICROS, Verdict

_DAY_ZERO = date(1970, 1, 1)
# SQL's division rounds toward zero, so times are counted from before the year 1.
_DAYS_BEFORE = 800_000
_DAY_OF = f"(t.{{}} + {_DAYS_BEFORE * DAY_MICROS}) / {DAY_MICROS} - {_DAYS_BEFORE}"
DAY_OF_CALL = _DAY_OF.format("started_at")
_IN_TOTALS = {**ROLLED_UP, "started_at": "t.day"}
_TAGS_SAMPLED = 2_000

_Values = tuple[Any, ...]
# The labels that their targets' calls have, their category, their count and their sum.
_LabelledScores = tuple[tuple[_Values, ...], str | None, int, float]

# An expression over `t`, and what makes a label of its value.
_Column = tuple[Sql, Callable[[Any], Label]]


class GroupReads(SqlRepository):
    """The part of the aggregate repository that groups calls."""

    async def usage(self, tenant_id: str, where: Filter, by: Sequence[str]) -> dict[Labels, UsageSums]:
        async with reading(self._database, tenant_id, where, *by) as tx:
            await check_filter(tx, tenant_id, where)
            columns = [await _column(tx, tenant_id, field) for field in by]
            if (matching := rollup_condition(tenant_id, where)) and _IN_TOTALS.keys() >= set(by):
                stored = [
                    (Sql(_IN_TOTALS[field]), read) for field, (_, read) in zip(by, columns, strict=True)
                ]
                found = _merged(
                    columns, await _sums(tx, stored, f"{TOTAL_SUMS} FROM daily_totals t", matching)
                )
                # The totals cut long tags short.
                cut = [
                    at for at, field in enumerate(by) if _IN_TOTALS[field] in ("t.workload", "t.release_tag")
                ]
                if all(len(str(labels[at])) < TAG_CHARACTERS for labels in found for at in cut):
                    return found
        await add_up_for(self._database, tenant_id, where, by)
        parts: list[tuple[Row, UsageSums]] = []
        async with self._database.read() as tx:
            for source in await sources(tx, tenant_id, where, by):
                if isinstance(source, StoredHours):
                    parts += await asyncio.to_thread(source.usage, by)
                else:
                    matching = condition(tx.dialect, tenant_id, source)
                    parts += await _sums(tx, columns, f"{CALL_SUMS} FROM traces t", matching)
        return await asyncio.to_thread(_merged, columns, parts)

    async def latencies_of(self, tenant_id: str, where: Filter) -> Counter[int]:
        counts: Counter[int] = Counter()
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            for source in await sources(tx, tenant_id, where):
                if isinstance(source, StoredHours):
                    async for frames in source.frames(tx, tenant_id, ()):
                        counts.update(await asyncio.to_thread(_latencies, frames))
                    continue
                matching = condition(tx.dialect, tenant_id, source)
                query = (
                    f"SELECT t.latency_ms FROM traces t WHERE {matching.text} AND t.latency_ms IS NOT NULL"
                )
                async for rows in tx.stream(query, *matching.params):
                    await asyncio.to_thread(counts.update, (bucket_of(latency) for (latency,) in rows))
        return counts

    async def scores_by(
        self, tenant_id: str, where: Filter, by: Sequence[str], key_of: Callable[[Labels], Labels]
    ) -> dict[Labels, dict[str, ScoreTotals]]:
        async with reading(self._database, tenant_id, where, *by) as tx:
            await check_filter(tx, tenant_id, where)
            columns, known = (
                [await _column(tx, tenant_id, field) for field in by],
                await series_of(tx, tenant_id),
            )
        totals: dict[Labels, dict[str, ScoreTotals]] = defaultdict(dict)
        for series in known.values():
            read = partial(self._labelled_scores, tenant_id, series, columns)
            kept = Kept("groups", list[_LabelledScores], tuple(by))
            found: dict[tuple[_Values, ...], list[ScoreSums]] = defaultdict(list)
            for part in await in_spans(self._database, tenant_id, series, where, read, kept):
                for calls, category, count, total in part:
                    found[calls].append(ScoreSums(0, category, count, total))
            sums: dict[Labels, list[ScoreSums]] = defaultdict(list)
            for calls, each in found.items():
                for key in {key_of(_labels(columns, values)) for values in calls}:
                    sums[key] += each
            for key, each in sums.items():
                totals[key][series.key] = ScoreTotals.of(each)
        return totals

    async def _labelled_scores(
        self, tenant_id: str, series: Series, columns: list[_Column], span: Filter
    ) -> list[_LabelledScores]:
        labels = Sql.join(", ", [sql for sql, _ in columns])
        times = tuple(term for term in span.terms if term.field == "started_at")
        of_calls = Filter(tuple(term for term in span.terms if term not in times), span.searches)
        scores: dict[tuple[Any, ...], set[_Values]] = defaultdict(set)
        async with self._database.read() as tx:
            counted, _ = await scored(tx, tenant_id, series, Filter(times))
            matching = condition(tx.dialect, tenant_id, of_calls)
            for target, column in CALL_COLUMNS.items():
                query = f"""
                    SELECT s.target_id, s.source, s.category, s.number, {labels.text}
                    FROM scores s CROSS JOIN traces t
                    WHERE {counted.text} AND s.target = '{target}' AND t.tenant_id = s.tenant_id
                        AND t.{column} = s.target_id AND {matching.text}
                """
                async for rows in tx.stream(query, *labels.params, *counted.params, *matching.params):
                    for row in map(tuple, rows):
                        scores[target, *row[:4]].add(row[4:])
        alike = defaultdict(list)
        for (*_, category, number), calls in scores.items():
            alike[frozenset(calls), category].append(number or 0.0)
        return [(tuple(calls), name, len(each), sum(each)) for (calls, name), each in alike.items()]

    async def tag_names(self, tenant_id: str) -> list[str]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                "SELECT CAST(tags AS TEXT) FROM traces WHERE tenant_id = ? ORDER BY id DESC LIMIT ?",
                *(tenant_id, _TAGS_SAMPLED),
            )
        names = Counter(name for (tags,) in rows for name in msgspec.json.decode(tags))
        return [name for name, _ in names.most_common()]


def day_of(day: int) -> date:
    return _DAY_ZERO + timedelta(day)


def _latencies(frames: Iterable[MetricFrame]) -> dict[int, int]:
    values = np.concatenate([frame.column("latency_ms") for frame in frames])
    ordered, counts, start = np.sort(values[np.isfinite(values)]), {}, 0
    while start < len(ordered):
        bucket = bucket_of(ordered[start])
        end = bisect_right(ordered, bucket, start, key=bucket_of)
        counts[bucket], start = end - start, end
    return counts


async def _sums(
    tx: Transaction, columns: list[_Column], sums: str, matching: Sql
) -> list[tuple[Row, UsageSums]]:
    labels = Sql.join(", ", [sql for sql, _ in columns])
    positions = ", ".join(str(at + 1) for at in range(len(columns)))
    query = f"SELECT {labels.text}, {sums} WHERE {matching.text} GROUP BY {positions} LIMIT {MAX_GROUPS + 1}"
    return [
        (row, usage_sums(row[len(columns) :]))
        async for rows in tx.stream(query, *labels.params, *matching.params)
        for row in rows
    ]


def _merged(columns: list[_Column], parts: Iterable[tuple[Row, UsageSums]]) -> dict[Labels, UsageSums]:
    found: dict[Labels, UsageSums] = {}
    for row, sums in parts:
        labels = _labels(columns, row)
        found[labels] = UsageSums.of([found[labels], sums]) if labels in found else sums
    if len(found) > MAX_GROUPS:
        raise InputError(
            f"That makes more than {MAX_GROUPS:,} groups. Choose fewer fields, fewer days or a narrower filter"
        )
    return found


def _labels(columns: list[_Column], row: Row) -> Labels:
    return tuple(
        None if value in (None, "") else read(value) for (_, read), value in zip(columns, row, strict=False)
    )


async def _column(tx: Transaction, tenant_id: str, field: str) -> _Column:
    if field in TIME_FIELDS:
        return Sql(_DAY_OF.format(field)), lambda day: day_of(int(day))
    if field.startswith(SCORE_PREFIX):
        return await _score(tx, tenant_id, field)
    if field.startswith(JUDGE_PREFIX):
        return _first_match(tx, tenant_id, field, [Verdict.FAIL, Verdict.UNCLEAR, Verdict.PASS]), str
    if field == EVALUATOR_FIELD:
        names = await tx.fetch(
            "SELECT DISTINCT name FROM evaluators WHERE tenant_id = ? ORDER BY 1", tenant_id
        )
        return _first_match(tx, tenant_id, field, [name for (name,) in names]), str
    column = field_sql(tx.dialect, field)
    if field in (*CHECK_FIELDS, *NUMBER_FIELDS):
        return column, bool if field in CHECK_FIELDS else _number
    return Sql(f"NULLIF({column.text}, '')", column.params), str


def _number(value: float) -> float:
    return int(value) if value == int(value) else value


def _first_match(tx: Transaction, tenant_id: str, field: str, values: list[str]) -> Sql:
    """For a field of which a call may have several values."""
    cases = []
    for value in map(str, values):
        (test,) = term_conditions(tx.dialect, tenant_id, where(field, "=", value))
        cases.append(Sql(f"WHEN {test.text} THEN CAST(? AS TEXT)", (*test.params, value)))
    return Sql.join(" ", [Sql("CASE"), *cases, Sql("END")]) if cases else Sql("CAST(NULL AS TEXT)")


async def _score(tx: Transaction, tenant_id: str, field: str) -> _Column:
    """The newest score on the narrowest target: the call, else its request, run or session."""
    named = series_named(tenant_id, Term(field, "=", ()))
    keys = [key for (key,) in await tx.fetch(named.text, *named.params)]
    if not keys:
        raise InputError(f"No score is named {field.removeprefix(SCORE_PREFIX)!r}")
    kind = (await series_of(tx, tenant_id))[keys[0]].kind
    newest = [
        f"(SELECT o.{'category' if kind == Kind.CATEGORY else 'number'} FROM scores o "
        f"WHERE o.tenant_id = t.tenant_id AND o.target_id = t.{column} AND o.target = '{target}' "
        "AND o.series IN ? ORDER BY o.created_at DESC, o.source LIMIT 1)"
        for target, column in CALL_COLUMNS.items()
    ]
    read = str if kind == Kind.CATEGORY else bool if kind == Kind.FLAG else _number
    return Sql(f"COALESCE({', '.join(newest)})", (keys,) * len(newest)), read
