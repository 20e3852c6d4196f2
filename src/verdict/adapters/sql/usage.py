"""Sums over the daily rollups. No trace is read."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from typing import Any

from verdict.adapters.sql.database import Database, Row
from verdict.domain.ports.usage import Label
from verdict.domain.times import DAY_MICROS
from verdict.domain.trace import INTERNAL_WORKLOADS
from verdict.domain.usage import Days, JudgeSpend, Release, Sums

_DAY_ZERO = date(1970, 1, 1)
_ALL_TIME = Days(date.min, date.max)
_IN_PERIOD = "tenant_id = ? AND day BETWEEN ? AND ?"
_OF_APPLICATION = f"workload NOT IN {INTERNAL_WORKLOADS!r}"
# Token sums can pass 2**63, where SQLite's integer sum fails. Doubles are exact up to 2**53.
_SUMS = ", ".join(f"SUM(CAST({name} AS DOUBLE PRECISION))" for name in Sums.__struct_fields__)
_KINDS = [type(zero) for zero in Sums.__struct_defaults__]


class SqlUsageReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def extent(self, tenant_id: str) -> Days | None:
        edge = f"(SELECT day FROM daily_totals WHERE tenant_id = ? AND {_OF_APPLICATION} ORDER BY day {{}} LIMIT 1)"
        ((first, last),) = await self._fetch(
            f"SELECT {edge.format('ASC')}, {edge.format('DESC')}", tenant_id, tenant_id
        )
        return None if first is None else Days(_date(first), _date(last))

    async def by_workload(self, tenant_id: str, period: Days | None) -> dict[str, Sums]:
        rows = await self._fetch(
            f"SELECT workload, {_SUMS} FROM daily_totals WHERE {_IN_PERIOD} GROUP BY 1",
            *(tenant_id, *_bounds(period)),
        )
        return {row[0]: _sums(row[1:]) for row in rows}

    async def by_labels(self, tenant_id: str, period: Days, *labels: Label) -> dict[tuple[str, ...], Sums]:
        columns = ", ".join(labels)
        rows = await self._fetch(
            f"SELECT {columns}, {_SUMS} FROM daily_totals "
            f"WHERE {_IN_PERIOD} AND {_OF_APPLICATION} GROUP BY {columns}",
            *(tenant_id, *_bounds(period)),
        )
        return {tuple(row[: len(labels)]): _sums(row[len(labels) :]) for row in rows}

    async def by_step(self, tenant_id: str, period: Days, days: int) -> dict[date, Sums]:
        rows = await self._fetch(
            f"SELECT {_step_start(period, days)}, {_SUMS} FROM daily_totals "
            f"WHERE {_IN_PERIOD} AND {_OF_APPLICATION} GROUP BY 1 ORDER BY 1",
            *(tenant_id, *_bounds(period)),
        )
        return {_date(row[0]): _sums(row[1:]) for row in rows}

    async def latencies(self, tenant_id: str, period: Days, days: int) -> dict[date, Counter[int]]:
        rows = await self._fetch(
            f"SELECT {_step_start(period, days)}, bucket, CAST(SUM(calls) AS BIGINT) FROM daily_latencies "
            f"WHERE {_IN_PERIOD} GROUP BY 1, 2",
            *(tenant_id, *_bounds(period)),
        )
        steps: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for day, bucket, calls in rows:
            steps[day][bucket] = calls
        return {_date(day): buckets for day, buckets in steps.items()}

    async def releases(self, tenant_id: str, period: Days, limit: int) -> list[Release]:
        rows = await self._fetch(
            f"""
            SELECT release_tag, MIN(day) FROM daily_totals
            WHERE tenant_id = ? AND release_tag <> '' AND {_OF_APPLICATION}
            GROUP BY 1 HAVING MIN(day) BETWEEN ? AND ? ORDER BY 2 DESC, 1 DESC LIMIT ?
            """,
            *(tenant_id, *_bounds(period), limit),
        )
        return [Release(name, _date(day)) for name, day in reversed(rows)]

    async def judge_spend(self, tenant_id: str, period: Days | None) -> JudgeSpend:
        first, last = _bounds(period)
        ((calls, priced, cost),) = await self._fetch(
            "SELECT SUM(calls), SUM(calls - uncosted_calls), SUM(cost_usd) FROM judge_runs "
            "WHERE tenant_id = ? AND started_at >= ? AND started_at < ?",
            *(tenant_id, first * DAY_MICROS, (last + 1) * DAY_MICROS),
        )
        return JudgeSpend(int(calls or 0), int(priced or 0), cost)

    async def _fetch(self, sql: str, *params: Any) -> list[Row]:
        async with self._database.read() as tx:
            return list(await tx.fetch(sql, *params))


def _bounds(period: Days | None) -> tuple[int, int]:
    period = period or _ALL_TIME
    return (period.first - _DAY_ZERO).days, (period.last - _DAY_ZERO).days


def _step_start(period: Days, days: int) -> str:
    return "day" if days == 1 else f"day - (day - ({_bounds(period)[0]:d})) % {days:d}"


def _date(day: int) -> date:
    return _DAY_ZERO + timedelta(day)


def _sums(values: Row) -> Sums:
    return Sums(*(kind(value) for kind, value in zip(_KINDS, values, strict=True)))
