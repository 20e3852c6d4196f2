"""Notices wait here until their destination has taken them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import RowCodec, insert_sql, upsert_sql
from verdict.domain.service.notices import Delivery, Positions
from verdict.domain.times import to_micros

_DELIVERY = RowCodec(Delivery)
_POSITIONS = RowCodec(Positions)
_LOCK = "notices"
# Longer than any attempt. After it, a notice whose sender died is tried again.
_LEASE = timedelta(seconds=60)


class SqlNoticeOutbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def positions(self, tenant_id: str) -> Positions:
        async with self._database.read() as tx:
            return await _positions(tx, tenant_id)

    async def given_cluster_names(self, tenant_id: str) -> dict[str, str]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                """
                SELECT cluster_id, display_name FROM cluster_identities WHERE tenant_id = ? AND cluster_id IN (
                    SELECT cluster_id FROM cluster_events WHERE tenant_id = ? AND action = 'rename'
                    UNION SELECT cluster_id FROM version_clusters WHERE tenant_id = ? AND explicit_key IS NOT NULL
                )
                """,
                *(tenant_id, tenant_id, tenant_id),
            )
        return {row[0]: row[1] for row in rows}

    async def findings_after(self, tenant_id: str, position: int) -> tuple[dict[str, int], int]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                """
                SELECT f.code, COUNT(*), MAX(r.revision) FROM agent_runs r JOIN run_findings f USING (tenant_id, run_id)
                WHERE r.tenant_id = ? AND r.revision > ? GROUP BY f.code
                """,
                *(tenant_id, position),
            )
        return {code: runs for code, runs, _ in rows}, max((row[2] for row in rows), default=position)

    async def add(
        self, tenant_id: str, deliveries: Sequence[Delivery], old: Positions, new: Positions
    ) -> None:
        async with self._database.write(tenant_id, _LOCK) as tx:
            if await _positions(tx, tenant_id) != old:
                return
            numbers = await tx.next_ids(len(deliveries))
            await tx.execute_many(
                insert_sql("deliveries", ("tenant_id", "id", *_DELIVERY.columns)),
                [
                    (tenant_id, number, *_DELIVERY.row(each))
                    for number, each in zip(numbers, deliveries, strict=True)
                ],
            )
            moved = upsert_sql("notice_positions", ("tenant_id", *_POSITIONS.columns), key=("tenant_id",))
            await tx.execute(moved, tenant_id, *_POSITIONS.row(new))

    async def claim(
        self, tenant_id: str, destination: str, after: int, now: datetime, *, backing_off: bool
    ) -> tuple[int, Delivery] | None:
        async with self._database.write(tenant_id, _LOCK) as tx:
            rows = await tx.fetch(
                f"""
                SELECT {_DELIVERY.select("d")}, d.id, d.leased_until, d.retry_at FROM deliveries d
                WHERE tenant_id = ? AND destination = ? AND delivered_at IS NULL AND id > ? ORDER BY id LIMIT 1
                """,
                *(tenant_id, destination, after),
            )
            if not rows:
                return None
            number, leased_until, retry_at = rows[0][-3:]
            if max(leased_until, retry_at if backing_off else 0) > to_micros(now):
                return None
            leased = "UPDATE deliveries SET leased_until = ? WHERE tenant_id = ? AND id = ?"
            await tx.execute(leased, to_micros(now + _LEASE), tenant_id, number)
        return number, _DELIVERY.record(rows[0])

    async def settle(self, tenant_id: str, number: int, delivery: Delivery, retry_at: datetime) -> None:
        delivered_at = delivery.delivered_at and to_micros(delivery.delivered_at)
        async with self._database.write(tenant_id, _LOCK) as tx:
            await tx.execute(
                """
                UPDATE deliveries SET attempts = ?, delivered_at = ?, last_error = ?, retry_at = ?, leased_until = 0
                WHERE tenant_id = ? AND id = ?
                """,
                *(
                    delivery.attempts,
                    delivered_at,
                    delivery.last_error,
                    to_micros(retry_at),
                    tenant_id,
                    number,
                ),
            )

    async def recent(self, tenant_id: str, limit: int) -> list[Delivery]:
        query = (
            f"SELECT {_DELIVERY.select('d')} FROM deliveries d WHERE tenant_id = ? ORDER BY id DESC LIMIT ?"
        )
        async with self._database.read() as tx:
            return [_DELIVERY.record(row) for row in await tx.fetch(query, tenant_id, limit)]

    async def waiting(self, tenant_id: str) -> int:
        query = "SELECT COUNT(*) FROM deliveries WHERE tenant_id = ? AND delivered_at IS NULL"
        async with self._database.read() as tx:
            return int((await tx.fetch(query, tenant_id))[0][0])


async def _positions(tx: Transaction, tenant_id: str) -> Positions:
    rows = await tx.fetch(
        f"SELECT {_POSITIONS.select('p')} FROM notice_positions p WHERE tenant_id = ?", tenant_id
    )
    return _POSITIONS.record(rows[0]) if rows else Positions()
