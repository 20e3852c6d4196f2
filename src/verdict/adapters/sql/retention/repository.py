"""Carrying out deletions. Each is a list of sweeps, which find one kind of record and delete it in batches."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.adapters.sql import imports
from verdict.adapters.sql.access import save_event
from verdict.adapters.sql.aggregates.writes import expire_sums, keep_sums
from verdict.adapters.sql.database import SqlRepository, Transaction
from verdict.adapters.sql.drivers.sqlite import SqliteDatabase
from verdict.adapters.sql.ingest.spans import forget_waiting, waiting_before
from verdict.adapters.sql.jobs import forget_jobs
from verdict.adapters.sql.prompts.finding import reading
from verdict.adapters.sql.prompts.repository import renew_diffs
from verdict.adapters.sql.replays import remove_replays
from verdict.adapters.sql.retention import deletions, derived_text, erasure, kept_calls, previews
from verdict.adapters.sql.retention.documents import outdate_monitor_runs
from verdict.adapters.sql.retention.scrubbing import rewrite_tables, scrub_sqlite
from verdict.adapters.sql.retention.searches import Matches, Search, copies_of, keys_of
from verdict.adapters.sql.scores.filters import check_filter
from verdict.adapters.sql.scores.table import SCORE_KEY, delete_scores, forget_unused_series, unclaimed_scores
from verdict.adapters.sql.scores.writes import delete_judgments
from verdict.adapters.sql.traces.filters import Sql
from verdict.domain.access import AuditEvent
from verdict.domain.ingest.records import ImportRow
from verdict.domain.paging import batched
from verdict.domain.traces import filters
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.retention import (
    Deleted,
    DeletionPreview,
    DeletionProgress,
    Scrub,
    names_only_users,
)
from verdict.domain.values import to_micros, utc_now

_KEYS_AT_ONCE = 20_000
# How many records of a kind one transaction deletes.
_RUNS, _TRACES, _SMALL_ROWS = 20, 200, 2000


class _Sweep(Struct, frozen=True):
    """One kind of row to delete: `search` finds keys, and `delete` removes `batch` of them at a time."""

    search: Search
    delete: Callable[[Transaction, str, list[Any]], Awaitable[Deleted]]
    batch: int = _TRACES


class _Deletion(Struct):
    """One deletion: its total so far, and the audit event that says so. What it deletes is from `before`."""

    tenant_id: str
    event: AuditEvent
    before: datetime = field(default_factory=utc_now)
    # Clusters to rename at the end.
    stale: list[derived_text.StaleCluster] = []
    total: Deleted = Deleted()

    async def remove(self, tx: Transaction, sweep: _Sweep, keys: list[Any]) -> None:
        if deleted := await sweep.delete(tx, self.tenant_id, keys):
            self.total += deleted
            detail = f"{self.total.summary} {self.event.detail}".strip()
            await save_event(tx, self.tenant_id, replace(self.event, detail=detail))


class SqlRetentionRepository(SqlRepository):
    """Implements `RetentionRepository`."""

    async def preview_matching(self, tenant_id: str, where: Filter) -> DeletionPreview:
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where, deleting=True)
            return await previews.of_matching(tx, tenant_id, where)

    async def preview_expired(self, tenant_id: str, cutoff: datetime) -> DeletionPreview:
        async with self._database.read() as tx:
            return await previews.of_expired(tx, tenant_id, to_micros(cutoff))

    async def delete_matching(
        self, tenant_id: str, where: Filter, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted:
        # First, since afterwards nothing says what was derived from these traces.
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where, deleting=True)
            clusters = await derived_text.stale_clusters(tx, tenant_id, going=where)
            tag_values = await derived_text.own_tag_values(tx, tenant_id, where)
            judged_text = await erasure.has_judged_text(tx, tenant_id)
        # A filter may find its calls by a cluster's name, which must then last until they are gone.
        names_cluster = any(term.field == "cluster_id" for term in where.terms)
        async with self._database.write(tenant_id) as tx:
            await derived_text.clean_clusters(tx, tenant_id, [] if names_cluster else clusters)
            await derived_text.forget_tag_values(tx, tenant_id, tag_values)
            await kept_calls.forget_filters(tx, tenant_id, where)
            await forget_jobs(tx, tenant_id, utc_now())

        matches = Matches(self._database.dialect, tenant_id, where)
        erase = partial(erasure.erase_traces, judged_text=judged_text, by_user=names_only_users(where))
        sweeps = [
            # The copies first, since some are found only through their traces.
            *(_Sweep(each, kept_calls.erase) for each in matches.kept_calls()),
            _Sweep(matches.traces(), erase),
            *(_Sweep(each, deletions.delete_runs_and_children, _RUNS) for each in matches.runs()),
            *(_Sweep(each, deletions.delete_turns, _RUNS) for each in matches.turns()),
            *(_Sweep(each, erasure.erase_spans) for each in matches.spans()),
            *(_Sweep(each, erasure.erase_waiting) for each in matches.waiting()),
            *(_Sweep(each, delete_scores, _SMALL_ROWS) for each in matches.scores()),
        ]
        deletion = _Deletion(tenant_id, event, stale=clusters if names_cluster else [])
        deleted = await self._in_batches(deletion, sweeps, on_progress)
        # A monitor may have run meanwhile, or still be running.
        async with self._database.write(tenant_id, "monitor") as tx:
            await derived_text.forget_tag_values(tx, tenant_id, tag_values)
            await outdate_monitor_runs(tx, tenant_id)
        return deleted

    async def delete_expired(
        self, tenant_id: str, cutoff: datetime, event: AuditEvent, on_progress: DeletionProgress
    ) -> Deleted:
        sweeps = self._expired(tenant_id, to_micros(cutoff))
        return await self._in_batches(_Deletion(tenant_id, event, cutoff), sweeps, on_progress)

    async def delete_expired_atomically(self, tenant_id: str, cutoff: datetime, event: AuditEvent) -> Deleted:
        sweeps = self._expired(tenant_id, to_micros(cutoff))
        return await self._at_once(_Deletion(tenant_id, event, cutoff), sweeps)

    async def delete_trace(self, tenant_id: str, trace_id: str, event: AuditEvent) -> Deleted:
        matches = Matches(self._database.dialect, tenant_id, filters.where("trace_id", "=", trace_id))
        sweeps = [_Sweep(each, kept_calls.erase) for each in matches.kept_calls()]
        sweeps.append(_Sweep(matches.traces(), deletions.delete_traces))
        return await self._at_once(_Deletion(tenant_id, event), sweeps)

    async def imports(self, tenant_id: str, limit: int) -> list[ImportRow]:
        async with self._database.read() as tx:
            return await imports.select_imports(tx, tenant_id, "ORDER BY started_at DESC LIMIT ?", limit)

    async def find_import(self, tenant_id: str, import_id: str) -> ImportRow | None:
        async with self._database.read() as tx:
            found = await imports.select_imports(tx, tenant_id, "AND import_id = ?", import_id)
        return next(iter(found), None)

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
            _Sweep(added(", ".join(SCORE_KEY), "scores"), delete_scores, _SMALL_ROWS),
            _Sweep(copies_of(tenant_id, Sql("t.import_id = ?", (import_id,))), kept_calls.erase),
            _Sweep(added("span_id", "spans"), deletions.delete_spans),
            _Sweep(added("id", "traces"), partial(deletions.delete_traces, keep_spans=True)),
            _Sweep(added("judgment_id", "judgments"), delete_judgments),
            _Sweep(added("run_id", "agent_runs"), delete_evidence, _RUNS),
            _Sweep(added("DISTINCT run_id", "agent_turns"), delete_evidence, _RUNS),
            _Sweep(added("span", "source_spans", waiting), forget_waiting, _SMALL_ROWS),
            _Sweep(added("span", "source_parcels"), forget_waiting, _SMALL_ROWS),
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
                    keys = await keys_of(tx, sweep.search, _KEYS_AT_ONCE)
                has_more = len(keys) == _KEYS_AT_ONCE
                for batch in batched(keys, sweep.batch):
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
                while keys := await keys_of(tx, sweep.search, _KEYS_AT_ONCE):
                    for batch in batched(keys, sweep.batch):
                        await deletion.remove(tx, sweep, batch)
        return await self._finish(deletion)

    async def _finish(self, deletion: _Deletion) -> Deleted:
        """Removes what was derived from the deleted records. It also finishes a deletion that was interrupted."""
        tenant_id = deletion.tenant_id
        if deletion.stale:
            async with self._database.write(tenant_id) as tx:
                await derived_text.clean_clusters(tx, tenant_id, deletion.stale)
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
        old = Matches(self._database.dialect, tenant_id, filters.where("started_at", "<", cutoff))
        return [
            _Sweep(old.traces(), partial(_prune_traces, cutoff=cutoff)),
            _Sweep(deletions.expired_spans(tenant_id, cutoff), deletions.delete_unused_spans),
            _Sweep(deletions.expiring_runs(tenant_id, cutoff), delete_evidence, _RUNS),
            _Sweep(kept_calls.expired_replays(tenant_id, cutoff), remove_replays, 1),
            _Sweep(waiting_before(tenant_id, cutoff), forget_waiting, _SMALL_ROWS),
            _Sweep(Sql(*unclaimed_scores(tenant_id, cutoff)), delete_scores, _SMALL_ROWS),
        ]

    async def scrub(self, compact: bool | None) -> Scrub:
        database = self._database
        if isinstance(database, SqliteDatabase):
            if database.path:
                return await asyncio.to_thread(scrub_sqlite, database.path, compact)
        elif compact:
            return await rewrite_tables(database)
        return Scrub.NOT_A_FILE


async def _prune_traces(tx: Transaction, tenant_id: str, rows: list[int], cutoff: int) -> Deleted:
    """Deletes old traces, but keeps their hourly sums for monitors to learn from."""
    await keep_sums(tx, tenant_id, rows)
    deleted = await deletions.delete_traces(tx, tenant_id, rows)
    await expire_sums(tx, tenant_id, cutoff)
    return deleted
