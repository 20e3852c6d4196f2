"""The hourly rollups: adding up the stale ones, and finding what the stored ones can say of a filter."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from typing import TypeVar

import numpy as np
from msgspec import Struct

from verdict.adapters.sql.aggregates.packed import AMOUNTS, Batch, HourCalls, HourUsage, counting, is_tag
from verdict.adapters.sql.aggregates.sums import usage_sums
from verdict.adapters.sql.aggregates.writes import HOUR_MICROS
from verdict.adapters.sql.database import Database, Row, Transaction
from verdict.adapters.sql.monitors import pack, unpack
from verdict.adapters.sql.traces.filters import Sql, condition, field_sql
from verdict.domain.aggregates import UsageSums
from verdict.domain.drift.frame import LabelColumn, Mask, MetricFrame, combinations
from verdict.domain.drift.model import FACT_COLUMNS
from verdict.domain.drift.rollups import MODEL, Rollups
from verdict.domain.drift.tags import TagCensus
from verdict.domain.errors import StoreUnavailableError
from verdict.domain.traces.filters import TAG_PREFIX, Filter, Operator, Term
from verdict.domain.values import DAY_MICROS, to_micros, utc_now

T = TypeVar("T")

NUMBERS = Sql(", ".join(f"t.{column}" for column in ("id", "started_at", "unit", *FACT_COLUMNS)))
STRATA = (MODEL, "service_name", "environment", "operation", "workload", "step", "prompt_version")
# These follow from the strata or from the outcome. They are kept only so that filters can name them.
_FOR_FILTERS = ("provider", "model", "request_model")
_TIME = "started_at"


# The tenant's writers wait while hours are saved, and the calls are held until then.
_HOURS_SAVED_AT_ONCE = 168
_CALLS_SAVED_AT_ONCE = 100_000
_CALLS_READ_AT_ONCE = 100_000
_BYTES_READ_AT_ONCE = 500_000
# With fewer calls than these, in all or in an hour, reading the rows is as quick.
_FEWEST_CALLS = 10_000
_FEWEST_AN_HOUR = 75
# A value is common if one call in this many has it.
_CALLS_A_MATCH = 20


def may_be_stored(field: str) -> bool:
    return is_tag(field) or field in (*STRATA, *_FOR_FILTERS)


async def stored_census(tx: Transaction, tenant_id: str) -> TagCensus:
    rows = await tx.fetch("SELECT census FROM rollup_tags WHERE tenant_id = ?", tenant_id)
    return unpack(rows[0][0], TagCensus) if rows else TagCensus()


async def scan(
    tx: Transaction, tenant_id: str, where: Filter, hours: range, census: TagCensus, more: Sequence[str] = ()
) -> AsyncIterator[Batch]:
    """The matching calls, some whole hours at a time."""
    fields = list(dict.fromkeys((*STRATA, *_FOR_FILTERS, *more)))
    labels = [field_sql(tx.dialect, field) for field in fields]
    columns = Sql.join(", ", [NUMBERS, *map(Sql, AMOUNTS), *labels, Sql("CAST(t.tags AS TEXT)")])
    matching = condition(tx.dialect, tenant_id, where)
    query = (
        f"SELECT {columns.text} FROM traces t WHERE {matching.text} "
        "AND t.started_at >= ? AND t.started_at < ? ORDER BY t.started_at, t.id"
    )
    params = *columns.params, *matching.params, hours.start * HOUR_MICROS, hours.stop * HOUR_MICROS
    waiting: list[Row] = []
    async for rows in tx.stream(query, *params):
        last_hour = rows[-1][1] // HOUR_MICROS * HOUR_MICROS
        whole = (
            len(waiting) + sum(row[1] < last_hour for row in rows)
            if (waiting or rows)[0][1] < last_hour
            else 0
        )
        waiting += rows
        if whole:
            yield await asyncio.to_thread(Batch.of, waiting[:whole], fields, census)
            del waiting[:whole]
    if waiting:
        yield await asyncio.to_thread(Batch.of, waiting, fields, census)


async def stored_sums(
    tx: Transaction,
    tenant_id: str,
    hours: range,
    census: TagCensus,
    tags: Sequence[str],
    *,
    with_pruned: bool,
) -> AsyncIterator[Iterable[Rollups]]:
    """The sums of these hours, some at a time. They are unpacked as they are taken, which suits a thread.

    If the census has given up one of the `tags`, stored sums may lack it, so only pruned hours use them.
    """
    has_tags = counting(tags, census) == list(tags)
    listed = await tx.fetch(
        "SELECT hour, pruned_through, LENGTH(sums) FROM hourly_rollups "
        "WHERE tenant_id = ? AND hour >= ? AND hour < ? ORDER BY hour",
        *(tenant_id, hours.start, hours.stop),
    )
    for is_usable, run in groupby(
        listed, lambda row: bool(row[2]) and (has_tags if row[1] is None else with_pruned)
    ):
        adjacent = list(run)
        if not is_usable:
            async for batch in scan(
                tx, tenant_id, Filter(), range(adjacent[0][0], adjacent[-1][0] + 1), census, tags
            ):
                yield map(Batch.rollups, [batch])
            continue
        for some in _batches([row[0] for row in adjacent], [row[2] for row in adjacent], _BYTES_READ_AT_ONCE):
            rows = await tx.fetch(
                "SELECT sums FROM hourly_rollups WHERE tenant_id = ? AND hour IN ? ORDER BY hour",
                tenant_id,
                some,
            )
            yield (unpack(sums, Rollups) for (sums,) in rows)


def _batches(hours: list[T], sizes: list[int], most: int) -> Iterator[list[T]]:
    """The hours in runs whose sizes add up to about `most`."""
    for _, run in groupby(zip(hours, accumulate(sizes), strict=True), lambda each: each[1] // most):
        yield [hour for hour, _ in run]


async def add_up(
    database: Database, tenant_id: str, hours: range, progress: Callable[[str], None] | None = None
) -> None:
    """Stores the rollups of the stale ones among these hours. Call it outside a transaction."""
    # The next call would make this hour stale again.
    now, done = to_micros(utc_now()) // HOUR_MICROS, 0
    # A store that cannot be written to can still answer.
    with suppress(StoreUnavailableError):
        while hours:
            async with database.read() as tx:
                rows = await _next_hours(tx, tenant_id, hours, now)
                if not rows:
                    return
                census, batches = await stored_census(tx, tenant_id), []
                for is_stale, run in groupby(rows, lambda row: row[2]):
                    adjacent = [row[0] for row in run]
                    if is_stale:
                        span = range(adjacent[0], adjacent[-1] + 1)
                        batches += [batch async for batch in scan(tx, tenant_id, Filter(), span, census)]
            revisions = {hour: revision for hour, revision, is_stale in rows if is_stale}
            await _save(database, tenant_id, revisions, batches, census)
            hours = range(rows[-1][0] + 1, hours.stop)
            done += sum(len(batch.facts) for batch in batches)
            if progress:
                progress(f"added up {done:,} calls")


async def _next_hours(tx: Transaction, tenant_id: str, hours: range, now: int) -> Sequence[Row]:
    """As many hours as are saved at once, from the first stale one: each with its revision, and if it is stale."""
    among, stale = (
        "FROM hourly_rollups WHERE tenant_id = ? AND hour >= ? AND hour < ?",
        "sums IS NULL AND hour <> ?",
    )
    first = await tx.fetch(
        f"SELECT hour {among} AND {stale} ORDER BY hour LIMIT 1", tenant_id, hours.start, hours.stop, now
    )
    if not first:
        return []
    start = first[0][0]
    last = await _time_of_call(tx, tenant_id, range(start, hours.stop), _CALLS_SAVED_AT_ONCE)
    return await tx.fetch(
        f"SELECT hour, revision, {stale} {among} ORDER BY hour LIMIT ?",
        *(
            now,
            tenant_id,
            start,
            hours.stop if last is None else last // HOUR_MICROS + 1,
            _HOURS_SAVED_AT_ONCE,
        ),
    )


async def _time_of_call(
    tx: Transaction, tenant_id: str, hours: range, number: int, order: str = "ASC"
) -> int | None:
    """None if the hours have no more calls than `number`."""
    rows = await tx.fetch(
        "SELECT started_at FROM traces WHERE tenant_id = ? AND started_at >= ? AND started_at < ? "
        f"ORDER BY started_at {order} LIMIT 1 OFFSET ?",
        *(tenant_id, hours.start * HOUR_MICROS, hours.stop * HOUR_MICROS, number),
    )
    return rows[0][0] if rows else None


async def _save(
    database: Database, tenant_id: str, revisions: dict[int, int], batches: list[Batch], census: TagCensus
) -> None:
    """An hour that was written to since it was read keeps its mark. One that another reader saved may be pruned."""
    packed = await asyncio.to_thread(lambda: dict(each for batch in batches for each in batch.packed(census)))
    empty = pack(Rollups.joined([], ())), None, None
    async with database.write(tenant_id) as tx:
        census.merge(await stored_census(tx, tenant_id))
        await tx.execute(
            "INSERT INTO rollup_tags (tenant_id, census) VALUES (?, ?) "
            "ON CONFLICT (tenant_id) DO UPDATE SET census = excluded.census",
            *(tenant_id, pack(census)),
        )
        await tx.execute_many(
            "UPDATE hourly_rollups SET sums = ?, usage = ?, calls = ? "
            "WHERE tenant_id = ? AND hour = ? AND revision = ? AND sums IS NULL",
            [(*packed.get(hour, empty), tenant_id, hour, revision) for hour, revision in revisions.items()],
        )


class StoredHours(Struct, frozen=True):
    """Some adjacent hours that lie within a filter's period, each with its packed usage, and the other terms."""

    packed: list[tuple[int, bytes]]
    terms: list[Term]

    def hours(self) -> list[tuple[int, HourUsage, Mask]]:
        """Each with its usage, and the strata that match."""
        unpacked = ((hour, unpack(usage, HourUsage)) for hour, usage in self.packed)
        return [(hour, usage, usage.matching(self.terms)) for hour, usage in unpacked]

    async def frames(
        self, tx: Transaction, tenant_id: str, labels: Sequence[str]
    ) -> AsyncIterator[Iterator[MetricFrame]]:
        """The matching calls, an hour to a frame. They are unpacked as they are taken, which suits a thread."""
        hours = await asyncio.to_thread(self.hours)
        wanted = {hour: (usage, matching) for hour, usage, matching in hours if matching.any()}
        sizes = [int(usage.sums[0].sum()) for usage, _ in wanted.values()]
        for some in _batches(list(wanted), sizes, _CALLS_READ_AT_ONCE):
            rows = await tx.fetch(
                "SELECT hour, calls FROM hourly_rollups WHERE tenant_id = ? AND hour IN ? ORDER BY hour",
                *(tenant_id, some),
            )
            yield (unpack(calls, HourCalls).frame(*wanted[hour], labels) for hour, calls in rows)

    def usage(self, by: Sequence[str]) -> list[tuple[Row, UsageSums]]:
        """The sums of the matching calls by these fields. A time is its day, counted from 1970."""
        hours = self.hours()
        matching = np.concatenate([matching for _, _, matching in hours])
        sums = np.concatenate([usage.sums for _, usage, _ in hours], axis=1)[:, matching]
        labels = [
            LabelColumn.joined([_label(hour, usage, field) for hour, usage, _ in hours]).take(matching)
            for field in by
        ]
        _, examples, groups = np.unique(
            combinations(labels, sums.shape[1]), return_index=True, return_inverse=True
        )
        totals = np.array([np.bincount(groups, row) for row in sums]).T.tolist()
        values = [[each.values[code] for code in each.codes[examples]] for each in labels]
        return [([each[at] for each in values], usage_sums(total)) for at, total in enumerate(totals)]


def _label(hour: int, usage: HourUsage, field: str) -> LabelColumn:
    if field == _TIME:
        return LabelColumn(np.zeros(usage.sums.shape[1], np.int32), (str(hour * HOUR_MICROS // DAY_MICROS),))
    return usage.label(field)


async def add_up_for(
    database: Database,
    tenant_id: str,
    where: Filter,
    fields: Sequence[str],
    progress: Callable[[str], None] | None = None,
) -> None:
    """Stores the hours that `sources` could use for this filter and these fields."""
    async with database.read() as tx:
        hours = await _usable_hours(tx, tenant_id, where, fields)
        census = await stored_census(tx, tenant_id)
    if hours and not any(
        is_tag(field) and census.gave_up(field.removeprefix(TAG_PREFIX)) for field in _named(where, fields)
    ):
        await add_up(database, tenant_id, hours, progress)


async def sources(
    tx: Transaction, tenant_id: str, where: Filter, fields: Sequence[str] = ()
) -> list[StoredHours | Filter]:
    """Where to find the matching calls with these fields, in order of time: in stored hours, or else in the rows.

    It is `[where]` if no stored hour can say.
    """
    hours, named = await _usable_hours(tx, tenant_id, where, fields), _named(where, fields)
    if not hours or counting(named, await stored_census(tx, tenant_id)) != named:
        return [where]
    rows = await tx.fetch(
        "SELECT hour, usage FROM hourly_rollups "
        "WHERE tenant_id = ? AND hour >= ? AND hour < ? AND usage IS NOT NULL ORDER BY hour",
        *(tenant_id, hours.start, hours.stop),
    )
    return list(_sources(rows, where)) if rows else [where]


async def periods(
    tx: Transaction, tenant_id: str, where: Filter, order: str, wanted: int
) -> AsyncIterator[Filter]:
    """The filter cut into periods, in the `order` ASC or DESC, without the stored hours that have no match.

    The first is likely to hold the `wanted` matches if they are common, and is found without unpacking anything.
    """
    hours = await _usable_hours(tx, tenant_id, where, ())
    edge = await _time_of_call(tx, tenant_id, hours, _CALLS_A_MATCH * wanted, order) if hours else None
    if edge is None:
        yield where
        return
    step = 1 if order == "ASC" else -1
    near, far = [_within(where, _times("<", edge)), _within(where, _times(">=", edge))][::step]
    yield near
    rest, since = [], Filter()
    for source in await sources(tx, tenant_id, far):
        for hour, _, matching in (
            await asyncio.to_thread(source.hours) if isinstance(source, StoredHours) else ()
        ):
            if not matching.any():
                rest.append(_within(far, since & _times("<", hour * HOUR_MICROS)))
                since = _times(">=", (hour + 1) * HOUR_MICROS)
    for each in [*rest, _within(far, since)][::step]:
        if each.period():
            yield each


def _sources(rows: Sequence[Row], where: Filter) -> Iterator[StoredHours | Filter]:
    terms = [term for term in where.terms if term.field != _TIME]
    since = Filter()
    for _, run in groupby(enumerate(rows), lambda each: each[1][0] - each[0]):
        adjacent = [(hour, usage) for _, (hour, usage) in run]
        yield _within(where, since & _times("<", adjacent[0][0] * HOUR_MICROS))
        for some in _batches(adjacent, [len(usage) for _, usage in adjacent], _BYTES_READ_AT_ONCE):
            yield StoredHours(some, terms)
        since = _times(">=", (adjacent[-1][0] + 1) * HOUR_MICROS)
    yield _within(where, since)


def _times(relation: Operator, time: int) -> Filter:
    return Filter((Term(_TIME, relation, (time,)),))


def _within(where: Filter, times: Filter) -> Filter:
    return where.during((where & times).period())


async def _usable_hours(tx: Transaction, tenant_id: str, where: Filter, fields: Sequence[str]) -> range:
    """The whole hours of the filter's period. There are none if rollups could not answer, or save no time."""
    by_stratum = (
        term.operator not in ("=", "!=")
        if term.field == _TIME
        else term.operator in ("=", "!=") and may_be_stored(term.field)
        for term in where.terms
    )
    if (
        where.searches
        or not all(by_stratum)
        or not all(may_be_stored(each) or each == _TIME for each in fields)
    ):
        return range(0)
    period = where.period()
    hours = range(-(-period.start // HOUR_MICROS), period.stop // HOUR_MICROS)
    ((count,),) = await tx.fetch(
        "SELECT COUNT(*) FROM hourly_rollups "
        "WHERE tenant_id = ? AND hour >= ? AND hour < ? AND pruned_through IS NULL",
        *(tenant_id, hours.start, hours.stop),
    )
    enough = await _time_of_call(tx, tenant_id, hours, max(_FEWEST_CALLS, _FEWEST_AN_HOUR * count))
    return range(0) if enough is None else hours


def _named(where: Filter, fields: Sequence[str]) -> list[str]:
    return [*fields, *(term.field for term in where.terms)]
