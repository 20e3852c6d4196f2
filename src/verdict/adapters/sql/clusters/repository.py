"""Cluster versions, their inputs and their assignments in SQL."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from verdict.adapters.sql.clusters.labels import active_version_id
from verdict.adapters.sql.database import RowCodec, SqlRepository, Transaction, insert_sql
from verdict.adapters.sql.traces.filters import Sql, condition, field_sql
from verdict.adapters.sql.traces.messages import load_messages
from verdict.domain.clusters.assignment import Candidate, window
from verdict.domain.clusters.lifecycle import ActiveVersion, VersionEvent
from verdict.domain.clusters.model import Assignment, Cluster, Reason, Selector, Version
from verdict.domain.clusters.reports import (
    BASELINE_WINDOW,
    CURRENT_WINDOW,
    ClusterExample,
    ModelShare,
    Traffic,
)
from verdict.domain.ports.clusters import Decided
from verdict.domain.ports.embedder import Vectors
from verdict.domain.ports.traces import PREVIEW_CHARACTERS
from verdict.domain.traces.filters import TAG_PREFIX, Filter
from verdict.domain.traces.messages import latest_user_message, message_text
from verdict.domain.traces.model import INTENT_TAG
from verdict.domain.values import to_micros

# Multiplying by the golden section of a prime scatters consecutive rows evenly, within 64 bits.
_SHUFFLED = "(t.id % 2147483647) * 1327217885 % 2147483647"

_ASSIGNMENT = RowCodec(Assignment)
_INSERT = insert_sql(
    "cluster_assignments", ("tenant_id", "trace_row", "version_id", "fitted", *_ASSIGNMENT.columns)
)
_END_OF_TIME = 2**63 - 1
# Takes a version's ID. Unlike NOT EXISTS, this stays one look-up a row while PostgreSQL's statistics lag.
_UNASSIGNED = """(
    SELECT a.fitted FROM cluster_assignments a
    WHERE a.tenant_id = t.tenant_id AND a.trace_row = t.id AND a.version_id = ?
) IS NULL"""
# Takes a tenant, the row that `projected_through` gave, and a version's ID.
_WAITING = f"t.tenant_id = ? AND t.id > ? AND {_UNASSIGNED}"

_VERSION = RowCodec(Version, without=("clusters",))
_CLUSTER = RowCodec(Cluster)
_EVENT = RowCodec(VersionEvent)
_VERSIONS = f"SELECT {_VERSION.select('v')} FROM cluster_versions v WHERE v.tenant_id = ?"
_LOCK = "clusters"

_TRAFFIC = RowCodec(Traffic)
# Both take a tenant and a version's ID. SQLite keeps the order of a cross join.
_JOINED = "t.tenant_id = a.tenant_id AND t.id = a.trace_row AND a.tenant_id = ? AND a.version_id = ?"
_BY_CLUSTER = f"cluster_assignments a CROSS JOIN traces t WHERE {_JOINED}"
_BY_TRACE = f"traces t CROSS JOIN cluster_assignments a WHERE {_JOINED}"
# Enough members to find a few different prompts among them.
_MEMBERS_READ = 200


async def projected_through(tx: Transaction, tenant_id: str, version_id: str) -> int:
    """The row up to which every trace has an assignment under this version."""
    rows = await tx.fetch(
        "SELECT projected_through FROM cluster_versions WHERE tenant_id = ? AND version_id = ?",
        *(tenant_id, version_id),
    )
    return rows[0][0] if rows else 0


class SqlClusterRepository(SqlRepository):
    """Implements `ClusterRepository`. Assignments are written under the lock that traces are deleted under."""

    async def active_version_id(self, tenant_id: str) -> str | None:
        async with self._database.read() as tx:
            return await active_version_id(tx, tenant_id)

    async def names(self, tenant_id: str) -> dict[str, str]:
        rows = await self._fetch(
            "SELECT cluster_id, display_name FROM cluster_identities WHERE tenant_id = ?", tenant_id
        )
        return {row[0]: row[1] for row in rows}

    async def unassigned_count(self, tenant_id: str, version_id: str) -> int:
        async with self._database.read() as tx:
            start = await projected_through(tx, tenant_id, version_id)
            ((count,),) = await tx.fetch(
                f"SELECT COUNT(*) FROM traces t WHERE {_WAITING}", tenant_id, start, version_id
            )
        return int(count)

    async def active(self, tenant_id: str) -> ActiveVersion:
        async with self._database.read() as tx:
            return await _active_version(tx, tenant_id)

    async def version(self, tenant_id: str, version_id: str) -> Version | None:
        async with self._database.read() as tx:
            found = await tx.fetch(f"{_VERSIONS} AND v.version_id = ?", tenant_id, version_id)
            clusters = await tx.fetch(
                f"""
                SELECT {_CLUSTER.select("c")} FROM version_clusters c
                WHERE c.tenant_id = ? AND c.version_id = ?
                """,
                *(tenant_id, version_id),
            )
        ordered = sorted(map(_CLUSTER.record, clusters), key=lambda each: each.cluster_id)
        return _VERSION.record(found[0], clusters=tuple(ordered)) if found else None

    async def newest_versions(self, tenant_id: str, limit: int) -> list[Version]:
        rows = await self._fetch(f"{_VERSIONS} ORDER BY v.created_at DESC LIMIT ?", tenant_id, limit)
        return [_VERSION.record(row) for row in rows]

    async def add_version(
        self, tenant_id: str, version: Version, names: Mapping[str, str], fitted: Decided, event: VersionEvent
    ) -> None:
        async with self._database.write(tenant_id) as tx:
            await tx.execute(
                insert_sql("cluster_versions", ("tenant_id", *_VERSION.columns)),
                *(tenant_id, *_VERSION.row(version)),
            )
            await tx.execute_many(
                insert_sql("version_clusters", ("tenant_id", "version_id", *_CLUSTER.columns)),
                [(tenant_id, version.version_id, *_CLUSTER.row(each)) for each in version.clusters],
            )
            await tx.execute_many(
                "INSERT INTO cluster_identities VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                [(tenant_id, *named) for named in names.items()],
            )
            await _insert_assignments(tx, tenant_id, version.version_id, fitted, fitted=True)
            await _record(tx, tenant_id, event)

    async def switch(self, tenant_id: str, active: ActiveVersion, event: VersionEvent) -> bool:
        async with self._database.write(tenant_id, _LOCK) as tx:
            if (await _active_version(tx, tenant_id)).generation + 1 != active.generation:
                return False
            await tx.execute("DELETE FROM cluster_registries WHERE tenant_id = ?", tenant_id)
            if active.active_version_id:
                await tx.execute(
                    insert_sql("cluster_registries", ("tenant_id", "version_id", "generation")),
                    *(tenant_id, active.active_version_id, active.generation),
                )
            await _record(tx, tenant_id, event)
            return True

    async def rename(self, tenant_id: str, cluster_id: str, name: str, event: VersionEvent) -> bool:
        async with self._database.write(tenant_id, _LOCK) as tx:
            if await tx.fetch(
                """
                SELECT 1 FROM cluster_identities n
                JOIN version_clusters theirs ON theirs.tenant_id = n.tenant_id AND theirs.cluster_id = n.cluster_id
                JOIN version_clusters own ON own.tenant_id = n.tenant_id AND own.version_id = theirs.version_id
                WHERE n.tenant_id = ? AND n.display_name = ? AND own.cluster_id = ? AND n.cluster_id <> own.cluster_id
                """,
                *(tenant_id, name, cluster_id),
            ):
                return False
            await tx.execute(
                "UPDATE cluster_identities SET display_name = ? WHERE tenant_id = ? AND cluster_id = ?",
                *(name, tenant_id, cluster_id),
            )
            await _record(tx, tenant_id, event)
            return True

    async def record_event(self, tenant_id: str, event: VersionEvent) -> None:
        async with self._database.write(tenant_id, _LOCK) as tx:
            await _record(tx, tenant_id, event)

    async def events(self, tenant_id: str, limit: int, offset: int) -> list[VersionEvent]:
        rows = await self._fetch(
            f"""
            SELECT {_EVENT.select("e")} FROM cluster_events e
            WHERE e.tenant_id = ? ORDER BY e.id DESC LIMIT ? OFFSET ?
            """,
            *(tenant_id, limit, offset),
        )
        return [_EVENT.record(row) for row in rows]

    async def window_count(self, tenant_id: str, selector: Selector, cutoff: datetime) -> int:
        within = self._within(tenant_id, selector, cutoff)
        ((count,),) = await self._fetch(f"SELECT COUNT(*) FROM traces t WHERE {within.text}", *within.params)
        return int(count)

    async def sample(
        self, tenant_id: str, selector: Selector, cutoff: datetime, limit: int
    ) -> list[Candidate]:
        within = self._within(tenant_id, selector, cutoff)
        return await self._candidates(f"{within.text} ORDER BY {_SHUFFLED} LIMIT ?", *within.params, limit)

    async def one_of_each_key(
        self, tenant_id: str, selector: Selector, cutoff: datetime, limit: int
    ) -> list[Candidate]:
        within = self._within(tenant_id, selector, cutoff)
        key = field_sql(self._database.dialect, TAG_PREFIX + INTENT_TAG)
        latest = f"SELECT MAX(t.id) FROM traces t WHERE {within.text} GROUP BY {key.text} LIMIT ?"
        params = tenant_id, *within.params, *key.params, limit
        return await self._candidates(f"t.tenant_id = ? AND t.id IN ({latest})", *params)

    async def latest(self, tenant_id: str, limit: int) -> list[Candidate]:
        own = condition(self._database.dialect, tenant_id, Filter().for_application())
        return await self._candidates(f"{own.text} ORDER BY t.id DESC LIMIT ?", *own.params, limit)

    async def messages(self, tenant_id: str, message_ids: Sequence[int]) -> dict[int, Any]:
        async with self._database.read() as tx:
            return await load_messages(tx, tenant_id, message_ids)

    async def _candidates(self, condition: str, *params: Any) -> list[Candidate]:
        async with self._database.read() as tx:
            return await _select_candidates(tx, condition, *params)

    def _within(self, tenant_id: str, selector: Selector, cutoff: datetime) -> Sql:
        return condition(self._database.dialect, tenant_id, window(selector, cutoff))

    async def unassigned(
        self, tenant_id: str, version_id: str, through: datetime | None, after_row: int, limit: int
    ) -> list[Candidate]:
        async with self._database.read() as tx:
            start = max(after_row, await projected_through(tx, tenant_id, version_id))
            # The plus hides the time index, so that the walk follows the rows and stops at the limit.
            return await _select_candidates(
                tx,
                f"{_WAITING} AND +t.started_at <= ? ORDER BY t.id LIMIT ?",
                *(tenant_id, start, version_id, to_micros(through) if through else _END_OF_TIME, limit),
            )

    async def save_assignments(self, tenant_id: str, version_id: str, decided: Decided) -> int:
        async with self._database.write(tenant_id) as tx:
            return await _insert_assignments(tx, tenant_id, version_id, decided, fitted=False)

    async def embeddings(
        self, tenant_id: str, fingerprint: str, message_ids: Sequence[int]
    ) -> dict[int, Vectors]:
        async with self._database.read() as tx:
            messages = await _by_digest(tx, tenant_id, message_ids)
            rows = await tx.fetch(
                """
                SELECT digest, vector FROM message_embeddings
                WHERE tenant_id = ? AND digest IN ? AND model_fingerprint = ?
                """,
                *(tenant_id, list(messages), fingerprint),
            )
        return {messages[digest]: np.frombuffer(vector, "<f2").astype(np.float32) for digest, vector in rows}

    async def save_embeddings(self, tenant_id: str, fingerprint: str, vectors: Mapping[int, Vectors]) -> None:
        async with self._database.write(tenant_id) as tx:
            messages = await _by_digest(tx, tenant_id, list(vectors))
            await tx.execute_many(
                "INSERT INTO message_embeddings VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [
                    (tenant_id, digest, fingerprint, vectors[message_id].astype("<f2").tobytes())
                    for digest, message_id in messages.items()
                ],
            )

    async def reasons(
        self, tenant_id: str, version_id: str, *, fitted_only: bool = False
    ) -> dict[Reason | None, int]:
        own = "FROM cluster_assignments WHERE tenant_id = ? AND version_id = ? AND fitted >= ?"
        rows = await self._fetch(
            f"""
            SELECT reason, COUNT(*) {own} AND reason IS NOT NULL GROUP BY reason
            UNION ALL SELECT NULL, COUNT(*) {own} AND cluster_id IS NOT NULL
            """,
            *(tenant_id, version_id, int(fitted_only)) * 2,
        )
        return {reason and Reason(reason): count for reason, count in rows}

    async def traffic(self, tenant_id: str, version_id: str, now: datetime) -> dict[str, Traffic]:
        edges = now - CURRENT_WINDOW - BASELINE_WINDOW, now - CURRENT_WINDOW, now
        earliest, turn, latest = map(to_micros, edges)
        units_between = "COUNT(DISTINCT CASE WHEN t.started_at > ? AND t.started_at <= ? THEN t.unit END)"
        rows = await self._fetch(
            f"""
            SELECT COUNT(*), COUNT(DISTINCT NULLIF(t.session_id, '')), COUNT(DISTINCT t.unit),
                {units_between}, {units_between}, MIN(t.started_at), a.cluster_id
            FROM {_BY_CLUSTER} AND a.cluster_id IS NOT NULL GROUP BY a.cluster_id
            """,
            *(earliest, turn, turn, latest, tenant_id, version_id),
        )
        return {row[-1]: _TRAFFIC.record(row) for row in rows}

    async def models(self, tenant_id: str, version_id: str, cluster_id: str, limit: int) -> list[ModelShare]:
        model = field_sql(self._database.dialect, "model").text
        rows = await self._fetch(
            f"""
            SELECT t.provider, {model}, COUNT(*) FROM {_BY_CLUSTER} AND a.cluster_id = ?
            GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT ?
            """,
            *(tenant_id, version_id, cluster_id, limit),
        )
        return [ModelShare(*row) for row in rows]

    async def examples(
        self, tenant_id: str, version_id: str, cluster_id: str, limit: int
    ) -> list[ClusterExample]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT t.question_id, t.trace_id FROM {_BY_CLUSTER} AND a.cluster_id = ?
                AND t.question_id IS NOT NULL ORDER BY a.distance, a.fitted, a.trace_row LIMIT ?
                """,
                *(tenant_id, version_id, cluster_id, _MEMBERS_READ),
            )
            trace_ids = {row[0]: row[1] for row in rows}
            chosen = list(trace_ids)[:limit]
            messages = await load_messages(tx, tenant_id, chosen)
        return [
            ClusterExample(trace_ids[each], message_text(messages[each])[:PREVIEW_CHARACTERS])
            for each in chosen
            if latest_user_message([messages[each]]) is not None
        ]

    async def assignments(
        self, tenant_id: str, version_id: str, limit: int, offset: int, trace_id: str | None
    ) -> list[tuple[str, Assignment]]:
        one = () if trace_id is None else (trace_id,)
        rows = await self._fetch(
            f"""
            SELECT {_ASSIGNMENT.select("a")}, t.trace_id FROM {_BY_TRACE} AND t.tenant_id = ?
            {"AND t.trace_id = ?" if one else ""} ORDER BY t.id DESC LIMIT ? OFFSET ?
            """,
            *(tenant_id, version_id, tenant_id, *one, limit, offset),
        )
        return [(row[-1], _ASSIGNMENT.record(row)) for row in rows]


async def _select_candidates(tx: Transaction, condition: str, *params: Any) -> list[Candidate]:
    """The traces that meet `condition`, which follows WHERE and may go on to order and limit."""
    key = field_sql(tx.dialect, TAG_PREFIX + INTENT_TAG)
    rows = await tx.fetch(
        f"SELECT t.id, t.workload, {key.text}, t.question_id FROM traces t WHERE {condition}",
        *(*key.params, *params),
    )
    return [Candidate(*row) for row in rows]


async def _insert_assignments(
    tx: Transaction, tenant_id: str, version_id: str, decided: Decided, *, fitted: bool
) -> int:
    rows = [candidate.row for candidate, _ in decided]
    unassigned = f"t.tenant_id = ? AND t.id IN ? AND {_UNASSIGNED}"
    still_waiting = set(await _select_candidates(tx, unassigned, tenant_id, rows, version_id))
    fresh = [
        (tenant_id, candidate.row, version_id, int(fitted), *_ASSIGNMENT.row(assignment))
        for candidate, assignment in decided
        if candidate in still_waiting
    ]
    await tx.execute_many(_INSERT, fresh)
    await _advance(tx, tenant_id, version_id)
    return len(fresh)


async def _advance(tx: Transaction, tenant_id: str, version_id: str) -> None:
    """Moves the version's mark up to the first trace that waits, so that finding new ones stays cheap."""
    await tx.execute(
        f"""
        UPDATE cluster_versions SET projected_through = COALESCE(
            (SELECT t.id - 1 FROM traces t WHERE {_WAITING} ORDER BY t.id LIMIT 1),
            (SELECT MAX(t.id) FROM traces t WHERE t.tenant_id = ?),
            0
        ) WHERE tenant_id = ? AND version_id = ?
        """,
        *(tenant_id, await projected_through(tx, tenant_id, version_id), version_id),
        *(tenant_id, tenant_id, version_id),
    )


async def _active_version(tx: Transaction, tenant_id: str) -> ActiveVersion:
    active = await tx.fetch(
        "SELECT generation, version_id FROM cluster_registries WHERE tenant_id = ?", tenant_id
    )
    ever = await tx.fetch(
        "SELECT generation, version_id FROM cluster_events WHERE tenant_id = ? AND generation IS NOT NULL",
        tenant_id,
    )
    # While no version is active, only the history has the generation.
    generation, version_id = active[0] if active else (max((row[0] for row in ever), default=0), None)
    return ActiveVersion(generation, version_id, frozenset(row[1] for row in ever))


async def _record(tx: Transaction, tenant_id: str, event: VersionEvent) -> None:
    (row_id,) = await tx.next_ids(1)
    insert = insert_sql("cluster_events", ("tenant_id", "id", *_EVENT.columns))
    await tx.execute(insert, tenant_id, row_id, *_EVENT.row(event))


async def _by_digest(tx: Transaction, tenant_id: str, message_ids: Sequence[int]) -> dict[str, int]:
    rows = await tx.fetch(
        f"SELECT digest, id FROM messages WHERE {tx.dialect.own_messages}", list(message_ids), tenant_id
    )
    return {row[0]: row[1] for row in rows}
