"""Finding what to delete, and deleting it in batches."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.sql import imports
from verdict.adapters.sql.aggregates.writes import expire_sums, keep_sums
from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.drivers.sqlite import SqliteDatabase
from verdict.adapters.sql.ingest.spans import forget_waiting, waiting_before
from verdict.adapters.sql.jobs import forget_jobs
from verdict.adapters.sql.prompts.finding import reading
from verdict.adapters.sql.prompts.repository import renew_diffs
from verdict.adapters.sql.repository import SqlRepository
from verdict.adapters.sql.retention import deletions, derived_text, erasure, kept_calls
from verdict.adapters.sql.retention.erasure import Search
from verdict.adapters.sql.retention.scrubbing import rewrite_tables, scrub_sqlite
from verdict.adapters.sql.scores.filters import check_filter
from verdict.adapters.sql.scores.reads import of_matching_calls
from verdict.adapters.sql.scores.table import SCORE_KEY, delete_scores, forget_unused_series, unclaimed_scores
from verdict.adapters.sql.scores.writes import delete_judgments
from verdict.adapters.sql.traces.filters import Sql, condition
from verdict.adapters.sql.traces.rows import rows_by_trace_id
from verdict.domain.ingest.records import ImportRow
from verdict.domain.ingest.spans.model import span_id_of
from verdict.domain.traces import filters
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.retention import Deleted, DeletionPreview, Scrub, names_only_users, names_runs
from verdict.domain.values import from_micros, to_micros, utc_now

_KEYS_AT_ONCE = 20_000


class _Sweep(Struct, frozen=True):
    """One kind of row to delete: `select` finds keys, and `delete` removes `batch` of them at a time."""

    select: Sql | Search
    delete: Callable[[Transaction, str, list[Any]], Awaitable[Deleted]]
    batch: int = 200

    async def next_keys(self, tx: Transaction) -> list[Any]:
        search = self.select if isinstance(self.select, Search) else Search(self.select)
        return await search.keys(tx, _KEYS_AT_ONCE)

    def batches(self, keys: list[Any]) -> Iterator[list[Any]]:
        return (keys[start : start + self.batch] for start in range(0, len(keys), self.batch))


class SqlRetentionRepository(SqlRepository):
    """Implements `RetentionRepository`."""

    async def preview_matching(self, tenant_id: str, where: Filter) -> DeletionPreview:
        asked = self._database.dialect, tenant_id, where
        traces = condition(*asked)
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where, deleting=True)
            spans = await _all_keys(tx, erasure.span_searches(*asked))
            turns = await _all_keys(tx, erasure.turn_searches(*asked))
            waiting = await _all_keys(tx, erasure.waiting_searches(*asked))
            scores = await _all_keys(tx, erasure.score_searches(tenant_id, where))
            kept = await _all_keys(tx, kept_calls.searches(*asked))
        runs = [
            Sql(f"SELECT t.agent_run_id FROM traces t WHERE {traces.text}", traces.params),
            Sql(
                "SELECT e.run_id FROM traces t CROSS JOIN agent_events e "
                f"WHERE {traces.text} AND e.tenant_id = t.tenant_id AND e.trace_id = t.trace_id",
                traces.params,
            ),
            Sql(
                "SELECT run_id FROM agent_runs WHERE tenant_id = ? AND run_id IN ?",
                (tenant_id, [run_id for run_id, _ in turns]),
            ),
            *([self._named_runs(tenant_id, where)] if names_runs(where) else []),
        ]
        named = Sql(
            "SELECT span_id FROM spans WHERE tenant_id = ? AND span_id IN ?", (tenant_id, list(spans))
        )
        touched = Sql.join(" UNION ", [_spans_of(traces), named])
        request = "COALESCE(request_id, span_id)"
        with_requests = Sql(
            f"SELECT span_id FROM spans WHERE tenant_id = ? AND {request} IN "
            f"(SELECT {request} FROM spans WHERE tenant_id = ? AND span_id IN ({touched.text}) "
            f"UNION SELECT t.request_id FROM traces t WHERE {traces.text})",
            (tenant_id, tenant_id, *touched.params, *traces.params),
        )
        preview = await self._preview(tenant_id, where, Sql.join(" UNION ", runs), with_requests)
        # Most imported spans are stored and also wait, and must count once.
        unstored = set(map(span_id_of, waiting))
        if unstored:
            async with reading(self._database, tenant_id, where) as tx:
                unstored -= {row[0] for row in await tx.fetch(with_requests.text, *with_requests.params)}
        return replace(
            preview, waiting=len(unstored), scores=max(preview.scores, len(scores)), kept_calls=len(kept)
        )

    async def preview_expired(self, tenant_id: str, cutoff: datetime) -> DeletionPreview:
        micros = to_micros(cutoff)
        traces = condition(self._database.dialect, tenant_id, _before(micros))
        spans = Sql.join(" UNION ", [_spans_of(traces), deletions.expired_spans(tenant_id, micros)])
        return await self._preview(
            tenant_id, _before(micros), deletions.expiring_runs(tenant_id, micros), spans
        )

    async def delete_matching(self, tenant_id: str, where: Filter) -> AsyncIterator[Deleted]:
        # First, since afterwards nothing says what was derived from these traces.
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where, deleting=True)
            clusters = await derived_text.stale_clusters(tx, tenant_id, going=where)
            tag_values = await derived_text.own_tag_values(tx, tenant_id, where)
            judged_text = await erasure.has_judged_text(tx, tenant_id)
        async with self._database.write(tenant_id) as tx:
            await derived_text.clean_clusters(tx, tenant_id, clusters)
            await derived_text.forget_tag_values(tx, tenant_id, tag_values)
            await kept_calls.forget_filters(tx, tenant_id, where)
            await forget_jobs(tx, tenant_id, utc_now())

        asked = self._database.dialect, tenant_id, where
        erase = partial(erasure.erase_traces, judged_text=judged_text, by_user=names_only_users(where))
        # The copies first, since some are found only through their traces.
        sweeps = [_Sweep(each, kept_calls.erase) for each in kept_calls.searches(*asked)]
        sweeps.append(_Sweep(self._trace_rows(tenant_id, where), erase))
        if names_runs(where):
            sweeps.append(_Sweep(self._named_runs(tenant_id, where), deletions.delete_runs_and_children, 20))
        sweeps += (_Sweep(each, deletions.delete_turns, 20) for each in erasure.turn_searches(*asked))
        sweeps += (_Sweep(each, erasure.erase_spans) for each in erasure.span_searches(*asked))
        sweeps += (_Sweep(each, erasure.erase_waiting) for each in erasure.waiting_searches(*asked))
        sweeps += (_Sweep(each, delete_scores, 2000) for each in erasure.score_searches(tenant_id, where))
        async for deleted in self._in_turns(tenant_id, sweeps):
            yield deleted

    def delete_expired(self, tenant_id: str, cutoff: datetime) -> AsyncIterator[Deleted]:
        return self._in_turns(tenant_id, self._expired(tenant_id, to_micros(cutoff)))

    async def delete_expired_atomically(self, tenant_id: str, cutoff: datetime) -> Deleted:
        deleted = Deleted()
        async with self._database.write(tenant_id) as tx:
            for sweep in self._expired(tenant_id, to_micros(cutoff)):
                while keys := await sweep.next_keys(tx):
                    for batch in sweep.batches(keys):
                        deleted += await sweep.delete(tx, tenant_id, batch)
        await self._clean_derived_text(tenant_id)
        return deleted

    async def delete_trace(self, tenant_id: str, trace_id: str) -> Deleted:
        async with self._database.write(tenant_id) as tx:
            for search in kept_calls.searches(
                tx.dialect, tenant_id, filters.where("trace_id", "=", trace_id)
            ):
                await kept_calls.erase(tx, tenant_id, await search.keys(tx, sys.maxsize))
            rows = await rows_by_trace_id(tx, tenant_id, [trace_id])
            deleted = await deletions.delete_traces(tx, tenant_id, list(rows.values()))
        await self._clean_derived_text(tenant_id)
        return deleted

    async def imports(self, tenant_id: str, limit: int) -> list[ImportRow]:
        async with self._database.read() as tx:
            return await imports.select_imports(tx, tenant_id, "ORDER BY started_at DESC LIMIT ?", limit)

    async def find_import(self, tenant_id: str, import_id: str) -> ImportRow | None:
        async with self._database.read() as tx:
            return next(
                iter(await imports.select_imports(tx, tenant_id, "AND import_id = ?", import_id)), None
            )

    async def delete_imported(self, tenant_id: str, import_id: str) -> AsyncIterator[Deleted]:
        def added(key: str, table: str, more: str = "") -> Sql:
            return Sql(
                f"SELECT {key} FROM {table} WHERE tenant_id = ? AND import_id = ? {more}",
                (tenant_id, import_id),
            )

        delete_evidence = partial(deletions.delete_imported_evidence, import_id=import_id)
        waiting = "AND received_at IS NOT NULL"
        sweeps = [
            _Sweep(added(", ".join(SCORE_KEY), "scores"), delete_scores, 2000),
            _Sweep(kept_calls.copies_of(tenant_id, Sql("t.import_id = ?", (import_id,))), kept_calls.erase),
            _Sweep(added("span_id", "spans"), deletions.delete_spans),
            _Sweep(added("id", "traces"), partial(deletions.delete_traces, keep_spans=True)),
            _Sweep(added("judgment_id", "judgments"), delete_judgments),
            _Sweep(added("run_id", "agent_runs"), delete_evidence, 20),
            _Sweep(added("DISTINCT run_id", "agent_turns"), delete_evidence, 20),
            _Sweep(added("span", "source_spans", waiting), forget_waiting, 2000),
            _Sweep(added("span", "source_parcels"), forget_waiting, 2000),
        ]
        # First, so that importing again restores everything even if this is interrupted.
        async with self._database.write(tenant_id) as tx:
            await imports.forget_progress(tx, tenant_id, import_id)
        async for deleted in self._in_turns(tenant_id, sweeps):
            yield deleted
        async with self._database.write(tenant_id) as tx:
            await imports.note_undone(tx, tenant_id, import_id)

    async def _in_turns(self, tenant_id: str, sweeps: list[_Sweep]) -> AsyncIterator[Deleted]:
        for sweep in sweeps:
            has_more = True
            while has_more:
                async with self._database.read() as tx:
                    keys = await sweep.next_keys(tx)
                has_more = len(keys) == _KEYS_AT_ONCE
                for batch in sweep.batches(keys):
                    async with self._database.write(tenant_id) as tx:
                        started = time.monotonic()
                        deleted = await sweep.delete(tx, tenant_id, batch)
                    yield deleted
                    # Other processes poll for SQLite's lock, and would never find it free without a pause.
                    await asyncio.sleep((time.monotonic() - started) / 2)
        async with self._database.write(tenant_id) as tx:
            await forget_unused_series(tx, tenant_id)
        await self._clean_derived_text(tenant_id)

    async def _clean_derived_text(self, tenant_id: str) -> None:
        await renew_diffs(self._database, tenant_id)
        async with self._database.read() as tx:
            stale = await derived_text.stale_clusters(tx, tenant_id)
        if stale:
            async with self._database.write(tenant_id) as tx:
                await derived_text.clean_clusters(tx, tenant_id, stale)

    def _expired(self, tenant_id: str, cutoff: int) -> list[_Sweep]:
        delete_evidence = partial(deletions.delete_expired_evidence, cutoff=cutoff)
        return [
            _Sweep(self._trace_rows(tenant_id, _before(cutoff)), partial(_prune_traces, cutoff=cutoff)),
            _Sweep(deletions.expired_spans(tenant_id, cutoff), deletions.delete_unused_spans),
            _Sweep(deletions.expiring_runs(tenant_id, cutoff), delete_evidence, 20),
            _Sweep(kept_calls.expired_replays(tenant_id, cutoff), kept_calls.prune_replays, 1),
            _Sweep(waiting_before(tenant_id, cutoff), forget_waiting, 2000),
            _Sweep(Sql(*unclaimed_scores(tenant_id, cutoff)), delete_scores, 2000),
        ]

    def _trace_rows(self, tenant_id: str, where: Filter) -> Sql:
        matching = condition(self._database.dialect, tenant_id, where)
        return Sql(f"SELECT t.id FROM traces t WHERE {matching.text}", matching.params)

    def _named_runs(self, tenant_id: str, where: Filter) -> Sql:
        matching = condition(self._database.dialect, tenant_id, where)
        runs = "SELECT *, run_id AS agent_run_id FROM agent_runs"
        return Sql(f"SELECT t.run_id FROM ({runs}) t WHERE {matching.text}", matching.params)

    async def _preview(self, tenant_id: str, where: Filter, touched_runs: Sql, spans: Sql) -> DeletionPreview:
        matching = condition(self._database.dialect, tenant_id, where)
        async with self._database.read() as tx:
            ((traces, judgments, labels, sessions, *times),) = await tx.fetch(
                f"""
                SELECT COUNT(*),
                    SUM((SELECT COUNT(*) FROM judgments j WHERE j.tenant_id = t.tenant_id AND j.trace_row = t.id)),
                    SUM((SELECT COUNT(*) FROM scores l WHERE l.tenant_id = t.tenant_id AND l.labelled_row = t.id)),
                    COUNT(DISTINCT t.session_id), MIN(t.started_at), MAX(t.started_at)
                FROM traces t WHERE {matching.text}
                """,
                *matching.params,
            )
            ((runs,),) = await tx.fetch(
                f"SELECT COUNT(*) FROM agent_runs WHERE tenant_id = ? AND run_id IN ({touched_runs.text})",
                *(tenant_id, *touched_runs.params),
            )
            ((span_count,),) = await tx.fetch(f"SELECT COUNT(*) FROM ({spans.text}) going", *spans.params)
            scored = of_matching_calls(matching)
            ((scores,),) = await tx.fetch(
                f"SELECT COUNT(*) FROM scores s WHERE s.tenant_id = ? AND {scored.text}",
                tenant_id,
                *scored.params,
            )
        oldest, newest = (None if each is None else from_micros(each) for each in times)
        return DeletionPreview(
            traces,
            int(judgments or 0),
            sessions,
            runs,
            oldest,
            newest,
            int(labels or 0),
            span_count,
            scores=scores,
        )

    async def scrub(self, compact: bool | None) -> Scrub:
        database = self._database
        if isinstance(database, SqliteDatabase):
            if database.path:
                return await asyncio.to_thread(scrub_sqlite, database.path, compact)
        elif compact:
            return await rewrite_tables(database)
        return Scrub.NOT_A_FILE


async def _all_keys(tx: Transaction, searches: list[Search]) -> set[Any]:
    return {key for search in searches for key in await search.keys(tx, sys.maxsize)}


def _spans_of(traces: Sql) -> Sql:
    """The parents of the traces that meet this condition, and the spans that are linked to them."""
    own = (
        f"SELECT s.span_id FROM traces t CROSS JOIN spans s WHERE {traces.text} AND s.tenant_id = t.tenant_id"
    )
    return Sql(
        f"{own} AND s.span_id = t.parent_span_id UNION {own} AND s.trace_id = t.trace_id", traces.params * 2
    )


async def _prune_traces(tx: Transaction, tenant_id: str, rows: list[int], cutoff: int) -> Deleted:
    """Deletes old traces, but keeps their hourly sums for monitors to learn from."""
    await keep_sums(tx, tenant_id, rows)
    deleted = await deletions.delete_traces(tx, tenant_id, rows)
    await expire_sums(tx, tenant_id, cutoff)
    return deleted


def _before(cutoff: int) -> Filter:
    return filters.where("started_at", "<", cutoff)
