"""The JSON that monitors and the service keep, which repeats filters, names and tag values."""

import json
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from verdict.adapters.sql.database import Transaction, fetch_column, to_json

Edit = Callable[[dict[str, Any]], dict[str, Any]]

# Each table's JSON columns, and its key within a tenant.
_DOCUMENTS = (
    ("monitor_policies", "policy", "policy_id"),
    ("monitor_policies", "comparison", "policy_id"),
    ("monitors", "monitor", "name"),
    ("monitor_incidents", "incident", "incident_id"),
    ("monitor_events", "event", "id"),
    ("deliveries", "notice", "id"),
    ("service_states", "state", "tenant_id"),
)


async def tenants_with_documents(tx: Transaction) -> list[str]:
    return await fetch_column(
        tx, " UNION ".join(f"SELECT tenant_id FROM {table}" for table, _, _ in _DOCUMENTS)
    )


async def stored_objects(tx: Transaction, tenant_id: str) -> AsyncIterator[dict[str, Any]]:
    """Every JSON object in the tenant's documents, however deep."""
    for table, column, _ in _DOCUMENTS:
        async for rows in tx.stream(f"SELECT {column} FROM {table} WHERE tenant_id = ?", tenant_id):
            for (document,) in rows:
                found: list[dict[str, Any]] = []
                json.loads(document, object_hook=partial(_noted, found))
                for each in found:
                    yield each


def _noted(found: list[dict[str, Any]], fields: dict[str, Any]) -> dict[str, Any]:
    found.append(fields)
    return fields


async def outdate_monitor_runs(tx: Transaction, tenant_id: str) -> None:
    """Makes any run that is under way start again, so that it cannot save what it read before a deletion."""
    stored = "SELECT name, revision + 1, monitor FROM monitors WHERE tenant_id = ?"
    for name, revision, document in await tx.fetch(stored, tenant_id):
        await tx.execute(
            "UPDATE monitors SET revision = ?, monitor = ? WHERE tenant_id = ? AND name = ?",
            *(revision, to_json(json.loads(document) | {"revision": revision}), tenant_id, name),
        )


async def edit_objects(tx: Transaction, tenant_id: str, edit: Edit) -> None:
    """Passes each object through `edit`, innermost first. A document that was just replaced is left alone."""
    for table, column, key in _DOCUMENTS:
        changes = []
        async for rows in tx.stream(f"SELECT {key}, {column} FROM {table} WHERE tenant_id = ?", tenant_id):
            for own_key, document in rows:
                if (edited := json.loads(document, object_hook=edit)) != json.loads(document):
                    changes.append((to_json(edited), tenant_id, own_key, document))
        await tx.execute_many(
            f"UPDATE {table} SET {column} = ? WHERE tenant_id = ? AND {key} = ? AND {column} = ?", changes
        )
