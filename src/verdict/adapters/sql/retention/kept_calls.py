"""Deleting the copies of calls that datasets and replays keep. The caller holds the tenant's write lock."""

import json

from verdict.adapters.sql.database import Dialect, Row, Transaction, to_json
from verdict.adapters.sql.replays import KEPT_FIELDS, remove_replays
from verdict.adapters.sql.retention.erasure import Search
from verdict.adapters.sql.traces.filters import Sql, condition
from verdict.adapters.sql.traces.messages import written_text
from verdict.adapters.sql.traces.rows import TEXT_FIELDS
from verdict.domain.traces.filters import TAG_PREFIX, Filter
from verdict.domain.traces.retention import Deleted, Direct, names_in
from verdict.domain.traces.search import holds

_KEYS = "SELECT t.set_id, t.position"


def searches(dialect: Dialect, tenant_id: str, where: Filter) -> list[Search]:
    """The copies of the traces that match, and the copies that match by themselves, whose traces may be pruned."""
    found = [copies_of(tenant_id, condition(dialect, tenant_id, where))]
    fields = {*KEPT_FIELDS, *(term.field for term in where.terms if term.field.startswith(TAG_PREFIX))}
    direct = Direct.of(where, fields)
    if direct and direct.words:
        own = condition(dialect, tenant_id, direct.fields)

        def keeps(row: Row) -> bool:
            call, answers = map(json.loads, row)
            said = [[each.get(name) for name in ("text", "tool_calls", "error")] for each in answers if each]
            return direct.found_in(written_text([list(map(call.get, TEXT_FIELDS)), call["tags"], said]))

        select = f"{_KEYS}, t.recorded, t.answers FROM kept_calls t WHERE {own.text}"
        found.append(Search(Sql(select, own.params), keeps, 2))
    elif not where.searches and all(term.field in fields for term in where.terms):
        own = condition(dialect, tenant_id, where)
        found.append(Search(Sql(f"{_KEYS} FROM kept_calls t WHERE {own.text}", own.params)))
    return found


def copies_of(tenant_id: str, traces: Sql) -> Search:
    """The copies of the traces `t` that meet a condition."""
    return Search(
        Sql(
            "SELECT c.set_id, c.position FROM kept_calls c WHERE c.tenant_id = ? AND EXISTS (SELECT 1 FROM traces t "
            f"WHERE t.tenant_id = c.tenant_id AND t.trace_id = c.trace_id AND {traces.text})",
            (tenant_id, *traces.params),
        )
    )


async def erase(tx: Transaction, tenant_id: str, keys: list[tuple[str, int]]) -> Deleted:
    """A dataset or replay that is left empty goes too, since its filter may name the person."""
    if not keys:
        return Deleted()
    await tx.execute_many(
        "DELETE FROM kept_calls WHERE tenant_id = ? AND set_id = ? AND position = ?",
        [(tenant_id, *key) for key in keys],
    )
    sets = list({set_id for set_id, _ in keys})
    left = await tx.fetch(
        "SELECT DISTINCT set_id FROM kept_calls WHERE tenant_id = ? AND set_id IN ?", tenant_id, sets
    )
    emptied = list(set(sets) - {set_id for (set_id,) in left})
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
        await tx.execute(
            "UPDATE replays SET replay = ? WHERE tenant_id = ? AND replay_id = ?",
            to_json(replay),
            tenant_id,
            replay_id,
        )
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


async def prune_replays(tx: Transaction, tenant_id: str, replay_ids: list[str]) -> Deleted:
    return Deleted(kept_calls=await remove_replays(tx, tenant_id, replay_ids))
