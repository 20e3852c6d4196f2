"""Versions, the names of clusters, the active version and the record of who changed what."""

from collections.abc import Mapping

from verdict.adapters.sql.clusters.assignments import WAITING, projected_through, save_assignments
from verdict.adapters.sql.clusters.labels import active_version_id
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import RowCodec, insert_sql, upsert_sql
from verdict.domain.ports.clusters import Decided
from verdict.domain.registry.lifecycle import Event, Registry
from verdict.domain.registry.version import Cluster, Version

_VERSION = RowCodec(Version, without=("clusters",))
_CLUSTER = RowCodec(Cluster)
_EVENT = RowCodec(Event)
_VERSIONS = f"SELECT {_VERSION.select('v')} FROM cluster_versions v WHERE v.tenant_id = ?"
_LOCK = "clusters"


class SqlClusterVersions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def active_version_id(self, tenant_id: str) -> str | None:
        async with self._database.read() as tx:
            return await active_version_id(tx, tenant_id)

    async def names(self, tenant_id: str) -> dict[str, str]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                "SELECT cluster_id, display_name FROM cluster_identities WHERE tenant_id = ?", tenant_id
            )
        return {row[0]: row[1] for row in rows}

    async def unassigned_count(self, tenant_id: str, version_id: str) -> int:
        async with self._database.read() as tx:
            start = await projected_through(tx, tenant_id, version_id)
            ((count,),) = await tx.fetch(
                f"SELECT COUNT(*) FROM traces t WHERE {WAITING}", tenant_id, start, version_id
            )
        return int(count)

    async def registry(self, tenant_id: str) -> Registry:
        async with self._database.read() as tx:
            return await _registry(tx, tenant_id)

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

    async def newest(self, tenant_id: str, limit: int) -> list[Version]:
        async with self._database.read() as tx:
            rows = await tx.fetch(f"{_VERSIONS} ORDER BY v.created_at DESC LIMIT ?", tenant_id, limit)
        return [_VERSION.record(row) for row in rows]

    async def add(
        self, tenant_id: str, version: Version, names: Mapping[str, str], fitted: Decided, event: Event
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
            await save_assignments(tx, tenant_id, version.version_id, fitted, fitted=True)
            await _record(tx, tenant_id, event)

    async def switch(self, tenant_id: str, registry: Registry, event: Event) -> bool:
        async with self._database.write(tenant_id, _LOCK) as tx:
            if (await _registry(tx, tenant_id)).generation + 1 != registry.generation:
                return False
            await tx.execute(
                upsert_sql(
                    "cluster_registries", ("tenant_id", "version_id", "generation"), key=("tenant_id",)
                ),
                *(tenant_id, registry.active_version_id, registry.generation),
            )
            await _record(tx, tenant_id, event)
            return True

    async def rename(self, tenant_id: str, cluster_id: str, name: str, event: Event) -> bool:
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

    async def record(self, tenant_id: str, event: Event) -> None:
        async with self._database.write(tenant_id, _LOCK) as tx:
            await _record(tx, tenant_id, event)

    async def events(self, tenant_id: str, limit: int, offset: int) -> list[Event]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT {_EVENT.select("e")} FROM cluster_events e
                WHERE e.tenant_id = ? ORDER BY e.id DESC LIMIT ? OFFSET ?
                """,
                *(tenant_id, limit, offset),
            )
        return [_EVENT.record(row) for row in rows]


async def _registry(tx: Transaction, tenant_id: str) -> Registry:
    active = await tx.fetch(
        "SELECT generation, version_id FROM cluster_registries WHERE tenant_id = ?", tenant_id
    )
    if not active:
        return Registry()
    ever = await tx.fetch(
        "SELECT DISTINCT version_id FROM cluster_events WHERE tenant_id = ? AND generation IS NOT NULL",
        tenant_id,
    )
    return Registry(active[0][0], active[0][1], frozenset(version_id for (version_id,) in ever))


async def _record(tx: Transaction, tenant_id: str, event: Event) -> None:
    (row_id,) = await tx.next_ids(1)
    await tx.execute(
        insert_sql("cluster_events", ("tenant_id", "id", *_EVENT.columns)),
        tenant_id,
        row_id,
        *_EVENT.row(event),
    )
