"""Giving new traces their assignment under a fixed version. Nothing is ever refitted here."""

import asyncio
from datetime import datetime

from msgspec import Struct

from verdict.app.clusters.reading import TraceReader
from verdict.app.progress import Progress, quietly
from verdict.domain.ids import is_id
from verdict.domain.ports.clusters import Assignments, ClusterVersions
from verdict.domain.registry.errors import RegistryError
from verdict.domain.registry.membership import assign
from verdict.domain.registry.version import Version

_TRACES_A_COMMIT = 2000


class Projected(Struct, frozen=True):
    """`assigned` traces were given an assignment of any status. If `pending`, more are waiting."""

    version_id: str
    assigned: int
    pending: bool


async def find_version(versions: ClusterVersions, tenant_id: str, version_id: str | None) -> Version:
    """None is the active version."""
    if version_id is None and not (version_id := await versions.active_version_id(tenant_id)):
        raise RegistryError(
            "no_active_registry", "No cluster version is active. Fit and activate one with verdict cluster"
        )
    if not is_id(version_id) or not (version := await versions.version(tenant_id, version_id)):
        raise RegistryError("unknown_version", f"This tenant has no cluster version {version_id!r}")
    return version


class Projection:
    """Safe to interrupt, to repeat and to run in several workers. A `version_id` of None is the active one."""

    def __init__(self, versions: ClusterVersions, assignments: Assignments, reader: TraceReader) -> None:
        self._versions = versions
        self._assignments = assignments
        self._reader = reader

    async def catch_up(self, tenant_id: str, progress: Progress = quietly) -> Projected | None:
        """Through the active version, if there is one."""
        version_id = await self._versions.active_version_id(tenant_id)
        return await self.run(tenant_id, version_id, progress=progress) if version_id else None

    async def run(
        self,
        tenant_id: str,
        version_id: str | None,
        *,
        through: datetime | None = None,
        limit: int | None = None,
        progress: Progress = quietly,
    ) -> Projected:
        """Projects the traces that started by `through`, or all, and stops after `limit` of them."""
        if limit is not None and limit < 1:
            raise RegistryError("invalid_limit", "The limit must be at least 1")
        version = await find_version(self._versions, tenant_id, version_id)
        seen = assigned = last_row = 0
        pending = True
        while pending and seen != limit:
            size = _TRACES_A_COMMIT if limit is None else min(_TRACES_A_COMMIT, limit - seen)
            waiting = await self._assignments.waiting(
                tenant_id, version.version_id, through, last_row, size + 1
            )
            traces, pending = waiting[:size], len(waiting) > size
            if not traces:
                break
            subjects = await self._reader.subjects(tenant_id, version.definition, traces)
            vectors = {}
            if any(each.kind == "semantic" for each in version.clusters):
                vectors = await self._reader.vectors(tenant_id, version.definition, subjects, progress)
            decided = await asyncio.to_thread(assign, version.clusters, subjects, vectors)
            assigned += await self._assignments.save(
                tenant_id, version.version_id, list(zip(traces, decided, strict=True))
            )
            seen, last_row = seen + len(traces), traces[-1].row
            progress(f"assigned {assigned:,} traces")
        return Projected(version.version_id, assigned, pending)
