"""Synchronous faces of a store, for trusted code.

Without a `tenant_id` they use VERDICT_TENANT_ID, and without that they look across tenants.
"""

import os
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TYPE_CHECKING, Self, TypeVar

from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.errors import InputError, StoreUnavailableError
from verdict.domain.ids import checked_id, is_id
from verdict.domain.judgment import Judgment, JudgmentStatus
from verdict.domain.legacy_drift import DriftRun, DriftSignal
from verdict.domain.records import CheckedTrace, Outcome, Prepared, Record
from verdict.domain.span import SpanRecord
from verdict.domain.trace import Trace
from verdict.entrypoints.defaults import RULES_VARIABLE, TENANT_VARIABLE
from verdict.entrypoints.sdk.outbox import Outbox
from verdict.entrypoints.wiring import sdk
from verdict.entrypoints.wiring.store import Store

if TYPE_CHECKING:
    from verdict.domain.evaluation.health import EvaluatorHealthRecord
    from verdict.domain.redaction import RedactionPolicy

T = TypeVar("T")

MAX_LIMIT = 2**31 - 1


def default_tenant() -> str | None:
    named = os.environ.get(TENANT_VARIABLE)
    return checked_id(TENANT_VARIABLE, named) if named else None


class Storage:
    """Safe to share between threads and across a fork. A read sees all that this object accepted before it."""

    def __init__(self, outbox: Outbox[Store]) -> None:
        self._outbox = outbox
        # Cleaning the files takes as long for one deleted trace as for many, so it waits for `close`.
        self._owes_scrub = False
        self._policy: RedactionPolicy | None = None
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
            self._run(lambda store: sdk.build_retention(store).scrub())
        self._outbox.close()

    def insert_trace(self, trace: Trace, *, replace: bool = False) -> None:
        """Redacts, prices and stores a trace. A known ID keeps what this one leaves empty, unless `replace`."""
        prepared = self._prepare(trace)
        assert isinstance(prepared, CheckedTrace)
        self._commit(CheckedTrace(prepared.trace, prepared.checks, replaces=replace))

    def get_trace(self, trace_id: str, *, tenant_id: str | None = None) -> Trace | None:
        if (tenant := self._tenant_of(trace_id, tenant_id)) is None:
            return None
        found = self._run(
            lambda store: sdk.build_lookups(store).traces(tenant, _only("trace_id", trace_id), 1)
        )
        return found[0] if found else None

    def trace_exists(self, trace_id: str, *, tenant_id: str | None = None) -> bool:
        return self._tenant_of(trace_id, tenant_id) is not None

    def list_traces(
        self, *, tenant_id: str | None = None, cluster_id: str | None = None, limit: int = 100
    ) -> list[Trace]:
        """Newest first."""
        asked = self._tenant(tenant_id), _only("cluster_id", cluster_id), _limit(limit)
        return self._run(lambda store: sdk.build_lookups(store).traces(*asked))

    def delete_trace(self, trace_id: str, *, tenant_id: str | None = None) -> None:
        """Atomically, with its judgments and the spans that no other trace needs. An unknown ID is no error."""
        if (tenant := self._tenant_of(trace_id, tenant_id)) is not None:
            self._run(lambda store: sdk.build_retention(store).delete_trace(tenant, trace_id))
            self._owes_scrub = True

    def prune_before(self, cutoff_iso: str, *, tenant_id: str | None = None) -> int:
        """Deletes older traces, spans and agent evidence, each tenant's atomically. Returns the count of traces."""
        cutoff = _instant("cutoff_iso", cutoff_iso)
        tables = ("traces", "spans", "agent_runs")
        tenants = {tenant for table in tables for tenant in self._tenants(tenant_id, table)}

        async def prune(store: Store) -> int:
            retention = sdk.build_retention(store)
            deleted = [await retention.prune_atomically(tenant, cutoff) for tenant in tenants]
            if any(deleted):
                await retention.scrub()
            return sum(each.traces for each in deleted)

        return self._run(prune)

    def insert_span(self, span: SpanRecord) -> None:
        """One that names a trace but no tenant joins that trace's."""
        is_open_link = span.trace_id and span.tenant_id is None
        self._insert(span, self._tenant_of(span.trace_id or "", None) if is_open_link else None)

    def list_spans(
        self, *, trace_id: str | None = None, limit: int = 100, tenant_id: str | None = None
    ) -> list[SpanRecord]:
        """Newest first."""
        asked = self._tenant(tenant_id), trace_id and checked_id("trace_id", trace_id), _limit(limit)
        return self._run(lambda store: sdk.build_lookups(store).spans(*asked))

    def get_agent_run_bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None:
        asked = checked_id("tenant_id", tenant_id), checked_id("run_id", run_id)
        return self._run(lambda store: sdk.build_run_reads(store).bundle(*asked))

    def list_agent_run_bundles(self, tenant_id: str, *, limit: int = 100) -> list[AgentRunBundle]:
        """Newest first."""
        asked = checked_id("tenant_id", tenant_id), _limit(limit)
        return self._run(lambda store: sdk.build_run_reads(store).newest(*asked))

    def insert_judgment(self, judgment: Judgment) -> None:
        """Its trace must be stored, and gives it a tenant if it names none."""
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
        return self._run(lambda store: sdk.build_lookups(store).judgments(*asked))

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
        return self._run(lambda store: sdk.build_lookups(store).judgments(*asked))

    def list_latest_judgments_for_evaluator(
        self, tenant_id: str, evaluator_fingerprint: str, *, limit: int = 100_000
    ) -> list[Judgment]:
        """The evaluator's latest attempt at each trace, newest first."""
        fingerprint = checked_id("evaluator_fingerprint", evaluator_fingerprint)
        asked = checked_id("tenant_id", tenant_id), fingerprint, _limit(limit)
        return self._run(lambda store: sdk.build_lookups(store).latest_judgments(*asked))

    def has_completed_judgment(
        self, trace_id: str, evaluator_fingerprint: str, *, tenant_id: str | None = None
    ) -> bool:
        return any(
            each.evaluator_fingerprint == evaluator_fingerprint and each.status == JudgmentStatus.COMPLETED
            for each in self.list_judgments_for_trace(trace_id, limit=MAX_LIMIT, tenant_id=tenant_id)
        )

    def list_evaluator_health(
        self, *, evaluator_fingerprint: str | None = None, limit: int = 100, tenant_id: str | None = None
    ) -> "list[EvaluatorHealthRecord]":
        """Sentinel results, newest first."""
        return self._run(
            lambda store: sdk.build_evaluator_state(store).health(
                self._tenant(tenant_id), evaluator_fingerprint, _limit(limit)
            )
        )

    def list_drift_signals(self, *, limit: int = 100) -> list[DriftSignal]:
        """Results of older releases, which belong to no tenant. Newest first."""
        return self._run(lambda store: sdk.build_legacy_drift(store).signals(_limit(limit)))

    def get_latest_drift_run_snapshot(
        self, evaluator_fingerprint: str
    ) -> tuple[DriftRun, list[DriftSignal]] | None:
        return self._run(lambda store: sdk.build_legacy_drift(store).latest_snapshot(evaluator_fingerprint))

    def _insert(self, record: Record, tenant_id: str | None = None) -> None:
        self._commit(self._prepare(record, tenant_id))

    def _prepare(self, record: Record, tenant_id: str | None = None) -> Prepared:
        if self._policy is None and (rules := os.environ.get(RULES_VARIABLE)):
            self._policy = sdk.build_policy("redact", None, rules)
        prepare = sdk.build_preparer(sdk.build_redactor(self._policy))
        return prepare(record, tenant_id or record.tenant_id or self._tenant_id)

    def _commit(self, record: Prepared) -> None:
        if self._run(lambda store: sdk.commit(store, [record])) == [Outcome.UNKNOWN_TRACE]:
            raise InputError(_NO_TRACE)

    def _run(self, job: Callable[[Store], Awaitable[T]]) -> T:
        if self._outbox.closed:
            raise StoreUnavailableError("This storage is closed")
        self._outbox.flush(outage=0)
        return self._outbox.worker.run(job)

    def _tenant(self, tenant_id: str | None) -> str | None:
        return self._tenant_id if tenant_id is None else checked_id("tenant_id", tenant_id)

    def _tenants(self, tenant_id: str | None, table: str) -> list[str]:
        """The one that was named, or else all that have a row in the table."""
        if tenant := self._tenant(tenant_id):
            return [tenant]
        return self._run(lambda store: sdk.build_lookups(store).tenants(table))

    def _tenant_of(self, trace_id: str, tenant_id: str | None) -> str | None:
        """The tenant that has this trace, if any has."""
        if not is_id(trace_id):
            return None
        tenants = self._run(lambda store: sdk.build_lookups(store).tenants_with_trace(trace_id))
        wanted = self._tenant_id if tenant_id is None else tenant_id
        tenants = [each for each in tenants if wanted in (None, each)]
        if len(tenants) > 1:
            raise InputError(f"{len(tenants)} tenants have a trace with this ID. Say which with tenant_id=")
        return tenants[0] if tenants else None


_NO_TRACE = "A judgment's trace must be stored first, and this one's is not"


def _only(field: str, value: str | None) -> dict[str, str]:
    return {} if value is None else {field: checked_id(field, value)}


def _limit(limit: int) -> int:
    if not isinstance(limit, int) or limit < 0:
        raise InputError("limit must be a whole number of 0 or more")
    return min(limit, MAX_LIMIT)


def _instant(name: str, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a time in ISO 8601, such as 2026-12-01T09:00:00Z") from None
