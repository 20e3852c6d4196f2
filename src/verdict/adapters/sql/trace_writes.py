"""Adding, updating and removing traces, together with their messages and rollups.

The caller holds the tenant's write lock.
"""

from collections.abc import Sequence

from verdict.adapters.sql.clusters.labels import forget_assignments
from verdict.adapters.sql.content import Content, content_of
from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.messages import StoredList, release_lists, save_lists
from verdict.adapters.sql.rollups import update_rollups
from verdict.adapters.sql.trace_rows import UPSERT, Pointers, StoredTrace, select_traces
from verdict.domain.records import CheckedTrace, Outcome


async def save_traces(tx: Transaction, tenant_id: str, traces: Sequence[CheckedTrace]) -> list[Outcome]:
    """An updated trace keeps its row number, and so its place in the order of arrival."""
    trace_ids = list(dict.fromkeys(each.trace.trace_id for each in traces))
    known = await select_traces(tx, "t.trace_id IN ? AND t.tenant_id = ?", trace_ids, tenant_id)
    latest = {each.facts.trace.trace_id: each for each in known}
    contents = [content_of(each.trace) for each in traces]
    lists = await save_lists(tx, tenant_id, [content.messages for content in contents])
    fresh_ids = iter(await tx.next_ids(len(trace_ids) - len(known)))

    written: list[StoredTrace] = []
    replaced: list[StoredTrace] = []
    outcomes = []
    for checked, content, stored_list in zip(traces, contents, lists, strict=True):
        old = latest.get(checked.trace.trace_id)
        new = StoredTrace.of(old.id if old else next(fresh_ids), checked, _pointers(content, stored_list))
        outcomes.append(Outcome.ALREADY_STORED if new == old else Outcome.STORED)
        if new != old:
            latest[checked.trace.trace_id] = new
            written.append(new)
            replaced += [old] if old else []

    await tx.execute_many(UPSERT, [each.row() for each in written])
    await _account_for(tx, tenant_id, written, replaced)
    moved = [old.id for old in known if old.clustered_by != latest[old.facts.trace.trace_id].clustered_by]
    await forget_assignments(tx, tenant_id, moved)
    return outcomes


async def remove_traces(tx: Transaction, tenant_id: str, traces: Sequence[StoredTrace]) -> None:
    """Rows that refer to a trace, such as its judgments, go with it by their foreign keys."""
    await tx.execute(
        "DELETE FROM traces WHERE tenant_id = ? AND id IN ?", tenant_id, [each.id for each in traces]
    )
    await _account_for(tx, tenant_id, (), traces)


async def _account_for(
    tx: Transaction, tenant_id: str, added: Sequence[StoredTrace], removed: Sequence[StoredTrace]
) -> None:
    await update_rollups(tx, tenant_id, (each.facts for each in added), (each.facts for each in removed))
    await release_lists(tx, tenant_id, (each.pointers.content_id for each in removed))


def _pointers(content: Content, stored: StoredList) -> Pointers:
    question, answer = (
        None if at is None else stored.message_ids[at] for at in (content.question, content.answer)
    )
    return Pointers(stored.link_id, content.parts, question, answer)
