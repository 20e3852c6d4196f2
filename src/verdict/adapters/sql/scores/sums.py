"""Reading a series a span of time at once, and keeping what each span adds up to until its scores change."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from verdict.adapters.sql.aggregates.writes import HOUR_MICROS
from verdict.adapters.sql.database import Database
from verdict.adapters.sql.prompts.finding import find_if_named
from verdict.adapters.sql.read_only import writable
from verdict.domain.errors import StoreUnavailableError
from verdict.domain.ports.scores import Kept
from verdict.domain.scores.score import Series
from verdict.domain.traces.filters import PROVIDER_MODEL, TAG_PREFIX, TEXT_FIELDS, Filter
from verdict.domain.values import DAY_MICROS, stable_id

T = TypeVar("T")

# A span ends with the hour in which it has this many scores. Fewer are as quickly read from the rows.
_KEPT_SCORES = 2000
_SCORES_AT_ONCE = 100_000
# By then a monitor has moved past the span, and anything else can add it up again.
_KEPT_FOR = 5 * 7 * DAY_MICROS
# The fields that change only when a call is written.
_OF_THE_CALL = {*TEXT_FIELDS, PROVIDER_MODEL, "started_at"} - {"cluster_id"}
_OF_KEY = "tenant_id = ? AND key = ?"


async def in_spans(
    database: Database,
    tenant_id: str,
    series: Series,
    where: Filter,
    read: Callable[[Filter], Awaitable[T]],
    kept: Kept[T] | None = None,
) -> list[T]:
    """Implements `ScoreRepository.in_spans`. Call it outside a transaction."""
    # The SDK loads this module, and must not load numpy.
    from verdict.adapters.sql.monitors import pack, unpack

    fields = [*(term.field for term in where.terms), *(kept.by if kept else ())]
    if where.searches or not all(each in _OF_THE_CALL or each.startswith(TAG_PREFIX) for each in fields):
        kept = None
    await find_if_named(database, tenant_id, where, *fields)
    period, parts = where.period(), []
    if not kept:
        while period:
            span, _ = await _first_span(database, tenant_id, series, period, _SCORES_AT_ONCE)
            parts.append(await read(where.during(span)))
            period = range(span.stop, period.stop)
        return parts

    key, form = stable_id(kept.name, kept.by, series, where.during(range(0))), stable_id(kept.form)
    async with database.read() as tx:
        stored = await tx.fetch(
            f"SELECT since, until, sums FROM score_sums WHERE {_OF_KEY} AND since >= ? AND until <= ? "
            "AND form = ? AND sums IS NOT NULL ORDER BY since",
            *(tenant_id, key, period.start, period.stop, form),
        )
    start, kind = period.start, kept.kind
    found = await asyncio.to_thread(lambda: [(row[0], row[1], [unpack(row[2], kind)]) for row in stored])
    for since, until, sums in (*found, (period.stop, period.stop, [])):
        while start < since:
            span, is_full = await _first_span(database, tenant_id, series, range(start, since), _KEPT_SCORES)
            claimed_at = is_full and kept.save and await _claim(database, tenant_id, key, form, span)
            parts.append(await read(where.during(span)))
            if claimed_at:
                await _fill(
                    database, tenant_id, key, span, claimed_at, await asyncio.to_thread(pack, parts[-1])
                )
            start = span.stop
        parts += sums
        start = until
    return parts


async def _first_span(
    database: Database, tenant_id: str, series: Series, period: range, scores: int
) -> tuple[range, bool]:
    """The start of the period, and whether it has that many scores and ends with a whole hour."""
    async with database.read() as tx:
        last = await tx.fetch(
            "SELECT target_at FROM scores WHERE tenant_id = ? AND series = ? AND target_at >= ? AND target_at < ? "
            "ORDER BY target_at LIMIT 1 OFFSET ?",
            *(tenant_id, series.key, period.start, period.stop, scores - 1),
        )
    if last and (end := (last[0][0] // HOUR_MICROS + 1) * HOUR_MICROS) <= period.stop:
        return range(period.start, end), True
    return period, False


async def _claim(database: Database, tenant_id: str, key: str, form: str, span: range) -> int | None:
    """None if the store cannot be written to, since it can still answer."""
    now = time.time_ns() // 1000
    with suppress(StoreUnavailableError):
        async with writable(database).write(tenant_id) as tx:
            await tx.execute(
                "DELETE FROM score_sums "
                "WHERE tenant_id = ? AND (claimed_at < ? OR (key = ? AND since < ? AND until > ?))",
                *(tenant_id, now - _KEPT_FOR, key, span.stop, span.start),
            )
            await tx.execute(
                "INSERT INTO score_sums (tenant_id, key, since, until, form, claimed_at) VALUES (?, ?, ?, ?, ?, ?)",
                *(tenant_id, key, span.start, span.stop, form, now),
            )
        return now
    return None


async def _fill(
    database: Database, tenant_id: str, key: str, span: range, claimed_at: int, sums: bytes
) -> None:
    with suppress(StoreUnavailableError):
        async with writable(database).write(tenant_id) as tx:
            await tx.execute(
                f"UPDATE score_sums SET sums = ? WHERE {_OF_KEY} AND since = ? AND claimed_at = ?",
                *(sums, tenant_id, key, span.start, claimed_at),
            )
