"""The traces and messages that a version is fitted to."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from verdict.adapters.sql.conditions import Sql, condition, field_sql
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.messages import load_messages
from verdict.domain.filters import TAG_PREFIX, Filter
from verdict.domain.registry.eligibility import Candidate, window
from verdict.domain.registry.version import Selector
from verdict.domain.trace import INTENT_TAG

# Multiplying by the golden section of a prime scatters consecutive rows evenly, within 64 bits.
_SHUFFLED = "(t.id % 2147483647) * 1327217885 % 2147483647"


async def select_candidates(tx: Transaction, condition: str, *params: Any) -> list[Candidate]:
    """`condition` follows WHERE, and may go on to order and limit."""
    key = field_sql(tx.dialect, TAG_PREFIX + INTENT_TAG)
    rows = await tx.fetch(
        f"SELECT t.id, t.workload, {key.text}, t.question_id FROM traces t WHERE {condition}",
        *(*key.params, *params),
    )
    return [Candidate(*row) for row in rows]


class SqlClusterInputs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def window_count(self, tenant_id: str, selector: Selector, cutoff: datetime) -> int:
        within = self._within(tenant_id, selector, cutoff)
        async with self._database.read() as tx:
            ((count,),) = await tx.fetch(f"SELECT COUNT(*) FROM traces t WHERE {within.text}", *within.params)
        return int(count)

    async def sample(
        self, tenant_id: str, selector: Selector, cutoff: datetime, limit: int
    ) -> list[Candidate]:
        within = self._within(tenant_id, selector, cutoff)
        async with self._database.read() as tx:
            return await select_candidates(
                tx, f"{within.text} ORDER BY {_SHUFFLED} LIMIT ?", *within.params, limit
            )

    async def one_of_each_key(
        self, tenant_id: str, selector: Selector, cutoff: datetime, limit: int
    ) -> list[Candidate]:
        within = self._within(tenant_id, selector, cutoff)
        key = field_sql(self._database.dialect, TAG_PREFIX + INTENT_TAG)
        latest = f"SELECT MAX(t.id) FROM traces t WHERE {within.text} GROUP BY {key.text} LIMIT ?"
        async with self._database.read() as tx:
            return await select_candidates(
                tx, f"t.tenant_id = ? AND t.id IN ({latest})", tenant_id, *within.params, *key.params, limit
            )

    async def latest(self, tenant_id: str, limit: int) -> list[Candidate]:
        own = condition(self._database.dialect, tenant_id, Filter().for_application())
        async with self._database.read() as tx:
            return await select_candidates(tx, f"{own.text} ORDER BY t.id DESC LIMIT ?", *own.params, limit)

    async def messages(self, tenant_id: str, message_ids: Sequence[int]) -> dict[int, Any]:
        async with self._database.read() as tx:
            return await load_messages(tx, tenant_id, message_ids)

    def _within(self, tenant_id: str, selector: Selector, cutoff: datetime) -> Sql:
        return condition(self._database.dialect, tenant_id, window(selector, cutoff))
