"""Deleting the copies of calls that datasets and replays keep. The caller holds the tenant's write lock."""

import json

from verdict.adapters.sql.database import Transaction, fetch_column, to_json
from verdict.adapters.sql.replays import remove_replays
from verdict.adapters.sql.traces.filters import Sql
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.retention import Deleted, names_in
from verdict.domain.traces.search import holds


async def erase(tx: Transaction, tenant_id: str, keys: list[tuple[str, int]]) -> Deleted:
    """A dataset or replay that is left empty goes too, since its filter may name the person."""
    await tx.execute_many(
        "DELETE FROM kept_calls WHERE tenant_id = ? AND set_id = ? AND position = ?",
        [(tenant_id, *key) for key in keys],
    )
    sets = list({set_id for set_id, _ in keys})
    left = "SELECT DISTINCT set_id FROM kept_calls WHERE tenant_id = ? AND set_id IN ?"
    emptied = list(set(sets).difference(await fetch_column(tx, left, tenant_id, sets)))
    await tx.execute("DELETE FROM datasets WHERE tenant_id = ? AND dataset_id IN ?", tenant_id, emptied)
    await remove_replays(tx, tenant_id, emptied)
    for replay_id, document in await tx.fetch(
        "SELECT replay_id, replay FROM replays WHERE tenant_id = ? AND replay_id IN ?", tenant_id, sets
    ):
        # These may quote a provider's or a scorer's error, and that may quote the call.
        replay = json.loads(document)
        replay["warnings"] = [each.partition(" The last: ")[0] for each in replay["warnings"]]
        if replay["status"] == "failed":
            replay |= dict.fromkeys(("reason", "summary"), "It failed. The cause was deleted with its calls.")
        update = "UPDATE replays SET replay = ? WHERE tenant_id = ? AND replay_id = ?"
        await tx.execute(update, to_json(replay), tenant_id, replay_id)
    return Deleted(kept_calls=len(keys))


async def forget_filters(tx: Transaction, tenant_id: str, where: Filter) -> None:
    """Datasets and replays say which filter chose their calls, and that may name whoever is erased."""
    names = names_in(where)
    for table, column, key in ("datasets", "dataset", "name"), ("replays", "replay", "replay_id"):
        own = f"SELECT {key}, {column} FROM {table} WHERE tenant_id = ?"
        for own_key, document in await tx.fetch(own, tenant_id):
            fields = json.loads(document)
            if any(holds(f"{fields['source']} {fields.get('where') or ''}", name) for name in names):
                fields["source"] = "a filter that was deleted"
                fields.pop("where", None)
                await tx.execute(
                    f"UPDATE {table} SET {column} = ? WHERE tenant_id = ? AND {key} = ?",
                    *(to_json(fields), tenant_id, own_key),
                )


def expired_replays(tenant_id: str, cutoff: int) -> Sql:
    """A probe removes its own old runs, and must keep its baseline."""
    return Sql(
        "SELECT replay_id FROM replays WHERE tenant_id = ? AND probe = '' AND started_at < ?",
        (tenant_id, cutoff),
    )
