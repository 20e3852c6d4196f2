"""Rollups by time and stratum. Writers only mark an hour as stale, and it is added up when a reader asks."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import msgspec
import numpy as np
from msgspec.structs import replace

from verdict.adapters.sql.conditions import Sql, condition, field_sql
from verdict.adapters.sql.database import Database, Row, Transaction
from verdict.adapters.sql.packing import pack, unpack
from verdict.adapters.sql.stale_hours import HOUR_MICROS
from verdict.domain.cohorts.facts import FactsBuilder, Labels
from verdict.domain.cohorts.metrics import FACT_COLUMNS, TRACE_METRICS
from verdict.domain.drift.rollups import ALL_TIME, HOUR, MODEL, Rollups, roll_up
from verdict.domain.drift.tags import TagCensus
from verdict.domain.errors import StoreUnavailableError
from verdict.domain.filters import TAG_PREFIX, Filter, Term

_STRATA = (MODEL, "service_name", "environment", "operation", "workload")
# These follow from the strata or from the outcome. They are kept only so that filters can name them.
_FOR_FILTERS = ("provider", "model", "request_model")
_TAGS = "tags"
_DECODER = msgspec.json.Decoder(dict[str, str])
# The tenant's writers wait while sums are saved, so a week of them is saved at a time.
_HOURS_SAVED_AT_ONCE = 168


class SqlRollupReads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def rollups(
        self,
        tenant_id: str,
        where: Filter,
        slots: range = ALL_TIME,
        group_by: str | None = None,
        *,
        with_pruned: bool = True,
        save: bool = True,
    ) -> Rollups:
        hours = range(slots.start // HOUR, -(-slots.stop // HOUR))
        grouped = [group_by] if group_by else []
        named = [*grouped, *(term.field for term in where.terms)]
        if _is_by_strata(where) and all(map(_may_be_stored, named)):
            parts, census = await self._stored(tenant_id, hours, with_pruned=with_pruned, save=save)
            if all(census.divides(field.removeprefix(TAG_PREFIX)) for field in named if _is_tag(field)):
                return await asyncio.to_thread(_joined, parts, census, grouped, where.terms, slots)
        census = TagCensus()
        async with self._database.read() as tx:
            parts = [part async for part in _scan(tx, tenant_id, where, hours, census, grouped)]
        return await asyncio.to_thread(_joined, parts, census, grouped, (), slots)

    async def _stored(
        self, tenant_id: str, hours: range, *, with_pruned: bool, save: bool
    ) -> tuple[list[Rollups], TagCensus]:
        async with self._database.read() as tx:
            census = await _census(tx, tenant_id)
            rows = await tx.fetch(
                "SELECT hour, revision, pruned_through, sums FROM hourly_rollups "
                "WHERE tenant_id = ? AND hour >= ? AND hour < ? ORDER BY hour",
                *(tenant_id, hours.start, hours.stop),
            )
            packed, fresh = [], []
            for usable, run in groupby(
                rows, lambda row: row[3] is not None and (with_pruned or row[2] is None)
            ):
                adjacent = list(run)
                if usable:
                    packed += [row[3] for row in adjacent]
                else:
                    span = range(adjacent[0][0], adjacent[-1][0] + 1)
                    fresh += [part async for part in _scan(tx, tenant_id, Filter(), span, census)]
        if save and (revisions := {hour: revision for hour, revision, _, sums in rows if sums is None}):
            # A store that cannot be written to can still answer.
            with suppress(StoreUnavailableError):
                await self._save(tenant_id, revisions, fresh, census)
        return [*await asyncio.to_thread(lambda: [unpack(each, Rollups) for each in packed]), *fresh], census

    async def _save(
        self, tenant_id: str, revisions: dict[int, int], parts: list[Rollups], census: TagCensus
    ) -> None:
        """An hour that was written to since it was read keeps its mark."""
        packed = await asyncio.to_thread(lambda: dict(_packed_hours(parts, census)))
        empty = pack(Rollups.joined([], ()))
        rows = [(packed.get(hour, empty), tenant_id, hour, revision) for hour, revision in revisions.items()]
        for first in range(0, len(rows), _HOURS_SAVED_AT_ONCE):
            async with self._database.write(tenant_id) as tx:
                census.merge(await _census(tx, tenant_id))
                await tx.execute(
                    "INSERT INTO rollup_tags (tenant_id, census) VALUES (?, ?) "
                    "ON CONFLICT (tenant_id) DO UPDATE SET census = excluded.census",
                    *(tenant_id, pack(census)),
                )
                await tx.execute_many(
                    "UPDATE hourly_rollups SET sums = ? WHERE tenant_id = ? AND hour = ? AND revision = ?",
                    rows[first : first + _HOURS_SAVED_AT_ONCE],
                )


def _is_tag(field: str) -> bool:
    return field.startswith(TAG_PREFIX)


def _may_be_stored(field: str) -> bool:
    return _is_tag(field) or field in (*_STRATA, *_FOR_FILTERS)


def _is_by_strata(where: Filter) -> bool:
    # The stored model has lost its snapshot's date, which a filter may name.
    by_value = (term.operator in ("=", "!=") and term.field != MODEL for term in where.terms)
    return not where.searches and all(by_value)


async def _census(tx: Transaction, tenant_id: str) -> TagCensus:
    rows = await tx.fetch("SELECT census FROM rollup_tags WHERE tenant_id = ?", tenant_id)
    return unpack(rows[0][0], TagCensus) if rows else TagCensus()


async def _scan(
    tx: Transaction, tenant_id: str, where: Filter, hours: range, census: TagCensus, more: Sequence[str] = ()
) -> AsyncIterator[Rollups]:
    """The sums of whole hours, a batch of calls at a time."""
    fields = list(dict.fromkeys((*_STRATA, *_FOR_FILTERS, *more)))
    numbers = [Sql(f"t.{column}") for column in ("id", "started_at", "unit", *FACT_COLUMNS)]
    labels = [field_sql(tx.dialect, field) for field in fields]
    columns = Sql.join(", ", [*numbers, *labels, Sql("CAST(t.tags AS TEXT)")])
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
            yield await asyncio.to_thread(_rolled_up, waiting[:whole], fields, census)
            del waiting[:whole]
    if waiting:
        yield await asyncio.to_thread(_rolled_up, waiting, fields, census)


def _rolled_up(rows: Sequence[Row], fields: list[str], census: TagCensus) -> Rollups:
    facts = FactsBuilder(FACT_COLUMNS, [*fields, _TAGS]).add(rows).build()
    labels = dict(facts.labels)
    texts = labels.pop(_TAGS)
    tags = [_DECODER.decode(text or "{}") for text in texts.values]
    for key in census.observe(tags):
        values = Labels.of(each.get(key) for each in tags)
        labels[TAG_PREFIX + key] = Labels(values.codes[texts.codes], values.values)
    return roll_up(replace(facts, labels=labels), TRACE_METRICS)


def _counting(fields: Sequence[str], census: TagCensus) -> list[str]:
    return [field for field in fields if not _is_tag(field) or census.divides(field.removeprefix(TAG_PREFIX))]


def _packed_hours(parts: list[Rollups], census: TagCensus) -> Iterator[tuple[int, bytes]]:
    for part in parts:
        narrow = Rollups.joined([part], _counting(part.fields, census))
        for hour in np.unique(narrow.slots // HOUR).tolist():
            yield hour, pack(narrow.between(hour * HOUR, (hour + 1) * HOUR))


def _joined(
    parts: list[Rollups], census: TagCensus, grouped: list[str], terms: Sequence[Term], slots: range
) -> Rollups:
    tags = _counting(sorted({field for part in parts for field in part.fields if _is_tag(field)}), census)
    fields = list(dict.fromkeys((*_STRATA, *tags, *grouped)))
    found = Rollups.joined(parts, list(dict.fromkeys((*fields, *(term.field for term in terms)))))
    matching = np.ones(len(found), bool)
    for term in terms:
        values = [None if value is None else str(value) for value in term.values]
        matching &= found.having(term.field, values) == (term.operator == "=")
    found = found if matching.all() else found.take(matching)
    if len(found.fields) > len(fields):
        found = Rollups.joined([found], fields)
    return found.between(slots.start, slots.stop)
