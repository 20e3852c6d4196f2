"""Finding what to delete, and deleting it in batches."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.adapters.sql import imports
from verdict.adapters.sql.access import save_event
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
from verdict.domain.access import AuditEvent
from verdict.domain.ingest.records import ImportRow
from verdict.domain.ingest.spans.model import span_id_of
from verdict.domain.traces import filters
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.retention import (
    Deleted,
    DeletionPreview,
    DeletionProgress,
    Scrub,
    names_only_users,
    names_runs,
)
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


class _Deletion(Struct):
    """One deletion: its total so far, and the audit event that says so. What it deletes is from `before`."""

    tenant_id: str
    event: AuditEvent
    before: datetime = field(default_factory=utc_now)
    total: Deleted = Deleted()

    async def remove(self, tx: Transaction, sweep: _Sweep, keys: list[Any]) -> None:
        if deleted := await sweep.delete(tx, self.tenant_id, keys):
            self.total += deleted
            detail = f"{self.total.summary} {self.event.detail}".strip()
            await save_event(tx, self.tenant_id, replace(self.event, detail=detail))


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
        async with reading(self._database, tenant_id, where) as tx:
            unstored = await _count_unstored(tx, waiting, with_requests)
        return replace(
            preview, waiting=unstored, scores=max(preview.scores, len(scores)), kept_calls=len(kept)
        )

    async def preview_expired(self, tenant_id: str, cutoff: datetime) -> DeletionPreview:
        micros = to_micros(cutoff)
        traces = condition(self._database.dialect, tenant_id, _before(micros))
        spans = Sql.join(" UNION ", [_spans_of(traces), deletions.expired_spans(tenant_id, micros)])
        preview = await self._preview(
            tenant_id, _before(micros), deletions.expiring_runs(tenant_id, micros), spans
        )
        replays = kept_calls.expired_replays(tenant_id, micros)
        kept = f"SELECT set_id FROM kept_calls WHERE tenant_id = ? AND set_id IN ({replays.text})"
        async with self._database.read() as tx:
            waiting = await _all_keys(tx, [Search(waiting_before(tenant_id, micros))])
            return replace(
                preview,
                waiting=await _count_unstored(tx, waiting, spans),
                scores=preview.scores + await _count(tx, Sql(*unclaimed_scores(tenant_id, micros))),
                kept_calls=await _count(tx, Sql(kept, (tenant_id, *replays.params))),
            )

    async def delete_matching(
        self, tenant_id: str, where: Filter, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted:
        # First, since afterwards nothing says what was derived from these traces.
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where, deleting=True)
            where = await derived_text.with_cluster_ids(tx, tenant_id, where)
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
        return await self._in_batches(_Deletion(tenant_id, event), sweeps, on_progress)

    async def delete_expired(
        self, tenant_id: str, cutoff: datetime, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted:
        sweeps = self._expired(tenant_id, to_micros(cutoff))
        return await self._in_batches(_Deletion(tenant_id, event, cutoff), sweeps, on_progress)

    async def delete_expired_atomically(self, tenant_id: str, cutoff: datetime, event: AuditEvent) -> Deleted:
        sweeps = self._expired(tenant_id, to_micros(cutoff))
        return await self._at_once(_Deletion(tenant_id, event, cutoff), sweeps)

    async def delete_trace(self, tenant_id: str, trace_id: str, event: AuditEvent) -> Deleted:
        where = filters.where("trace_id", "=", trace_id)
        copies = kept_calls.searches(self._database.dialect, tenant_id, where)
        sweeps = [_Sweep(each, kept_calls.erase) for each in copies]
        sweeps.append(_Sweep(self._trace_rows(tenant_id, where), deletions.delete_traces))
        return await self._at_once(_Deletion(tenant_id, event), sweeps)

    async def imports(self, tenant_id: str, limit: int) -> list[ImportRow]:
        async with self._database.read() as tx:
            return await imports.select_imports(tx, tenant_id, "ORDER BY started_at DESC LIMIT ?", limit)

    async def find_import(self, tenant_id: str, import_id: str) -> ImportRow | None:
        async with self._database.read() as tx:
            return next(
                iter(await imports.select_imports(tx, tenant_id, "AND import_id = ?", import_id)), None
            )

    async def delete_imported(
        self, tenant_id: str, import_id: str, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted:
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
        deleted = await self._in_batches(_Deletion(tenant_id, event), sweeps, on_progress)
        async with self._database.write(tenant_id) as tx:
            await imports.note_undone(tx, tenant_id, import_id)
        return deleted

    async def _in_batches(
        self, deletion: _Deletion, sweeps: list[_Sweep], on_progress: DeletionProgress
    ) -> Deleted:
        """Commits each batch by itself, and lets other writers work in between."""
        for sweep in sweeps:
            has_more = True
            while has_more:
                async with self._database.read() as tx:
                    keys = await sweep.next_keys(tx)
                has_more = len(keys) == _KEYS_AT_ONCE
                for batch in sweep.batches(keys):
                    async with self._database.write(deletion.tenant_id) as tx:
                        started = time.monotonic()
                        await deletion.remove(tx, sweep, batch)
                    on_progress(deletion.total)
                    # Other processes poll for SQLite's lock, and would never find it free without a pause.
                    await asyncio.sleep((time.monotonic() - started) / 2)
        return await self._finish(deletion)

    async def _at_once(self, deletion: _Deletion, sweeps: list[_Sweep]) -> Deleted:
        async with self._database.write(deletion.tenant_id) as tx:
            for sweep in sweeps:
                while keys := await sweep.next_keys(tx):
                    for batch in sweep.batches(keys):
                        await deletion.remove(tx, sweep, batch)
        return await self._finish(deletion)

    async def _finish(self, deletion: _Deletion) -> Deleted:
        """Removes what was derived from the deleted records. It also finishes a deletion that was interrupted."""
        tenant_id = deletion.tenant_id
        await renew_diffs(self._database, tenant_id)
        async with self._database.read() as tx:
            stale = await derived_text.stale_clusters(tx, tenant_id)
        async with self._database.write(tenant_id) as tx:
            await derived_text.clean_clusters(tx, tenant_id, stale)
            await derived_text.forget_errors(tx, tenant_id, deletion.before)
            await forget_unused_series(tx, tenant_id)
        return deletion.total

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


async def _count(tx: Transaction, select: Sql) -> int:
    return int((await tx.fetch(f"SELECT COUNT(*) FROM ({select.text}) going", *select.params))[0][0])


async def _count_unstored(tx: Transaction, waiting: set[int], spans: Sql) -> int:
    """The waiting spans that are not among `spans`. Most imported spans are stored and also wait."""
    stored = await tx.fetch(spans.text, *spans.params) if waiting else ()
    return len(set(map(span_id_of, waiting)) - {span_id for (span_id,) in stored})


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
