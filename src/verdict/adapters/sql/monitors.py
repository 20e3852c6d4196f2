"""Policies, monitors, looks and incidents. Writers take turns, and a monitor's revision says who was first."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from verdict.adapters.sql.conditions import Sql
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.packing import pack, unpack
from verdict.adapters.sql.rows import to_json, upsert_sql
from verdict.domain.cohorts.facts import Ints
from verdict.domain.cohorts.results import Comparison
from verdict.domain.monitor.policy import Policy
from verdict.domain.monitor.results import CellCount, Incident, IncidentEvent, Look, Monitor, Preview
from verdict.domain.monitor.watch import Watch
from verdict.domain.ports.monitors import Changes
from verdict.domain.times import to_micros

T = TypeVar("T")

KEPT_CANDIDATES = 20

_LOCK = "monitor"
_NAMED = ("tenant_id", "name")
_UPSERT_MONITOR = upsert_sql("monitors", (*_NAMED, "revision", "monitor"), key=_NAMED)
_UPSERT_WATCH = upsert_sql("monitor_watches", (*_NAMED, "watch"), key=_NAMED)
_UPSERT_INCIDENT = upsert_sql(
    "monitor_incidents",
    ("tenant_id", "incident_id", "name", "state", "opened_at", "incident"),
    key=("tenant_id", "incident_id"),
)


class SqlMonitorStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add_preview(self, tenant_id: str, preview: Preview, watch: Watch, members: Ints) -> None:
        policy, name = preview.policy, preview.policy.settings.name
        # The steps between ascending rows compress to almost nothing.
        packed = [
            await asyncio.to_thread(pack, each) for each in (watch, np.diff(np.sort(members), prepend=0))
        ]
        async with self._database.write(tenant_id, _LOCK) as tx:
            await tx.execute(
                "INSERT INTO monitor_policies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(tenant_id, policy.policy_id, name, preview.state, to_micros(policy.created_at)),
                *(to_json(policy), to_json(preview.comparison), *packed),
            )
            candidates = "monitor_policies WHERE tenant_id = ? AND name = ? AND state = 'candidate'"
            await tx.execute(
                f"DELETE FROM {candidates} AND policy_id NOT IN "
                f"(SELECT policy_id FROM {candidates} ORDER BY created_at DESC LIMIT ?)",
                *(tenant_id, name, tenant_id, name, KEPT_CANDIDATES),
            )

    async def preview(self, tenant_id: str, policy_id: str) -> Preview | None:
        query = "SELECT policy, comparison, state FROM monitor_policies WHERE tenant_id = ? AND policy_id = ?"
        for policy, comparison, state in await self._fetch(query, tenant_id, policy_id):
            return Preview(_decoded(policy, Policy), _decoded(comparison, Comparison), state)
        return None

    async def candidates(self, tenant_id: str) -> list[Policy]:
        query = (
            "SELECT policy FROM monitor_policies WHERE tenant_id = ? AND state = 'candidate' "
            "ORDER BY created_at DESC"
        )
        return await self._all(Policy, query, tenant_id)

    async def first_watch(self, tenant_id: str, policy_id: str) -> Watch | None:
        query = "SELECT watch FROM monitor_policies WHERE tenant_id = ? AND policy_id = ?"
        return await self._watch(query, tenant_id, policy_id)

    async def monitors(self, tenant_id: str) -> list[Monitor]:
        return await self._all(
            Monitor, "SELECT monitor FROM monitors WHERE tenant_id = ? ORDER BY name", tenant_id
        )

    async def watch(self, tenant_id: str, monitor: Monitor) -> Watch | None:
        query = (
            "SELECT watch FROM monitors JOIN monitor_watches USING (tenant_id, name) "
            "WHERE tenant_id = ? AND name = ? AND revision = ?"
        )
        return await self._watch(query, tenant_id, monitor.name, monitor.revision)

    async def save(self, tenant_id: str, monitor: Monitor, changes: Changes) -> bool:
        watch = await asyncio.to_thread(pack, changes.watch) if changes.watch else None
        key = tenant_id, monitor.name
        async with self._database.write(tenant_id, _LOCK) as tx:
            stored = await tx.fetch("SELECT revision FROM monitors WHERE tenant_id = ? AND name = ?", *key)
            if monitor.revision != (stored[0][0] if stored else 0) + 1:
                return False
            await tx.execute(_UPSERT_MONITOR, *key, monitor.revision, to_json(monitor))
            await _mark_active(tx, tenant_id, monitor)
            if watch:
                await tx.execute(_UPSERT_WATCH, *key, watch)
            await tx.execute_many(
                "INSERT INTO monitor_looks VALUES (?, ?, ?, ?, ?)",
                [
                    (tenant_id, monitor.policy_id, look.number, to_json(look), to_json(counts))
                    for look, counts in changes.looks
                ],
            )
            await _save_incidents(tx, tenant_id, changes.events, monitor.incidents)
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

    async def counts(
        self, tenant_id: str, policy_id: str, numbers: Sequence[int]
    ) -> dict[int, list[CellCount]]:
        query = (
            "SELECT number, counts FROM monitor_looks WHERE tenant_id = ? AND policy_id = ? AND number IN ?"
        )
        rows = await self._fetch(query, tenant_id, policy_id, list(numbers))
        return {number: _decoded(counts, list[CellCount]) for number, counts in rows}

    async def events(self, tenant_id: str, after: int, limit: int) -> list[IncidentEvent]:
        query = "SELECT event FROM monitor_events WHERE tenant_id = ? AND id > ? ORDER BY id LIMIT ?"
        return await self._all(IncidentEvent, query, tenant_id, after, limit)

    async def _fetch(self, query: str, *params: Any) -> Sequence[Sequence[Any]]:
        async with self._database.read() as tx:
            return await tx.fetch(query, *params)

    async def _all(self, kind: type[T], query: str, *params: Any) -> list[T]:
        return [_decoded(text, kind) for (text,) in await self._fetch(query, *params)]

    async def _watch(self, query: str, *params: Any) -> Watch | None:
        rows = await self._fetch(query, *params)
        return await asyncio.to_thread(unpack, rows[0][0], Watch) if rows else None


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
