"""Removing what others took from deleted calls: clusters' names and centres, tag values, and errors that quote."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from itertools import product
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.sql.database import Transaction, fetch_value, to_json
from verdict.adapters.sql.retention.documents import edit_objects, stored_objects
from verdict.adapters.sql.traces.filters import Sql, condition, messages_with_words
from verdict.domain.clusters.fitting import UNNAMED, unused
from verdict.domain.jobs import ServiceState
from verdict.domain.scores.planning import RunStatus
from verdict.domain.traces import filters
from verdict.domain.traces.filters import TAG_PREFIX, Filter
from verdict.domain.traces.search import query_words
from verdict.domain.values import as_utc, to_micros

_DELETED = "(deleted)"
_DELETED_ERROR = "Some calls failed. The error was deleted, since it may have quoted a deleted call"
_RENAMED_TO = " → "
_NUMBER = re.compile(r" \(\d+\)$")
_MEMBERS = """
    FROM cluster_assignments a CROSS JOIN traces t
    WHERE a.tenant_id = ? AND a.version_id IN ? AND a.cluster_id = ?
    AND t.tenant_id = a.tenant_id AND t.id = a.trace_row
"""


class StaleCluster(Struct, frozen=True):
    """A cluster whose name or centre came from deleted calls.

    `name` is the one that the fit gave it, and `words` are those of its words that stored messages still have.
    """

    cluster_id: str
    name: str
    words: list[str]
    emptied: bool


async def stale_clusters(tx: Transaction, tenant_id: str, going: Filter | None = None) -> list[StaleCluster]:
    """The clusters whose name has a word that no stored message has.

    Given the traces that are `going`, it looks only at their clusters, and for the word among the members that stay.
    """
    versions = defaultdict(list)
    for cluster_id, version_id in await tx.fetch(
        "SELECT cluster_id, version_id FROM version_clusters WHERE tenant_id = ? AND centre IS NOT NULL",
        tenant_id,
    ):
        versions[cluster_id].append(version_id)
    names = await _fitted_names(tx, tenant_id) if versions else {}
    stale = []
    for cluster_id, version_ids in versions.items():
        key = tenant_id, version_ids, cluster_id
        among = Sql("EXISTS (SELECT 1 FROM messages m WHERE m.id = w.id AND m.tenant_id = ?)", (tenant_id,))
        emptied = False
        if going:
            chosen = condition(tx.dialect, tenant_id, going)
            members, params = f"SELECT t.question_id {_MEMBERS} AND ({chosen.text})", (*key, *chosen.params)
            if not await tx.fetch(f"{members} LIMIT 1", *params):
                continue
            emptied = not await tx.fetch(f"{members} IS NOT TRUE LIMIT 1", *params)
            among = Sql(f"w.id IN ({members} IS NOT TRUE)", params)
        words = [each for each in _NUMBER.sub("", names[cluster_id]).split() if each != UNNAMED]
        kept = [each for each in words if await _is_written(tx, tenant_id, each, among)]
        if kept != words or emptied:
            stale.append(StaleCluster(cluster_id, names[cluster_id], kept, emptied))
    return stale


async def clean_clusters(tx: Transaction, tenant_id: str, stale: Collection[StaleCluster]) -> None:
    """Renames stale clusters. An emptied one loses its centre, but stays in its versions for monitors' sake."""
    if not stale:
        return
    rows = await tx.fetch("SELECT display_name FROM cluster_identities WHERE tenant_id = ?", tenant_id)
    taken = {name for (name,) in rows}
    renamed = {}
    for each in stale:
        key = tenant_id, each.cluster_id
        name = renamed[each.name] = unused(" ".join(each.words) or UNNAMED, taken - {each.name})
        taken.add(name)
        own = "WHERE tenant_id = ? AND cluster_id = ?"
        rename = f"UPDATE cluster_identities SET display_name = ? {own} AND display_name = ?"
        await tx.execute(rename, name, *key, each.name)
        await tx.execute(
            f"UPDATE cluster_events SET detail = REPLACE(detail, ?, ?) {own}", each.name, name, *key
        )
        if each.emptied:
            await tx.execute(f"UPDATE version_clusters SET centre = NULL {own}", *key)
    await _replace_in_documents(tx, tenant_id, renamed, ("group_name", "name"))


async def own_tag_values(tx: Transaction, tenant_id: str, where: Filter) -> set[str]:
    """The tag values in what monitors have stored that only the traces of this filter have."""
    found, groupings, groups = set(), set(), set()
    async for each in stored_objects(tx, tenant_id):
        found.add((str(each.get("field")), each["value"] if isinstance(each.get("value"), str) else None))
        groupings.add(str(each.get("group_by")))
        groups.add(each.get("group_id"))
        if each.get("cause") and each.get("accepted"):
            found |= {(each["cause"]["field"], value) for value in each["accepted"]["earlier"] or ()}
    found |= set(product(groupings, groups))
    named = [(field, value) for field, value in found if field.startswith(TAG_PREFIX) and value]
    own = set()
    for field, value in named:
        tagged = filters.where(field, "=", value)
        going = await _count(tx, tenant_id, tagged & where)
        if going and going == await _count(tx, tenant_id, tagged):
            own.add(value)
    return own


async def forget_tag_values(tx: Transaction, tenant_id: str, values: Collection[str]) -> None:
    await _replace_in_documents(tx, tenant_id, dict.fromkeys(values, _DELETED), ("value", "group_id"))


async def forget_errors(tx: Transaction, tenant_id: str, before: datetime) -> None:
    """Removes providers' errors from the judge runs and the schedule's steps that ended before a time.

    Any of them may quote a call, and nothing says which.
    """
    await tx.execute(
        "UPDATE judge_runs SET reason = ? "
        "WHERE tenant_id = ? AND errors > 0 AND status <> ? AND updated_at < ? AND reason <> ?",
        *(_DELETED_ERROR, tenant_id, RunStatus.BUDGET_REACHED.value, to_micros(before), _DELETED_ERROR),
    )
    for (document,) in await tx.fetch("SELECT state FROM service_states WHERE tenant_id = ?", tenant_id):
        state = msgspec.json.decode(document, type=ServiceState)
        cleaned = {
            name: replace(step, summary=_DELETED_ERROR)
            for name, step in state.steps.items()
            if (step.counts.get("errors") or (name, step.status) == ("probes", "failed"))
            and step.finished_at
            and step.finished_at < as_utc(before)
        }
        if cleaned:
            # The schedule has a lock of its own, so one that was just changed is left alone.
            await tx.execute(
                "UPDATE service_states SET state = ? WHERE tenant_id = ? AND state = ?",
                *(to_json(replace(state, steps=state.steps | cleaned)), tenant_id, document),
            )


async def _fitted_names(tx: Transaction, tenant_id: str) -> dict[str, str]:
    """The name that the fit gave each cluster. A renamed cluster's is in the record of its first renaming."""
    rows = await tx.fetch(
        "SELECT cluster_id, display_name FROM cluster_identities WHERE tenant_id = ?", tenant_id
    )
    renamings = await tx.fetch(
        "SELECT cluster_id, detail FROM cluster_events WHERE tenant_id = ? AND action = 'rename' ORDER BY id DESC",
        tenant_id,
    )
    return {row[0]: row[1].partition(_RENAMED_TO)[0] for row in (*rows, *renamings)}


async def _is_written(tx: Transaction, tenant_id: str, word: str, among: Sql) -> bool:
    if not query_words(word):
        return False
    found = messages_with_words(tx.dialect, tenant_id, word)
    select = f"SELECT 1 FROM ({found.text}) w WHERE {among.text} LIMIT 1"
    return bool(await tx.fetch(select, *found.params, *among.params))


async def _count(tx: Transaction, tenant_id: str, where: Filter) -> int:
    matching = condition(tx.dialect, tenant_id, where)
    return int(
        await fetch_value(tx, f"SELECT COUNT(*) FROM traces t WHERE {matching.text}", *matching.params)
    )


async def _replace_in_documents(
    tx: Transaction, tenant_id: str, new: Mapping[str, str], keys: tuple[str, ...]
) -> None:
    """Replaces names under these keys of stored results, and in the sentences written from them."""
    if not (olds := sorted(filter(None, new), key=len, reverse=True)):
        return
    mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, olds))})(?!\w)")

    def in_sentence(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(in_sentence, value))
        return mention.sub(lambda found: new[found[0]], value) if isinstance(value, str) else value

    def edit(fields: dict[str, Any]) -> dict[str, Any]:
        for key in fields.keys() & {"summary", "text", "reason", "warnings", "movement", "earlier"}:
            fields[key] = in_sentence(fields[key])
        if "field" in fields or "group_id" in fields:
            fields |= {
                key: new[old] for key in keys if isinstance(old := fields.get(key), str) and old in new
            }
        return fields

    await edit_objects(tx, tenant_id, edit)
