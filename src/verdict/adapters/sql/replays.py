"""Datasets and replays in SQL."""

import asyncio
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace as changed

from verdict.adapters.sql.access import save_event
from verdict.adapters.sql.database import Row, SqlRepository, Transaction, fetch_column, insert_sql, to_json
from verdict.domain.access import AuditEvent
from verdict.domain.replay.model import Answer, Dataset, Pair, Replay
from verdict.domain.traces.model import AGENT_RUN_TAG, Trace
from verdict.domain.traces.retention import Deleted
from verdict.domain.values import to_micros

_COPIED = (
    *("trace_id", "user_id_hash", "session_id", "request_id", "service_name", "environment", "step"),
    *("provider", "request_model", "response_model"),
)
# The fields of the filter language that a kept call can be found by, beside its tags.
KEPT_FIELDS = (*_COPIED, "agent_run_id", "started_at", "model")
_FOUND_BY = (*_COPIED, "agent_run_id", "started_at", "tags")
_INSERT_CALL = insert_sql(
    "kept_calls", ("tenant_id", "set_id", "position", *_FOUND_BY, "recorded", "answers")
)
_trace = msgspec.json.Decoder(Trace).decode
_answers = msgspec.json.Decoder(tuple[Answer | None, Answer | None]).decode


class SqlReplayRepository(SqlRepository):
    """Implements `ReplayRepository`."""

    async def add_dataset(
        self, tenant_id: str, dataset: Dataset, calls: Sequence[Trace], replace: bool
    ) -> bool:
        key = tenant_id, dataset.name
        async with self._database.write(tenant_id) as tx:
            if not replace and await tx.fetch(
                "SELECT 1 FROM datasets WHERE tenant_id = ? AND name = ?", *key
            ):
                return False
            await _remove_dataset(tx, *key)
            await tx.execute(
                "INSERT INTO datasets VALUES (?, ?, ?, ?)", *key, dataset.dataset_id, to_json(dataset)
            )
            await _keep(tx, tenant_id, dataset.dataset_id, [Pair(*each) for each in enumerate(calls)])
        return True

    async def datasets(self, tenant_id: str) -> list[Dataset]:
        rows = await self._fetch(
            "SELECT d.dataset, (SELECT COUNT(*) FROM kept_calls c WHERE c.tenant_id = d.tenant_id "
            "AND c.set_id = d.dataset_id) FROM datasets d WHERE d.tenant_id = ? ORDER BY d.name",
            tenant_id,
        )
        return [changed(msgspec.json.decode(document, type=Dataset), calls=calls) for document, calls in rows]

    async def remove_dataset(self, tenant_id: str, name: str, event: AuditEvent) -> None:
        async with self._database.write(tenant_id) as tx:
            await _remove_dataset(tx, tenant_id, name)
            await save_event(tx, tenant_id, event)

    async def pairs(self, tenant_id: str, set_id: str) -> list[Pair]:
        rows = await self._fetch(
            "SELECT position, recorded, answers FROM kept_calls WHERE tenant_id = ? AND set_id = ? ORDER BY 1",
            *(tenant_id, set_id),
        )
        return await asyncio.to_thread(
            lambda: [Pair(at, _trace(call), *_answers(said)) for at, call, said in rows]
        )

    async def add_replay(self, tenant_id: str, replay: Replay, key: str, pairs: Sequence[Pair]) -> None:
        row = (
            tenant_id,
            replay.replay_id,
            key,
            replay.probe or "",
            to_micros(replay.started_at),
            to_json(replay),
        )
        async with self._database.write(tenant_id) as tx:
            await tx.execute("INSERT INTO replays VALUES (?, ?, ?, ?, ?, ?)", *row)
            await _keep(tx, tenant_id, replay.replay_id, pairs)

    async def save(self, tenant_id: str, replay: Replay, pairs: Sequence[Pair]) -> None:
        key = tenant_id, replay.replay_id
        async with self._database.write(tenant_id) as tx:
            own = "WHERE tenant_id = ? AND replay_id = ?"
            for stored in await fetch_column(tx, f"SELECT replay FROM replays {own}", *key):
                # An erasure may have removed its filter since it began.
                replay = changed(replay, source=msgspec.json.decode(stored, type=Replay).source)
            await tx.execute(f"UPDATE replays SET replay = ? {own}", to_json(replay), *key)
            await tx.execute_many(
                "UPDATE kept_calls SET answers = ? WHERE tenant_id = ? AND set_id = ? AND position = ?",
                [(to_json((each.original, each.candidate)), *key, each.position) for each in pairs],
            )

    async def latest(self, tenant_id: str, key: str, since: datetime) -> Replay | None:
        found = await self._replays("resume_key = ? AND started_at >= ?", tenant_id, key, to_micros(since), 1)
        return next(iter(found), None)

    async def replay(self, tenant_id: str, replay_id: str) -> Replay | None:
        return next(iter(await self._replays("replay_id = ?", tenant_id, replay_id, 1)), None)

    async def replays(self, tenant_id: str, limit: int, probe: str | None = None) -> list[Replay]:
        return await self._replays("probe = ?", tenant_id, probe or "", limit)

    async def remove_replays(self, tenant_id: str, replay_ids: Collection[str]) -> None:
        async with self._database.write(tenant_id) as tx:
            await remove_replays(tx, tenant_id, list(replay_ids))

    async def _replays(self, condition: str, *params: Any) -> list[Replay]:
        query = (
            f"SELECT replay FROM replays WHERE tenant_id = ? AND {condition} ORDER BY started_at DESC LIMIT ?"
        )
        return [
            msgspec.json.decode(document, type=Replay) for (document,) in await self._fetch(query, *params)
        ]


async def remove_replays(tx: Transaction, tenant_id: str, replay_ids: list[str]) -> Deleted:
    await tx.execute("DELETE FROM replays WHERE tenant_id = ? AND replay_id IN ?", tenant_id, replay_ids)
    return Deleted(kept_calls=await _forget(tx, tenant_id, replay_ids))


async def _remove_dataset(tx: Transaction, tenant_id: str, name: str) -> None:
    query = "DELETE FROM datasets WHERE tenant_id = ? AND name = ? RETURNING dataset_id"
    await _forget(tx, tenant_id, await fetch_column(tx, query, tenant_id, name))


async def _forget(tx: Transaction, tenant_id: str, set_ids: list[str]) -> int:
    query = "DELETE FROM kept_calls WHERE tenant_id = ? AND set_id IN ? RETURNING position"
    return len(await tx.fetch(query, tenant_id, set_ids))


async def _keep(tx: Transaction, tenant_id: str, set_id: str, pairs: Sequence[Pair]) -> None:
    def row(pair: Pair) -> Row:
        call = pair.call
        return (
            *(tenant_id, set_id, pair.position, *(getattr(call, name) for name in _COPIED)),
            *(call.tags.get(AGENT_RUN_TAG), to_micros(call.started_at), to_json(call.tags)),
            *(to_json(call), to_json((pair.original, pair.candidate))),
        )

    await tx.execute_many(_INSERT_CALL, list(map(row, pairs)))
