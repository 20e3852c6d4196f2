"""Keys, sign-ins and the audit log in SQL."""

from datetime import datetime

from verdict.adapters.sql.database import Row, RowCodec, SqlRepository, Transaction, insert_sql, upsert_sql
from verdict.domain.access import SIGN_IN_LIFETIME, AuditEvent, Key
from verdict.domain.values import to_micros

_KEYS = RowCodec(Key, without=("tenant_id",))
_EVENTS = RowCodec(AuditEvent)
_KEY_COLUMNS = f"{_KEYS.select('k')}, k.tenant"
_LOCK = "access"
# For each key, and for the login. The oldest ends when another begins.
_MAX_SIGN_INS = 1_000


class SqlAccessRepository(SqlRepository):
    """Implements `AccessRepository`."""

    async def add_key(self, key: Key, key_hash: str, event: AuditEvent) -> None:
        insert = insert_sql("api_keys", ("tenant", "key_hash", *_KEYS.columns))
        async with self._database.write(key.tenant_id, _LOCK) as tx:
            await tx.execute(insert, key.tenant_id, key_hash, *_KEYS.row(key))
            await save_event(tx, key.tenant_id, event)

    async def revoke_key(self, key: Key, event: AuditEvent) -> None:
        async with self._database.write(key.tenant_id, _LOCK) as tx:
            if await tx.fetch(
                "UPDATE api_keys SET revoked_at = ? WHERE key_id = ? AND revoked_at IS NULL RETURNING key_id",
                *(to_micros(event.at), key.key_id),
            ):
                await tx.execute("DELETE FROM sign_ins WHERE key_id = ?", key.key_id)
                await save_event(tx, key.tenant_id, event)

    async def keys(self, tenant_id: str) -> list[Key]:
        return await self._keys("tenant = ? ORDER BY revoked_at IS NOT NULL, created_at DESC", tenant_id)

    async def has_keys(self) -> bool:
        return bool(await self._fetch("SELECT 1 FROM api_keys LIMIT 1"))

    async def find_key(self, key_hash: str) -> Key | None:
        return next(iter(await self._keys("key_hash = ?", key_hash)), None)

    async def mark_used(self, key: Key, now: datetime) -> None:
        async with self._database.write(key.tenant_id, _LOCK) as tx:
            await tx.execute(
                "UPDATE api_keys SET last_used_at = ? WHERE key_id = ?", to_micros(now), key.key_id
            )

    async def add_sign_in(self, token_hash: str, key_id: str | None, now: datetime) -> None:
        same = "COALESCE(key_id, '') = ?"
        async with self._database.write("", _LOCK) as tx:
            await tx.execute(
                f"DELETE FROM sign_ins WHERE created_at <= ? OR ({same} AND token_hash NOT IN "
                f"(SELECT token_hash FROM sign_ins WHERE {same} ORDER BY created_at DESC LIMIT ?))",
                *(to_micros(now - SIGN_IN_LIFETIME), key_id or "", key_id or "", _MAX_SIGN_INS - 1),
            )
            await tx.execute("INSERT INTO sign_ins VALUES (?, ?, ?)", token_hash, key_id, to_micros(now))

    async def find_sign_in(self, token_hash: str, now: datetime) -> tuple[bool, Key | None]:
        rows = await self._fetch(
            f"SELECT {_KEY_COLUMNS} FROM sign_ins s LEFT JOIN api_keys k ON k.key_id = s.key_id "
            "WHERE s.token_hash = ? AND s.created_at > ? AND k.revoked_at IS NULL",
            *(token_hash, to_micros(now - SIGN_IN_LIFETIME)),
        )
        return bool(rows), _key(rows[0]) if rows and rows[0][0] else None

    async def end_sign_in(self, token_hash: str) -> None:
        async with self._database.write("", _LOCK) as tx:
            await tx.execute("DELETE FROM sign_ins WHERE token_hash = ?", token_hash)

    async def events(self, tenant_id: str, limit: int, offset: int) -> list[AuditEvent]:
        rows = await self._fetch(
            f"SELECT {_EVENTS.select('e')} FROM audit_events e WHERE tenant_id = ? "
            "ORDER BY at DESC, event_id LIMIT ? OFFSET ?",
            *(tenant_id, limit, offset),
        )
        return list(map(_EVENTS.record, rows))

    async def _keys(self, where: str, value: str) -> list[Key]:
        rows = await self._fetch(f"SELECT {_KEY_COLUMNS} FROM api_keys k WHERE {where}", value)
        return list(map(_key, rows))


def _key(row: Row) -> Key:
    return _KEYS.record(row, tenant_id=row[-1])


async def save_event(tx: Transaction, tenant_id: str, event: AuditEvent) -> None:
    """Replaces the event with the same ID. In the transaction of its change, no crash can part the two."""
    upsert = upsert_sql("audit_events", ("tenant_id", *_EVENTS.columns), key=("tenant_id", "event_id"))
    await tx.execute(upsert, tenant_id, *_EVENTS.row(event))
