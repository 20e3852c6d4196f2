"""Monitors, their policies, looks and incidents in SQL."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard
from msgspec.structs import replace

from verdict.adapters.sql.access import save_event
from verdict.adapters.sql.database import RowCodec, SqlRepository, Transaction, to_json, upsert_sql
from verdict.adapters.sql.traces.filters import Sql
from verdict.domain.drift.cohorts import CohortState
from verdict.domain.drift.legacy import DriftRun, DriftSignal
from verdict.domain.drift.model import Comparison
from verdict.domain.drift.policy import Incident, IncidentEvent, Look, Monitor, Policy, PolicyPreview
from verdict.domain.ports.monitors import MonitorChanges
from verdict.domain.values import LOCAL_TENANT, to_micros

T = TypeVar("T")


def pack(value: object) -> bytes:
    """Compressed MessagePack, for structs that hold arrays."""
    return zstandard.compress(msgspec.msgpack.encode(value, enc_hook=_from_array), level=1)


def unpack(packed: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(zstandard.decompress(packed), type=kind, dec_hook=_to_array)


def _from_array(array: Any) -> object:
    return array.dtype.str, array.shape, array.tobytes()


def _to_array(kind: type, value: Any) -> object:
    dtype, shape, data = value
    return np.frombuffer(data, dtype).reshape(shape).copy()


KEPT_CANDIDATES = 20
KEPT_LOOKS = 10_000

_LOCK = "monitor"
_NAMED = ("tenant_id", "name")
_UPSERT_MONITOR = upsert_sql("monitors", (*_NAMED, "revision", "monitor"), key=_NAMED)
_UPSERT_COHORTS = upsert_sql("monitor_watches", (*_NAMED, "watch"), key=_NAMED)
_UPSERT_INCIDENT = upsert_sql(
    "monitor_incidents",
    ("tenant_id", "incident_id", "name", "state", "opened_at", "incident"),
    key=("tenant_id", "incident_id"),
)


async def _mark_active(tx: Transaction, tenant_id: str, monitor: Monitor) -> None:
    active = monitor.active_policy.policy_id if monitor.active_policy else ""
    for old, new, test in (("active", "retired", "!="), ("candidate", "active", "=")):
        await tx.execute(
            "UPDATE monitor_policies SET state = ? "
            f"WHERE tenant_id = ? AND name = ? AND state = ? AND policy_id {test} ?",
            *(new, tenant_id, monitor.name, old, active),
        )


async def _save_incidents(
    tx: Transaction, tenant_id: str, events: Sequence[IncidentEvent], still_open: Sequence[Incident]
) -> None:
    positions = await tx.next_ids(len(events))
    await tx.execute_many(
        "INSERT INTO monitor_events VALUES (?, ?, ?)",
        [
            (tenant_id, position, to_json(replace(event, position=position)))
            for position, event in zip(positions, events, strict=True)
        ],
    )
    await tx.execute_many(
        _UPSERT_INCIDENT,
        [
            (tenant_id, each.incident_id, each.monitor, each.state, to_micros(each.opened_at), to_json(each))
            for each in (*(event.incident for event in events), *still_open)
        ],
    )


def _decoded(text: str, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind)


_RUN = RowCodec(DriftRun)
_SIGNAL = RowCodec(DriftSignal)
_SIGNALS = f"SELECT {_SIGNAL.select('s')} FROM legacy_drift_signals s"


class SqlMonitorRepository(SqlRepository):
    """Keeps each monitor as one JSON document under a revision number, beside its history."""

    async def add_preview(self, tenant_id: str, preview: PolicyPreview, cohorts: CohortState | None) -> None:
        policy, name = preview.policy, preview.policy.settings.name
        packed = await asyncio.to_thread(pack, cohorts)
        async with self._database.write(tenant_id, _LOCK) as tx:
            await tx.execute(
                "INSERT INTO monitor_policies VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(tenant_id, policy.policy_id, name, preview.state, to_micros(policy.created_at)),
                *(to_json(policy), to_json(preview.comparison), packed),
            )
            candidates = "monitor_policies WHERE tenant_id = ? AND name = ? AND state = 'candidate'"
            await tx.execute(
                f"DELETE FROM {candidates} AND policy_id NOT IN "
                f"(SELECT policy_id FROM {candidates} ORDER BY created_at DESC LIMIT ?)",
                *(tenant_id, name, tenant_id, name, KEPT_CANDIDATES),
            )

    async def preview(self, tenant_id: str, policy_id: str) -> PolicyPreview | None:
        query = "SELECT policy, comparison, state FROM monitor_policies WHERE tenant_id = ? AND policy_id = ?"
        for policy, comparison, state in await self._fetch(query, tenant_id, policy_id):
            return PolicyPreview(_decoded(policy, Policy), _decoded(comparison, Comparison), state)
        return None

    async def candidates(self, tenant_id: str) -> list[Policy]:
        query = (
            "SELECT policy FROM monitor_policies WHERE tenant_id = ? AND state = 'candidate' "
            "ORDER BY created_at DESC"
        )
        return await self._all(Policy, query, tenant_id)

    async def first_cohorts(self, tenant_id: str, policy_id: str) -> CohortState | None:
        query = "SELECT watch FROM monitor_policies WHERE tenant_id = ? AND policy_id = ?"
        return await self._cohorts(query, tenant_id, policy_id)

    async def monitors(self, tenant_id: str) -> list[Monitor]:
        return await self._all(
            Monitor, "SELECT monitor FROM monitors WHERE tenant_id = ? ORDER BY name", tenant_id
        )

    async def cohorts(self, tenant_id: str, monitor: Monitor) -> CohortState | None:
        query = (
            "SELECT watch FROM monitors JOIN monitor_watches USING (tenant_id, name) "
            "WHERE tenant_id = ? AND name = ? AND revision = ?"
        )
        return await self._cohorts(query, tenant_id, monitor.name, monitor.revision)

    async def save(self, tenant_id: str, monitor: Monitor, changes: MonitorChanges) -> bool:
        cohorts = await asyncio.to_thread(pack, changes.cohorts) if changes.cohorts else None
        key = tenant_id, monitor.name
        async with self._database.write(tenant_id, _LOCK) as tx:
            stored = await tx.fetch("SELECT revision FROM monitors WHERE tenant_id = ? AND name = ?", *key)
            if monitor.revision != (stored[0][0] if stored else 0) + 1:
                return False
            await tx.execute(_UPSERT_MONITOR, *key, monitor.revision, to_json(monitor))
            await _mark_active(tx, tenant_id, monitor)
            if cohorts:
                await tx.execute(_UPSERT_COHORTS, *key, cohorts)
            elif monitor.checkpoint:
                await tx.execute("DELETE FROM monitor_watches WHERE tenant_id = ? AND name = ?", *key)
            await tx.execute_many(
                "INSERT INTO monitor_looks VALUES (?, ?, ?, ?)",
                [(tenant_id, monitor.policy_id, look.number, to_json(look)) for look in changes.looks],
            )
            await tx.execute(
                "DELETE FROM monitor_looks WHERE tenant_id = ? AND policy_id = ? AND number <= ?",
                *(tenant_id, monitor.policy_id, monitor.looks - KEPT_LOOKS),
            )
            await _save_incidents(tx, tenant_id, changes.events, monitor.incidents)
            for event in changes.audit_events:
                await save_event(tx, tenant_id, event)
        return True

    async def incidents(
        self, tenant_id: str, name: str | None, state: str | None, limit: int, offset: int
    ) -> list[Incident]:
        wanted = {"tenant_id": tenant_id, "name": name, "state": state}
        matching = Sql.join(
            " AND ", [Sql(f"{key} = ?", (value,)) for key, value in wanted.items() if value is not None]
        )
        query = (
            f"SELECT incident FROM monitor_incidents WHERE {matching.text} "
            "ORDER BY state, opened_at DESC, incident_id LIMIT ? OFFSET ?"
        )
        return await self._all(Incident, query, *matching.params, limit, offset)

    async def incident(self, tenant_id: str, incident_id: str) -> Incident | None:
        query = "SELECT incident FROM monitor_incidents WHERE tenant_id = ? AND incident_id = ?"
        return next(iter(await self._all(Incident, query, tenant_id, incident_id)), None)

    async def looks(self, tenant_id: str, policy_id: str, through: int, limit: int) -> list[Look]:
        query = (
            "SELECT look FROM monitor_looks WHERE tenant_id = ? AND policy_id = ? AND number <= ? "
            "ORDER BY number DESC LIMIT ?"
        )
        return await self._all(Look, query, tenant_id, policy_id, through, limit)

    async def events(self, tenant_id: str, after: int, limit: int) -> list[IncidentEvent]:
        query = "SELECT event FROM monitor_events WHERE tenant_id = ? AND id > ? ORDER BY id LIMIT ?"
        return await self._all(IncidentEvent, query, tenant_id, after, limit)

    async def _all(self, kind: type[T], query: str, *params: Any) -> list[T]:
        return [_decoded(text, kind) for (text,) in await self._fetch(query, *params)]

    async def _cohorts(self, query: str, *params: Any) -> CohortState | None:
        rows = await self._fetch(query, *params)
        return await asyncio.to_thread(unpack, rows[0][0], CohortState) if rows else None

    async def save_legacy_drift(self, runs: Sequence[DriftRun], signals: Sequence[DriftSignal]) -> None:
        async with self._database.write(LOCAL_TENANT, "legacy_drift") as tx:
            await tx.execute_many(
                upsert_sql("legacy_drift_runs", _RUN.columns, key=("run_id",)), list(map(_RUN.row, runs))
            )
            await tx.execute_many(
                upsert_sql("legacy_drift_signals", _SIGNAL.columns, key=("signal_id",)),
                list(map(_SIGNAL.row, signals)),
            )

    async def legacy_signals(self, limit: int) -> list[DriftSignal]:
        rows = await self._fetch(f"{_SIGNALS} ORDER BY detected_at DESC, signal_id LIMIT ?", limit)
        return list(map(_SIGNAL.record, rows))

    async def latest_legacy_run(
        self, evaluator_fingerprint: str
    ) -> tuple[DriftRun, list[DriftSignal]] | None:
        async with self._database.read() as tx:
            runs = await tx.fetch(
                f"""
                SELECT {_RUN.select("r")} FROM legacy_drift_runs r WHERE evaluator_fingerprint = ?
                ORDER BY analysis_time DESC, completed_at DESC, run_id DESC LIMIT 1
                """,
                evaluator_fingerprint,
            )
            if not runs:
                return None
            run = _RUN.record(runs[0])
            rows = await tx.fetch(f"{_SIGNALS} WHERE run_id = ? ORDER BY signal_id", run.run_id)
        return run, list(map(_SIGNAL.record, rows))
