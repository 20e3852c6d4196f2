"""The parts of migrations that SQL cannot express. Each runs straight after its migration's script."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from verdict.adapters.sql.database import Row, Transaction
from verdict.adapters.sql.documents import edit_objects, tenants_with_documents
from verdict.adapters.sql.messages import index_escaped_words
from verdict.domain.filters import with_operators_quoted


async def _keep_meaning_of_filters(tx: Transaction) -> None:
    """A monitor's baseline was chosen by what its filter meant then."""

    def quoted(fields: dict[str, Any]) -> dict[str, Any]:
        where = fields.get("where")
        return {**fields, "where": with_operators_quoted(where)} if isinstance(where, str) else fields

    for tenant_id in await tenants_with_documents(tx):
        await edit_objects(tx, tenant_id, quoted)


async def _find_requests_of_spans(tx: Transaction) -> None:
    """A span knew only its parent's name. It joins a request if just one span of that name was open around it."""
    around: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    found: list[Row] = []
    async for rows in tx.stream(
        "SELECT tenant_id, span_id, name, parent_name, started_at, ended_at FROM spans "
        "WHERE ended_at IS NOT NULL ORDER BY tenant_id, started_at, ended_at DESC"
    ):
        for tenant_id, span_id, name, parent_name, started_at, ended_at in rows:
            requests = {each for end, each in around.get((tenant_id, parent_name), ()) if end >= ended_at}
            request_id = requests.pop() if len(requests) == 1 else span_id
            still_open = [each for each in around[tenant_id, name] if each[0] >= started_at]
            around[tenant_id, name] = [*still_open, (ended_at, request_id)]
            found.append((request_id, tenant_id, span_id))
    await tx.execute_many("UPDATE spans SET request_id = ? WHERE tenant_id = ? AND span_id = ?", found)


UPGRADES: dict[int, tuple[Callable[[Transaction], Awaitable[None]], ...]] = {
    16: (index_escaped_words, _keep_meaning_of_filters, _find_requests_of_spans),
}
