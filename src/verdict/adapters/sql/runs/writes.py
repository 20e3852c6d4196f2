"""Adding to agent runs, whose events may come in any number of pieces, and more than once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from verdict.adapters.sql.database import Transaction, upsert_sql
from verdict.adapters.sql.runs.repository import EVENT, RUN, SESSION, TURN, renew_snapshots
from verdict.adapters.sql.scores.table import copy_run_scores, follow_targets
from verdict.domain.ingest.records import Outcome
from verdict.domain.ingest.updates import updated_event, updated_run, updated_turn
from verdict.domain.runs.model import AgentEvent, AgentRun, AgentRunBundle, AgentTurn
from verdict.domain.scores.run_events import SCORED_EVENTS
from verdict.domain.scores.score import Target

_IN_RUN = ("tenant_id", "run_id")
_UPSERT_SESSION = upsert_sql("source_sessions", SESSION.columns, key=("tenant_id", "source_session_id"))
_UPSERT_RUN = upsert_sql(
    "agent_runs", (*RUN.columns, "id", "revision", "import_id"), key=_IN_RUN, keep=("id", "import_id")
)
_UPSERT_TURN = upsert_sql(
    "agent_turns", ("tenant_id", *TURN.columns, "import_id"), key=(*_IN_RUN, "turn_id"), keep=("import_id",)
)
_UPSERT_EVENT = upsert_sql("agent_events", (*_IN_RUN, *EVENT.columns), key=(*_IN_RUN, "event_id"))


class _Change(NamedTuple):
    bundle: AgentRunBundle
    adds_turn: bool


async def save_runs(
    tx: Transaction, tenant_id: str, bundles: Sequence[AgentRunBundle], import_id: str | None = None
) -> list[Outcome]:
    outcomes = []
    for some in _without_repeats(bundles):
        outcomes += await _save_distinct(tx, tenant_id, some, import_id)
    results = zip(bundles, outcomes, strict=True)
    await renew_snapshots(tx, tenant_id, [each.run.run_id for each, did in results if did is Outcome.STORED])
    runs = {(Target.RUN, each.run.run_id) for each in bundles}
    sessions = {(Target.SESSION, each.run.session_id) for each in bundles if each.run.session_id}
    await follow_targets(tx, tenant_id, runs | sessions)
    scored = {
        each.run.run_id for each in bundles for event in each.events if event.event_type in SCORED_EVENTS
    }
    await copy_run_scores(tx, tenant_id, list(scored))
    return outcomes


def _without_repeats(bundles: Sequence[AgentRunBundle]) -> Iterator[list[AgentRunBundle]]:
    """The bundles in their order, divided wherever one adds to the run of an earlier one."""
    some: dict[str, AgentRunBundle] = {}
    for bundle in bundles:
        if bundle.run.run_id in some:
            yield list(some.values())
            some = {}
        some[bundle.run.run_id] = bundle
    yield list(some.values())


async def _save_distinct(
    tx: Transaction, tenant_id: str, bundles: list[AgentRunBundle], import_id: str | None
) -> list[Outcome]:
    rows = await tx.fetch(
        f"SELECT {RUN.select('r')} FROM agent_runs r WHERE tenant_id = ? AND run_id IN ?",
        *(tenant_id, [each.run.run_id for each in bundles]),
    )
    known = {run.run_id: run for run in map(RUN.record, rows)}
    results = [await _changes(tx, tenant_id, each, known.get(each.run.run_id)) for each in bundles]
    changes = [each for each in results if isinstance(each, _Change)]
    changed = [each.bundle for each in changes]
    revisions = zip(changed, await tx.next_ids(len(changed)), strict=True)
    await tx.execute_many(_UPSERT_SESSION, [SESSION.row(each.session) for each in changed])
    await tx.execute_many(
        _UPSERT_RUN, [(*RUN.row(each.run), revision, revision, import_id) for each, revision in revisions]
    )
    await tx.execute_many(
        _UPSERT_TURN, [(tenant_id, *TURN.row(turn), import_id) for each in changed for turn in each.turns]
    )
    await tx.execute_many(
        _UPSERT_EVENT,
        [(tenant_id, each.run.run_id, *EVENT.row(event)) for each in changed for event in each.events],
    )
    for bundle, adds_turn in changes:
        if bundle.run.attempts and adds_turn:
            await _renumber_turns(tx, (tenant_id, bundle.run.run_id))
    return [Outcome.STORED if isinstance(each, _Change) else each for each in results]


async def _changes(
    tx: Transaction, tenant_id: str, bundle: AgentRunBundle, old_run: AgentRun | None
) -> _Change | Outcome:
    """What is to be written of a bundle, or why nothing is."""
    key = tenant_id, bundle.run.run_id
    old_turns, old_events = await _stored_parts(tx, key, bundle) if old_run else ({}, {})
    turn_ids = old_turns.keys() | {turn.turn_id for turn in bundle.turns}
    if any(event.turn_id not in turn_ids for event in bundle.events):
        return Outcome.UNKNOWN_TURN

    run = updated_run(old_run, bundle)
    turns = [
        updated_turn(old_turns.get(turn.turn_id), turn, bundle.session.source_kind) for turn in bundle.turns
    ]
    turns = [turn for turn in turns if turn != old_turns.get(turn.turn_id)]
    events = [updated_event(old_events.get(event.event_id), event) for event in bundle.events]
    events = [event for event in events if event != old_events.get(event.event_id)]
    if run == old_run and not turns and not events:
        return Outcome.ALREADY_STORED
    adds_turn = any(turn.turn_id not in old_turns for turn in turns)
    return _Change(replace(bundle, run=run, turns=tuple(turns), events=tuple(events)), adds_turn)


async def _renumber_turns(tx: Transaction, key: tuple[str, str]) -> None:
    """Each attempt counts its turns from 0, and attempts may arrive in any order."""
    in_run = "WHERE tenant_id = ? AND run_id = ?"
    rows = await tx.fetch(
        f"SELECT turn_id, sequence FROM agent_turns {in_run} ORDER BY started_at, sequence, turn_id", *key
    )
    await tx.execute_many(
        f"UPDATE agent_turns SET sequence = ? {in_run} AND turn_id = ?",
        [(number, *key, turn_id) for number, (turn_id, sequence) in enumerate(rows) if number != sequence],
    )


async def _stored_parts(
    tx: Transaction, key: tuple[str, str], bundle: AgentRunBundle
) -> tuple[dict[str, AgentTurn], dict[str, AgentEvent]]:
    """What the store already has of the turns and events that a bundle names."""
    turn_rows = await tx.fetch(
        f"SELECT {TURN.select('u')} FROM agent_turns u WHERE tenant_id = ? AND run_id = ? AND turn_id IN ?",
        *key,
        list({turn.turn_id for turn in bundle.turns} | {event.turn_id for event in bundle.events}),
    )
    event_rows = await tx.fetch(
        f"SELECT {EVENT.select('e')} FROM agent_events e WHERE tenant_id = ? AND run_id = ? AND event_id IN ?",
        *key,
        [event.event_id for event in bundle.events],
    )
    turns, events = map(TURN.record, turn_rows), map(EVENT.record, event_rows)
    return {turn.turn_id: turn for turn in turns}, {event.event_id: event for event in events}
