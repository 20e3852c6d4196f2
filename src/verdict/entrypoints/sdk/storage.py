"""The synchronous storage API, for trusted code. Without a `tenant_id` it reads across tenants."""

import os
import weakref
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from verdict.adapters.sql.urls import MEMORY_URL, is_postgres, sqlite_path
from verdict.domain.drift.legacy import DriftRun, DriftSignal
from verdict.domain.errors import InputError, StoreUnavailableError
from verdict.domain.ingest.records import CheckedTrace, Outcome, Prepared, Record
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.scores.model import Judgment, JudgmentStatus
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import RULES_VARIABLE, checked_id, is_id
from verdict.entrypoints.defaults import DEFAULT_STORAGE, STORAGE_VARIABLE, TENANT_VARIABLE
from verdict.entrypoints.sdk.outbox import Buffering, Outbox, WriteBatch
from verdict.entrypoints.sdk.records import RecordRules, overflow_builder, redaction_policy
from verdict.entrypoints.sdk.worker import Worker
from verdict.entrypoints.services import Services, open_store

if TYPE_CHECKING:
    from verdict.domain.scores.calibration import EvaluatorHealthRecord


T = TypeVar("T")

_MAX_LIMIT = 2**31 - 1

_NO_TRACE = "A judgment's trace must be stored first, and this one's is not"

# Shorter than a call's bounded wait, so that a locked store is reported as locked.
_BUSY_SECONDS = 3


def default_tenant() -> str | None:
    named = os.environ.get(TENANT_VARIABLE)
    return checked_id(TENANT_VARIABLE, named) if named else None


class Storage:
    """Synchronous reads and writes of one store.

    It is safe to share between threads and across a fork. A read sees every earlier write of this object.
    """

    def __init__(self, outbox: Outbox[Services], rules: RecordRules) -> None:
        self._outbox = outbox
        self._rules = rules
        # Cleaning the files takes as long for one deleted trace as for many, so it waits for `close`.
        self._owes_scrub = False
        self._tenant_id = default_tenant()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def flush(self, timeout: float | None = None) -> bool:
        """Waits for the writes accepted so far. False if the time ran out or the store keeps failing."""
        return self._outbox.flush(timeout)

    def close(self) -> None:
        """Refuses new work, writes what was accepted, then stops the worker and lets go of the store."""
        if self._owes_scrub and not self._outbox.closed:
            # An application must not lock the PostgreSQL tables that others share.
            self._run(
                lambda services: services.retention.scrub(compact=services.database.dialect.name == "sqlite")
            )
        self._outbox.close()

    def insert_trace(self, trace: Trace, *, replace: bool = False) -> None:
        """Redacts, prices and stores a trace. A known ID keeps what this one leaves empty, unless `replace`."""
        prepared = self._prepare(trace)
        assert isinstance(prepared, CheckedTrace)
        self._commit(CheckedTrace(prepared.trace, prepared.checks, replaces=replace))

    def get_trace(self, trace_id: str, *, tenant_id: str | None = None) -> Trace | None:
        if (tenant := self._tenant_of(trace_id, tenant_id)) is None:
            return None
        found = self._run(lambda services: services.lookups.traces(tenant, _only("trace_id", trace_id), 1))
        return found[0] if found else None

    def trace_exists(self, trace_id: str, *, tenant_id: str | None = None) -> bool:
        return self._tenant_of(trace_id, tenant_id) is not None

    def list_traces(
        self, *, tenant_id: str | None = None, cluster_id: str | None = None, limit: int = 100
    ) -> list[Trace]:
        """Newest first."""
        asked = self._tenant(tenant_id), _only("cluster_id", cluster_id), _limit(limit)
        return self._run(lambda services: services.lookups.traces(*asked))

    def delete_trace(self, trace_id: str, *, tenant_id: str | None = None) -> None:
        """Deletes a trace atomically, with its judgments and the spans that no other trace needs.

        An unknown ID is no error.
        """
        if (tenant := self._tenant_of(trace_id, tenant_id)) is not None:
            self._run(lambda services: services.retention.delete_trace(tenant, trace_id))
            self._owes_scrub = True

    def prune_before(self, cutoff_iso: str, *, tenant_id: str | None = None) -> int:
        """Deletes older traces, spans and agent evidence, each tenant's atomically. Returns the count of traces."""
        cutoff = _instant("cutoff_iso", cutoff_iso)
        tables = ("traces", "spans", "agent_runs")
        tenants = {tenant for table in tables for tenant in self._tenants(tenant_id, table)}

        async def prune(services: Services) -> int:
            retention = services.retention
            deleted = [await retention.prune_atomically(tenant, cutoff) for tenant in tenants]
            if any(deleted):
                await retention.scrub()
            return sum(each.traces for each in deleted)

        return self._run(prune)

    def insert_span(self, span: SpanRecord) -> None:
        """Stores a span. One that names a trace but no tenant gets that trace's tenant."""
        is_open_link = span.trace_id and span.tenant_id is None
        self._insert(span, self._tenant_of(span.trace_id or "", None) if is_open_link else None)

    def list_spans(
        self, *, trace_id: str | None = None, limit: int = 100, tenant_id: str | None = None
    ) -> list[SpanRecord]:
        """Newest first."""
        asked = self._tenant(tenant_id), trace_id and checked_id("trace_id", trace_id), _limit(limit)
        return self._run(lambda services: services.lookups.spans(*asked))

    def get_agent_run_bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None:
        asked = checked_id("tenant_id", tenant_id), checked_id("run_id", run_id)
        return self._run(lambda services: services.run_repository.bundle(*asked))

    def list_agent_run_bundles(self, tenant_id: str, *, limit: int = 100) -> list[AgentRunBundle]:
        """Newest first."""
        asked = checked_id("tenant_id", tenant_id), _limit(limit)
        return self._run(lambda services: services.run_repository.newest(*asked))

    def insert_judgment(self, judgment: Judgment) -> None:
        """Stores a judgment of a stored trace. If it names no tenant, it gets the trace's."""
        if (tenant := self._tenant_of(judgment.trace_id, judgment.tenant_id)) is None:
            raise InputError(_NO_TRACE)
        self._insert(judgment, tenant)

    def list_judgments_for_trace(
        self, trace_id: str, *, limit: int = 100, tenant_id: str | None = None
    ) -> list[Judgment]:
        """Newest first."""
        if (tenant := self._tenant_of(trace_id, tenant_id)) is None:
            return []
        asked = tenant, _only("trace_id", trace_id), None, _limit(limit)
        return self._run(lambda services: services.lookups.judgments(*asked))

    def list_judgments_for_cluster(
        self,
        cluster_id: str,
        *,
        since_iso: str | None = None,
        limit: int = 1000,
        tenant_id: str | None = None,
    ) -> list[Judgment]:
        """Newest first."""
        since = None if since_iso is None else _instant("since_iso", since_iso)
        asked = self._tenant(tenant_id), _only("cluster_id", cluster_id), since, _limit(limit)
        return self._run(lambda services: services.lookups.judgments(*asked))

    def list_latest_judgments_for_evaluator(
        self, tenant_id: str, evaluator_fingerprint: str, *, limit: int = 100_000
    ) -> list[Judgment]:
        """The evaluator's latest attempt at each trace, newest first."""
        fingerprint = checked_id("evaluator_fingerprint", evaluator_fingerprint)
        asked = checked_id("tenant_id", tenant_id), fingerprint, _limit(limit)
        return self._run(lambda services: services.lookups.latest_judgments(*asked))

    def has_completed_judgment(
        self, trace_id: str, evaluator_fingerprint: str, *, tenant_id: str | None = None
    ) -> bool:
        return any(
            each.evaluator_fingerprint == evaluator_fingerprint and each.status == JudgmentStatus.COMPLETED
            for each in self.list_judgments_for_trace(trace_id, limit=_MAX_LIMIT, tenant_id=tenant_id)
        )

    def list_evaluator_health(
        self, *, evaluator_fingerprint: str | None = None, limit: int = 100, tenant_id: str | None = None
    ) -> "list[EvaluatorHealthRecord]":
        """Sentinel results, newest first."""
        asked = self._tenant(tenant_id), evaluator_fingerprint, _limit(limit)
        return self._run(lambda services: services.score_repository.health(*asked))

    def list_drift_signals(self, *, limit: int = 100) -> list[DriftSignal]:
        """Results of older releases, which belong to no tenant. Newest first."""
        return self._run(lambda services: services.monitor_repository.legacy_signals(_limit(limit)))

    def get_latest_drift_run_snapshot(
        self, evaluator_fingerprint: str
    ) -> tuple[DriftRun, list[DriftSignal]] | None:
        return self._run(
            lambda services: services.monitor_repository.latest_legacy_run(evaluator_fingerprint)
        )

    def _insert(self, record: Record, tenant_id: str | None = None) -> None:
        self._commit(self._prepare(record, tenant_id))

    def _prepare(self, record: Record, tenant_id: str | None = None) -> Prepared:
        if self._rules.policy is None and (path := os.environ.get(RULES_VARIABLE)):
            self._rules.set(redaction_policy("redact", None, path), self._rules.prices)
        return self._rules.prepare(record, tenant_id or record.tenant_id or self._tenant_id)

    def _commit(self, record: Prepared) -> None:
        if self._run(lambda services: self._rules.commit(services, [record])) == [Outcome.UNKNOWN_TRACE]:
            raise InputError(_NO_TRACE)

    def _run(self, job: Callable[[Services], Awaitable[T]]) -> T:
        if self._outbox.closed:
            raise StoreUnavailableError("This storage is closed")
        self._outbox.flush(outage=0)
        return self._outbox.worker.run(job)

    def _tenant(self, tenant_id: str | None) -> str | None:
        return self._tenant_id if tenant_id is None else checked_id("tenant_id", tenant_id)

    def _tenants(self, tenant_id: str | None, table: str) -> list[str]:
        """The named tenant, or else all that have a row in the table."""
        if tenant := self._tenant(tenant_id):
            return [tenant]
        return self._run(lambda services: services.lookups.tenants(table))

    def _tenant_of(self, trace_id: str, tenant_id: str | None) -> str | None:
        """The tenant that has this trace, if any has."""
        if not is_id(trace_id):
            return None
        tenants = self._run(lambda services: services.lookups.tenants_with_trace(trace_id))
        wanted = self._tenant_id if tenant_id is None else tenant_id
        tenants = [each for each in tenants if wanted in (None, each)]
        if len(tenants) > 1:
            raise InputError(f"{len(tenants)} tenants have a trace with this ID. Say which with tenant_id=")
        return tenants[0] if tenants else None


class _DirectStorage(Storage):
    """An unbuffered storage. With `connect`, a store that cannot be opened raises now, and else at first use."""

    def __init__(self, url: str, connect: bool, **pool: Any) -> None:
        build = partial(open_store, url, busy_seconds=_BUSY_SECONDS, blocking=True, **pool)
        worker = Worker(build, volatile=url == MEMORY_URL)
        rules = RecordRules()
        super().__init__(Outbox(worker, rules.commit, type(self).__name__, overflow_builder(url)), rules)
        weakref.finalize(self, _release, self._outbox).atexit = False
        try:
            if connect:
                self._run(lambda services: services.open())
        except BaseException:
            self.close()
            raise


class SQLiteStorage(_DirectStorage):
    """A store in a SQLite file."""

    def __init__(self, path: str | PathLike[str], *, connect: bool = True) -> None:
        # Absolute, so that it names the same file after the application changes its directory.
        file = sqlite_path(str(path))
        super().__init__(MEMORY_URL if file is None else f"sqlite:///{file.expanduser().absolute()}", connect)


class InMemoryStorage(_DirectStorage):
    """A store in memory, which lasts until it is closed. A forked child starts with an empty one."""

    def __init__(self) -> None:
        super().__init__(MEMORY_URL, connect=False)


class PostgresStorage(_DirectStorage):
    """A store in a PostgreSQL database."""

    def __init__(self, dsn: str, *, min_pool: int = 1, max_pool: int = 8, connect: bool = True) -> None:
        if not is_postgres(dsn):
            raise InputError("A PostgreSQL URL starts with postgresql://")
        super().__init__(dsn, connect, min_pool=min_pool, max_pool=max_pool)


class BufferedStorage(Storage):
    """A storage whose inserts return at once and are written in batches. Closing it closes `inner`."""

    def __init__(
        self, inner: Storage, *, max_queue: int = 10_000, flush_interval: float = 0.5, batch_size: int = 100
    ) -> None:
        if not isinstance(inner, Storage):
            raise InputError("BufferedStorage wraps a SQLiteStorage, PostgresStorage or InMemoryStorage")
        super().__init__(inner._outbox, inner._rules)
        self._inner = inner  # dropping it would close the outbox
        self._outbox.buffering = Buffering(True, max_queue, flush_interval, batch_size)

    def _commit(self, record: Prepared) -> None:
        if not self._outbox.put(WriteBatch(1, "the application", prepared=[record])):
            raise StoreUnavailableError(
                "This storage is closed, or its store is failing and its queue is full"
            )
        if self._outbox.must_wait:
            self._outbox.settle()


def open_storage(url: str | PathLike[str] | None = None, *, connect: bool = True) -> Storage:
    """Opens what a command's `--storage` would: `url`, else VERDICT_STORAGE, else the default file."""
    place = str(url or os.environ.get(STORAGE_VARIABLE) or DEFAULT_STORAGE)
    return (PostgresStorage if is_postgres(place) else SQLiteStorage)(place, connect=connect)


def storage_at(place: object) -> Storage:
    """The storage for a URL. It does not connect yet, so a failing store cannot stop an application from starting."""
    match place:
        case None:
            return open_storage(connect=False)
        case Storage():
            return place
        case str() if is_postgres(place):
            return PostgresStorage(place, connect=False)
        case str() if place == MEMORY_URL:
            return InMemoryStorage()
        case str() if place.startswith("sqlite:///"):
            return SQLiteStorage(place, connect=False)
        case Path():
            return SQLiteStorage(place, connect=False)
    raise InputError(
        "storage must be sqlite:///PATH, postgresql://…, memory:// or an object from verdict.storage"
    )


def _only(field: str, value: str | None) -> dict[str, str]:
    return {} if value is None else {field: checked_id(field, value)}


def _limit(limit: int) -> int:
    if not isinstance(limit, int) or limit < 0:
        raise InputError("limit must be a whole number of 0 or more")
    return min(limit, _MAX_LIMIT)


def _instant(name: str, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a time in ISO 8601, such as 2026-12-01T09:00:00Z") from None


def _release(outbox: Outbox[Any]) -> None:
    """Ends the worker of a storage that was dropped unclosed. The worker cannot wait for itself."""
    if not outbox.worker.is_current_thread:
        outbox.close()
