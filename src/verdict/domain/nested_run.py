"""A run as exports show it: it holds its session and turns, and each turn holds its events."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from verdict.domain.agent_run import AgentEvent, AgentRun, AgentRunBundle, AgentTurn, SourceSession
from verdict.domain.ids import LOCAL_TENANT


class _Turn(AgentTurn, frozen=True):
    events: list[AgentEvent] = []


class _Contents(Struct, frozen=True):
    turns: list[_Turn]
    session: SourceSession | None = None


def nest(bundle: AgentRunBundle) -> dict[str, Any]:
    events: dict[str, list[AgentEvent]] = defaultdict(list)
    for event in bundle.events:
        events[event.turn_id].append(event)
    turns = [{**asdict(turn), "events": events[turn.turn_id]} for turn in bundle.turns]
    return {**asdict(bundle.run), "session": bundle.session, "turns": turns}


def unnest(nested: dict[str, Any]) -> AgentRunBundle:
    """Raises msgspec.ValidationError, naming the field, if this is not a run."""
    run = msgspec.convert({**nested, "tenant_id": nested.get("tenant_id") or LOCAL_TENANT}, AgentRun)
    contents = msgspec.convert(nested, _Contents)
    return AgentRunBundle(
        session=contents.session or SourceSession(run.source_session_id),
        run=run,
        turns=tuple(AgentTurn(*msgspec.structs.astuple(turn)[:-1]) for turn in contents.turns),
        events=tuple(event for turn in contents.turns for event in turn.events),
    )
