"""A tenant's schedule, and how its steps last went."""

from collections.abc import Callable

import msgspec

from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import to_json, upsert_sql
from verdict.domain.service.schedule import ServiceState

_UPSERT = upsert_sql("service_states", ("tenant_id", "state"), key=("tenant_id",))


class SqlServiceStates:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def state(self, tenant_id: str) -> ServiceState:
        async with self._database.read() as tx:
            return await _state(tx, tenant_id)

    async def change(self, tenant_id: str, changed: Callable[[ServiceState], ServiceState]) -> ServiceState:
        async with self._database.write(tenant_id, "service") as tx:
            old = await _state(tx, tenant_id)
            await tx.execute(_UPSERT, tenant_id, to_json(changed(old)))
        return old


async def _state(tx: Transaction, tenant_id: str) -> ServiceState:
    rows = await tx.fetch("SELECT state FROM service_states WHERE tenant_id = ?", tenant_id)
    return msgspec.json.decode(rows[0][0], type=ServiceState) if rows else ServiceState()
