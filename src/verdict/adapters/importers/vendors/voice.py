"""Transcripts of voice conversations. Each finished turn of the assistant is a call."""

from collections.abc import Iterator
from typing import Any

from verdict.adapters.values import (
    BadRecordError,
    Fields,
    count,
    first,
    identifier,
    milliseconds_between,
    moment,
    number,
    objects,
    parsed,
    required_id,
    start_time,
    text,
    user_hash,
)
from verdict.domain.ingest.records import Entry, ImportItem, Skip
from verdict.domain.traces.model import SOURCE_TAG, Trace
from verdict.domain.values import stable_id

MAX_TURNS = 1000

_ROLES = {
    **dict.fromkeys(("caller", "customer", "human", "user"), "user"),
    **dict.fromkeys(("agent", "ai", "assistant", "bot"), "assistant"),
}
_SPEAKER = ("speaker", "role", "participant")
_START = ("started_at", "start_time", "timestamp")
_FINISHED = ("complete", "completed", "final")
_UNNAMED = "voice-agent"


def recognises(record: Fields) -> bool:
    """Whether a record is a transcript. A table's row may have messages too, but without times or speakers."""
    if "turns" in record:
        return "run_id" not in record and isinstance(parsed(record["turns"]), list)
    timed = (*_START, "speaker", "participant", "transcript")
    return any(first(turn, *timed) for turn in objects(record.get("messages")))


def translate(record: Fields, location: str, scope: str = "") -> Iterator[ImportItem]:
    try:
        conversation_id = required_id(first(record, "conversation_id", "session_id", "id"))
    except BadRecordError as error:
        yield Skip(location, error.reason, "the conversation has no conversation_id")
        return
    turns = parsed(first(record, "turns", "messages"))
    if not isinstance(turns, list):
        yield Skip(location, "missing_turns", "the conversation has no list of turns")
        return
    dialogue: list[dict[str, Any]] = []
    for at, turn in enumerate(turns[:MAX_TURNS]):
        try:
            message = _message(turn)
            if message["role"] == "assistant":
                turn_id = identifier(first(turn, "id", "turn_id")) or [at]
                trace_id = stable_id(scope, "voice", conversation_id, turn_id)
                yield _entry(f"{location} turn {at + 1}", trace_id, conversation_id, record, turn, dialogue)
            dialogue = [*dialogue, message]
        except BadRecordError as error:
            yield Skip(f"{location} turn {at + 1}", error.reason, str(error))
    if len(turns) > MAX_TURNS:
        yield Skip(location, "conversation_turn_limit", f"only the first {MAX_TURNS:,} turns are read")
    if not any(_role(turn) == "assistant" for turn in objects(turns[:MAX_TURNS])):
        yield Skip(location, "no_assistant_turn", "the assistant never speaks")


def _role(turn: Fields) -> str | None:
    return _ROLES.get(str(first(turn, *_SPEAKER)).strip().lower())


def _said(turn: Fields) -> str | None:
    return text(first(turn, "text", "transcript", "content"))


def _message(turn: Any) -> dict[str, Any]:
    if not isinstance(turn, dict):
        raise BadRecordError("malformed_turn", "a turn must be an object")
    if _role(turn) is None or _said(turn) is None:
        raise BadRecordError("unsupported_turn", "a turn needs a known speaker and text")
    if _role(turn) == "assistant" and str(first(turn, "status") or "final").lower() not in _FINISHED:
        raise BadRecordError("incomplete_assistant_turn", "the assistant did not finish it")
    return {"role": _role(turn), "content": _said(turn)}


def _entry(
    location: str, trace_id: str, session_id: str, conversation: Fields, turn: Fields, dialogue: list[Any]
) -> Entry | Skip:
    try:
        started_at = start_time(first(turn, *_START))
    except BadRecordError as error:
        # It was still said, so it stays in the dialogue.
        return Skip(location, error.reason, str(error))
    ended_at = moment(first(turn, "ended_at", "end_time"))
    latency_ms = milliseconds_between(started_at, ended_at)
    provider, model = (
        text(turn.get(name)) or text(conversation.get(name)) or _UNNAMED for name in ("provider", "model")
    )
    trace = Trace(
        trace_id=trace_id,
        started_at=started_at,
        ended_at=None if latency_ms is None else ended_at,
        latency_ms=latency_ms,
        provider=provider,
        request_model=model,
        response_model=model,
        input_tokens=count(turn.get("input_tokens")),
        output_tokens=count(turn.get("output_tokens")),
        cost_usd=number(turn.get("cost_usd")),
        raw_messages=dialogue or None,
        response_redacted=_said(turn),
        session_id=session_id,
        user_id_hash=user_hash(conversation.get("user_id")),
        tags={SOURCE_TAG: "voice"},
    )
    return Entry(location, (trace,))
