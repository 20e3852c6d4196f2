"""Adding, updating and removing traces, together with their messages and rollups.

The caller holds the tenant's write lock.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from verdict.adapters.sql.aggregates.writes import mark_stale, update_rollups
from verdict.adapters.sql.clusters.labels import forget_assignments
from verdict.adapters.sql.database import Transaction, upsert_sql
from verdict.adapters.sql.prompts.writes import forget_unused, note_changes
from verdict.adapters.sql.scores.deletions import forget_calls, forget_units
from verdict.adapters.sql.scores.table import follow_spans, follow_targets
from verdict.adapters.sql.traces.messages import StoredList, release_lists
from verdict.adapters.sql.traces.rows import (
    SELECT_SPANS,
    SPAN,
    UPSERT,
    Content,
    Pointers,
    StoredTrace,
    Texts,
    rows_by_trace_id,
    select_traces,
    with_text,
)
from verdict.domain.ingest.records import CheckedTrace, Outcome, RowIdentity
from verdict.domain.ingest.updates import updated_span, updated_trace
from verdict.domain.ports.prices import Prices
from verdict.domain.scores.score import targets_of
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.model import SpanRecord, Trace, is_found_version, unlabelled, unlinked
from verdict.domain.values import from_micros, to_micros

# The row key of a call that version 0.1.0 read from a table.
_UNKEYED = 0
_ZONE_OFFSETS = [minutes * 60_000_000 for minutes in range(-12 * 60, 14 * 60 + 1, 15)]

_UPSERT_SPAN = upsert_sql(
    "spans", (*SPAN.columns, "import_id"), key=("tenant_id", "span_id"), keep=("import_id",)
)


async def save_traces(
    tx: Transaction,
    tenant_id: str,
    traces: Sequence[CheckedTrace],
    prices: Prices,
    texts: Texts,
    import_id: str | None,
) -> list[Outcome]:
    """Adds or updates traces. An updated trace keeps its row number, and so its place in the order of arrival."""
    trace_ids = list(dict.fromkeys(each.trace.trace_id for each in traces))
    # Most are new, and even an empty result costs something for each of its columns.
    rows = list((await rows_by_trace_id(tx, tenant_id, trace_ids)).values())
    known = await select_traces(tx, "t.tenant_id = ? AND t.id IN ?", tenant_id, rows) if rows else []
    latest = {each.facts.trace.trace_id: each for each in known}
    if known or len(trace_ids) < len(traces):
        traces = await _merged(tx, tenant_id, traces, latest, prices)
    contents, chains = zip(*(texts.of(each.trace) for each in traces), strict=True)
    lists = await texts.lists.save(tx, chains)
    fresh_ids = iter(await tx.next_ids(len(trace_ids) - len(known)))

    written: list[StoredTrace] = []
    replaced: list[StoredTrace] = []
    outcomes = []
    for checked, content, stored_list in zip(traces, contents, lists, strict=True):
        old = latest.get(checked.trace.trace_id)
        checked = _with_found_version(checked, old) if old else checked
        row_key = checked.row.key if checked.row else old.row_key if old else None
        new = StoredTrace.of(
            old.id if old else next(fresh_ids), checked, _pointers(content, stored_list), row_key
        )
        is_same = old is not None and (new.facts, new.pointers) == (old.facts, old.pointers)
        outcomes.append(Outcome.ALREADY_STORED if is_same else Outcome.STORED)
        if new != old:
            latest[checked.trace.trace_id] = new
            written.append(new)
            replaced += [old] if old else []

    await tx.execute_many(UPSERT, [each.row(import_id) for each in written])
    await _account_for(tx, tenant_id, written, replaced)
    moved = [old.id for old in known if old.clustered_by != latest[old.facts.trace.trace_id].clustered_by]
    await forget_assignments(tx, tenant_id, moved)
    same = {old.id for old in known if old.versioned_by == latest[old.facts.trace.trace_id].versioned_by}
    await note_changes(
        tx, tenant_id, (each.facts.trace for each in (*written, *replaced) if each.id not in same)
    )
    return outcomes


async def stored_ids_of_rows(tx: Transaction, tenant_id: str, traces: Sequence[CheckedTrace]) -> list[str]:
    """The ID to store each trace under. A table row that was imported before, with other options, keeps its ID."""
    rows = [each.row for each in traces if each.row]
    if not rows:
        return [each.trace.trace_id for each in traces]
    select = "SELECT trace_id, row_key, started_at FROM traces WHERE {} IN ? AND tenant_id = ?"
    found = await tx.fetch(select.format("row_key"), [row.key for row in rows if row.is_dated], tenant_id)
    by_key = {key: trace_id for trace_id, key, _ in found}
    by_id = {}
    if wanted := [
        trace_id
        for each in traces
        if (row := each.row) and (row.former_ids or (row.has_own_id and row.key in by_key))
        for trace_id in (each.trace.trace_id, *row.former_ids)
    ]:
        found = await tx.fetch(select.format("trace_id"), wanted, tenant_id)
        by_id = {trace_id: (key, started_at) for trace_id, key, started_at in found}

    def stored_id(trace: Trace, row: RowIdentity) -> str:
        if row.has_own_id and trace.trace_id in by_id:
            return trace.trace_id
        if row.is_dated and row.key in by_key:
            return str(by_key[row.key])
        for trace_id in (trace.trace_id, *row.former_ids):
            # A call at another time that has a row already is a lookalike, a time zone's offset away.
            if (stored := by_id.get(trace_id)) and (
                not stored[0] or stored[1] == to_micros(trace.started_at)
            ):
                by_id[trace_id] = row.key, to_micros(trace.started_at)
                return trace_id
        return trace.trace_id

    in_other_zone = await _ids_in_unknown_zone(tx, tenant_id, [row for row in rows if row.key not in by_key])
    return [
        in_other_zone.get(each.row.key) or stored_id(each.trace, each.row)
        if each.row
        else each.trace.trace_id
        for each in traces
    ]


async def rederived(
    tx: Transaction, tenant_id: str, traces: list[StoredTrace], derive: Callable[[Trace], CheckedTrace]
) -> list[tuple[StoredTrace, StoredTrace]]:
    """Each trace beside what `derive` makes of it. Nothing is written."""
    return [
        (old, StoredTrace.of(old.id, derive(unlabelled(trace)), old.pointers, old.row_key))
        for old, trace in zip(traces, await with_text(tx, tenant_id, traces), strict=True)
    ]


async def replace_facts(
    tx: Transaction, tenant_id: str, pairs: Sequence[tuple[StoredTrace, StoredTrace]]
) -> None:
    await tx.execute_many(UPSERT, [new.row() for _, new in pairs])
    await _account_for(tx, tenant_id, [new for _, new in pairs], [old for old, _ in pairs])


async def remove_traces(tx: Transaction, tenant_id: str, traces: Sequence[StoredTrace]) -> int:
    """Counts the scores that go too. Other rows that refer to a trace go by their foreign keys."""
    scores = await forget_units(tx, tenant_id, targets_of(each.facts.trace for each in traces))
    scores += await forget_calls(tx, tenant_id, [each.id for each in traces])
    await tx.execute(
        "DELETE FROM traces WHERE tenant_id = ? AND id IN ?", tenant_id, [each.id for each in traces]
    )
    prompted = (each.facts.trace for each in traces if each.facts.trace.system_prompt_fingerprint)
    await forget_unused(tx, tenant_id, {(each.service_name or "", each.step or "") for each in prompted})
    return scores + await _account_for(tx, tenant_id, (), traces)


async def save_spans(
    tx: Transaction,
    tenant_id: str,
    spans: Sequence[SpanRecord],
    import_id: str | None = None,
    texts: Texts | None = None,
) -> list[Outcome]:
    stored_text = texts.lists.stored_text if texts else tx.dialect.stored_body
    rows = await tx.fetch(f"{SELECT_SPANS} AND span_id IN ?", tenant_id, [span.span_id for span in spans])
    known = {span.span_id: span for span in map(SPAN.record, rows)}
    latest = dict(known)
    for span in spans:
        latest[span.span_id] = updated_span(latest.get(span.span_id), span)
    traces = await rows_by_trace_id(
        tx, tenant_id, [span.trace_id for span in latest.values() if span.trace_id]
    )
    latest = {
        span_id: unlinked(span, "trace_not_found") if span.trace_id and span.trace_id not in traces else span
        for span_id, span in latest.items()
    }
    await tx.execute_many(
        _UPSERT_SPAN, [(*SPAN.stored_row(span, stored_text), import_id) for span in latest.values()]
    )
    await follow_spans(tx, tenant_id, [(span.request_id, span.session_id) for span in latest.values()])
    return [
        Outcome.ALREADY_STORED if known.get(span.span_id) == latest[span.span_id] else Outcome.STORED
        for span in spans
    ]


async def _merged(
    tx: Transaction,
    tenant_id: str,
    traces: Sequence[CheckedTrace],
    known: dict[str, StoredTrace],
    prices: Prices,
) -> list[CheckedTrace]:
    """Each trace together with what is stored under its ID, or came earlier in the batch."""
    partial = {each.trace.trace_id for each in traces if not each.replaces} & known.keys()
    whole = await with_text(tx, tenant_id, [known[trace_id] for trace_id in partial]) if partial else []
    latest = {trace.trace_id: unlabelled(trace) for trace in whole}
    merged = []
    for checked in traces:
        if (old := latest.get(checked.trace.trace_id)) and not checked.replaces:
            trace = updated_trace(old, checked.trace, checked.row.mapped if checked.row else (), prices)
            if trace != checked.trace:
                checked = replace(checked, trace=trace, checks=check_trace(trace))
        latest[checked.trace.trace_id] = checked.trace
        merged.append(checked)
    return merged


async def _ids_in_unknown_zone(tx: Transaction, tenant_id: str, rows: list[RowIdentity]) -> dict[int, str]:
    """By row key, the calls that version 0.1.0 made of these rows in whichever time zone.

    A job that repeats hourly writes lookalikes, so a row must fit one call only, and most of the rows must.
    """
    unkeyed = "FROM traces WHERE tenant_id = ? AND {}row_key = ?"
    if not await tx.fetch(f"SELECT 1 {unkeyed.format('')} LIMIT 1", tenant_id, _UNKEYED):
        return {}
    times = {
        row.key: [to_micros(row.clock_time) - offset for offset in _ZONE_OFFSETS]
        for row in rows
        if row.clock_time and row.is_dated
    }
    # The plus makes the planner go by the times.
    found = await tx.fetch(
        f"SELECT trace_id, started_at {unkeyed.format('+')} AND started_at IN ?",
        *(tenant_id, _UNKEYED, list({time for each in times.values() for time in each})),
    )
    stored_ids, stored_times = {each for each, _ in found}, {time for _, time in found}
    fitting = {
        row.key: stored_ids.intersection(
            row.id_at(from_micros(time)) for time in stored_times.intersection(times.get(row.key, ()))
        )
        for row in rows
        if row.id_at
    }
    keys = {each.pop(): key for key, each in fitting.items() if len(each) == 1}
    return {key: trace_id for trace_id, key in keys.items()} if 2 * len(keys) > len(rows) else {}


async def _account_for(
    tx: Transaction, tenant_id: str, added: Sequence[StoredTrace], removed: Sequence[StoredTrace]
) -> int:
    await update_rollups(tx, tenant_id, (each.facts for each in added), (each.facts for each in removed))
    times = (to_micros(each.facts.trace.started_at) for each in (*added, *removed))
    await mark_stale(tx, tenant_id, times)
    await release_lists(tx, tenant_id, (each.pointers.content_id for each in removed))
    return await follow_targets(tx, tenant_id, targets_of(each.facts.trace for each in (*added, *removed)))


def _with_found_version(checked: CheckedTrace, old: StoredTrace) -> CheckedTrace:
    """A call that is written again keeps its version, so that writing it unchanged changes nothing."""
    trace, found = checked.trace, old.facts.trace.prompt_version
    if trace.prompt_version or not (trace.system_prompt_fingerprint and is_found_version(found)):
        return checked
    return replace(checked, trace=replace(trace, prompt_version=found))


def _pointers(content: Content, stored: StoredList) -> Pointers:
    question, answer = (
        None if at is None else stored.message_ids[at] for at in (content.question, content.answer)
    )
    return Pointers(stored.link_id, content.parts, question, answer)
