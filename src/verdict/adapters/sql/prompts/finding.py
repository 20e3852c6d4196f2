"""Bringing prompt versions up to date, which a reader does first so that writers need not."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from verdict.adapters.sql.aggregates.writes import mark_stale
from verdict.adapters.sql.database import Database, Transaction, to_json
from verdict.adapters.sql.prompts.writes import CALLS_OF_STEP, OF_STEP, forget_unused
from verdict.adapters.sql.read_only import ReadOnlyDatabase
from verdict.adapters.sql.scores.table import CALL_COLUMNS, drop_sums_of
from verdict.adapters.sql.traces.messages import load_lists
from verdict.adapters.sql.traces.rows import request_fields
from verdict.domain.errors import StoreUnavailableError
from verdict.domain.prompts.families import PromptCall
from verdict.domain.prompts.finder import BLOCK_CALLS, MOST_TEMPLATES, Findings, Template, current_ids, find
from verdict.domain.prompts.model import FIELD, Scope
from verdict.domain.prompts.template import text_of
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.model import INTERNAL_WORKLOADS, Trace, is_found_version
from verdict.domain.values import unit_key

# As a backlog's `since`: no call has changed, but blocks remain to be read.
_NO_CHANGE = 2**62
_LISTS_AT_ONCE = 64


class CallRow(NamedTuple):
    id: int
    started_at: int
    trace_id: str
    unit: int
    content_id: int | None
    content_parts: int
    temperature: float | None
    max_tokens: int | None
    prompt_version: str | None
    prompt_template: int | None


_SELECT = f"SELECT {', '.join(f't.{name}' for name in CallRow._fields)} FROM traces t"
SELECT_CALLS = f"{_SELECT} WHERE {CALLS_OF_STEP} AND COALESCE(t.workload, '') NOT IN {INTERNAL_WORKLOADS!r}"
_TEMPLATE = msgspec.json.Decoder(Template)


class _Block(Struct, frozen=True):
    """A step's next calls, after the `start` that precede them. `waiting` are earlier ones, by position."""

    start: int
    calls: list[CallRow]
    waiting: dict[int, CallRow]
    known: list[Template]
    # What an earlier reading found in this block and after it.
    superseded: list[Template]

    @property
    def is_last(self) -> bool:
        return len(self.calls) < BLOCK_CALLS

    @property
    def by_position(self) -> dict[int, CallRow]:
        return self.waiting | dict(enumerate(self.calls, self.start))


async def find_versions(database: Database, tenant_id: str) -> None:
    """Gives each call that is stored by now its prompt version. Call it outside a transaction."""
    if isinstance(database, ReadOnlyDatabase):
        database = database.writable
    async with database.read() as tx:
        scopes = await tx.fetch(
            "SELECT service_name, step FROM prompt_backlog WHERE tenant_id = ?", tenant_id
        )
    for service, step in scopes:
        # A store that cannot be written to still answers with the versions that it has.
        with suppress(StoreUnavailableError):
            while await _read_block(database, tenant_id, (service, step)):
                pass


@asynccontextmanager
async def reading(
    database: Database, tenant_id: str, where: Filter, *fields: str
) -> AsyncIterator[Transaction]:
    """A snapshot in which prompt versions are up to date, if the filter or the fields name them."""
    await find_if_named(database, tenant_id, where, *fields)
    async with database.read() as tx:
        yield tx


async def find_if_named(database: Database, tenant_id: str, where: Filter, *fields: str) -> None:
    if FIELD in (*fields, *(term.field for term in where.terms)):
        await find_versions(database, tenant_id)


async def stored_templates(
    tx: Transaction, condition: str, *params: Any
) -> list[tuple[Scope, int, Template]]:
    """Each with its step and its block, in the order in which they were found."""
    rows = await tx.fetch(
        f"SELECT service_name, step, block, template FROM prompt_templates WHERE {condition} "
        "ORDER BY service_name, step, block, number",
        *params,
    )
    return [((service, step), block, _TEMPLATE.decode(template)) for service, step, block, template in rows]


async def prompt_calls(tx: Transaction, tenant_id: str, rows: dict[int, CallRow]) -> list[PromptCall]:
    """The calls that have a system prompt on record, given their rows by position."""
    calls = []
    with_text = [(position, row) for position, row in rows.items() if row.content_id]
    for first in range(0, len(with_text), _LISTS_AT_ONCE):
        batch = with_text[first : first + _LISTS_AT_ONCE]
        lists = await load_lists(tx, tenant_id, (row.content_id or 0 for _, row in batch))
        for position, row in batch:
            fields = request_fields(lists[row.content_id or 0], row.content_parts)
            if text := text_of(Trace("", temperature=row.temperature, max_tokens=row.max_tokens, **fields)):
                calls.append(PromptCall(row.id, position, str(row.unit), text))
    return calls


async def _read_block(database: Database, tenant_id: str, scope: Scope) -> bool:
    """Returns whether more blocks remain. Writers wait for the finding only if they changed the block meanwhile."""
    async with database.read() as tx:
        if not (seen := await _next_block(tx, tenant_id, scope)):
            return False
        calls = await _unnamed_calls(tx, tenant_id, seen)
    found = await _find(scope, seen, calls)
    async with database.write(tenant_id) as tx:
        if not (block := await _next_block(tx, tenant_id, scope)):
            return False
        if block != seen:
            found = await _find(scope, block, await _unnamed_calls(tx, tenant_id, block))
        await _save(tx, tenant_id, scope, block, found)
    return not block.is_last


async def _unnamed_calls(tx: Transaction, tenant_id: str, block: _Block) -> list[PromptCall]:
    rows = {at: row for at, row in block.by_position.items() if _is_unnamed(row)}
    return await prompt_calls(tx, tenant_id, rows)


async def _find(scope: Scope, block: _Block, calls: list[PromptCall]) -> Findings:
    return await asyncio.to_thread(find, scope, block.known[-MOST_TEMPLATES:], calls, is_last=block.is_last)


async def _next_block(tx: Transaction, tenant_id: str, scope: Scope) -> _Block | None:
    key = tenant_id, *scope
    if not (backlog := await tx.fetch(f"SELECT since FROM prompt_backlog WHERE {OF_STEP}", *key)):
        return None
    ended = await tx.fetch(
        f"SELECT position, last_started_at, last_trace_id, waiting FROM prompt_blocks WHERE {OF_STEP} "
        "AND last_started_at < ? ORDER BY position DESC LIMIT 1",
        *(*key, backlog[0][0]),
    )
    start, time, trace_id, listed = ended[0] if ended else (0, -_NO_CHANGE, "", "[]")
    rows = await tx.fetch(
        f"{SELECT_CALLS} AND (t.started_at, t.trace_id) > (?, ?) ORDER BY t.started_at, t.trace_id LIMIT ?",
        *(*key, time, trace_id, BLOCK_CALLS),
    )
    positions: dict[int, int] = dict(msgspec.json.decode(listed))
    waiting = await tx.fetch(f"{_SELECT} WHERE t.tenant_id = ? AND t.id IN ?", tenant_id, list(positions))
    templates = await stored_templates(tx, OF_STEP, *key)
    return _Block(
        start,
        list(map(CallRow._make, rows)),
        dict(sorted((positions[row[0]], CallRow._make(row)) for row in waiting)),
        [each for _, block, each in templates if block < start],
        [each for _, block, each in templates if block >= start],
    )


async def _save(tx: Transaction, tenant_id: str, scope: Scope, block: _Block, found: Findings) -> None:
    key = tenant_id, *scope
    await tx.execute(f"DELETE FROM prompt_blocks WHERE {OF_STEP} AND position > ?", *key, block.start)
    await tx.execute(f"DELETE FROM prompt_templates WHERE {OF_STEP} AND block >= ?", *key, block.start)
    await tx.execute_many(
        "INSERT INTO prompt_templates (tenant_id, service_name, step, id, block, number, template) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(*key, _id(each), block.start, at, to_json(each)) for at, each in enumerate(found.templates)],
    )
    ids, former = (current_ids([*block.known, *more]) for more in (found.templates, block.superseded))
    for each in block.known:
        if ids[each.version_id] != former[each.version_id]:
            await _relabel(tx, tenant_id, ids[each.version_id], _id(each), "prompt_template = ?", _id(each))
    await _label_calls(tx, tenant_id, block, found, ids)
    if block.is_last:
        await tx.execute(f"DELETE FROM prompt_backlog WHERE {OF_STEP}", *key)
        await forget_unused(tx, tenant_id, [scope])
        return
    waiting, last = to_json([(each.row, each.position) for each in found.waiting]), block.calls[-1]
    await tx.execute(
        "INSERT INTO prompt_blocks (tenant_id, service_name, step, position, last_started_at, last_trace_id, waiting) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(*key, block.start + BLOCK_CALLS, last.started_at, last.trace_id, waiting),
    )
    await tx.execute(f"UPDATE prompt_backlog SET since = ? WHERE {OF_STEP}", _NO_CHANGE, *key)


async def _label_calls(
    tx: Transaction, tenant_id: str, block: _Block, found: Findings, ids: dict[str, str]
) -> None:
    labels = {each: (ids[each.version_id], _id(each)) for each in set(found.matches.values())}
    # These are decided by a later block. Clearing them meanwhile would only make their rollups stale.
    undecided = set() if block.is_last else {each.row for each in found.waiting} - found.matches.keys()
    changed: dict[tuple[str | None, int | None], list[int]] = defaultdict(list)
    for row in block.by_position.values():
        own = None if _is_unnamed(row) else row.prompt_version
        label = labels[found.matches[row.id]] if row.id in found.matches else (own, None)
        if label != (row.prompt_version, row.prompt_template) and row.id not in undecided:
            changed[label].append(row.id)
    for (version_id, template_id), rows in changed.items():
        await _relabel(tx, tenant_id, version_id, template_id, "id IN ?", rows)


async def _relabel(
    tx: Transaction, tenant_id: str, version_id: str | None, template_id: int | None, which: str, *params: Any
) -> None:
    calls = await tx.fetch(
        f"UPDATE traces SET prompt_version = ?, prompt_template = ? WHERE tenant_id = ? AND {which} "
        f"RETURNING started_at, {', '.join(CALL_COLUMNS.values())}",
        *(version_id, template_id, tenant_id, *params),
    )
    await mark_stale(tx, tenant_id, (row[0] for row in calls))
    targets = {each for row in calls for each in tuple(row)[1:] if each}
    await drop_sums_of(tx, tenant_id, "target_id IN ?", list(targets))


def _is_unnamed(row: CallRow) -> bool:
    """Whether the application left it to Verdict to find the call's version."""
    return row.prompt_version is None or is_found_version(row.prompt_version)


def _id(template: Template) -> int:
    return unit_key(template.prompt_id + template.version_id + template.text)
