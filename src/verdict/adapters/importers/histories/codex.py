"""Reading Codex's transcripts (rollouts), from the bare files of August 2025 to version 0.155."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import astuple

from verdict.adapters.importers.histories.clock import Clock
from verdict.adapters.importers.histories.codex_tools import CALLS, OUTPUTS, CodexSteps, CodexTools
from verdict.adapters.values import Json, as_text, count, identifier, mapping, texts_in
from verdict.domain.ingest.histories.threads import ThreadReading
from verdict.domain.ingest.histories.transcript import (
    Activity,
    AgentReply,
    CountedCall,
    FileRank,
    Origin,
    Source,
    Transcript,
    TurnEnd,
    TurnId,
    TurnStart,
    TurnUsage,
    UserMessage,
)
from verdict.domain.ingest.records import Skip
from verdict.domain.ports.ingest import Excerpt
from verdict.domain.runs.model import AgentEventType, ExecutionStatus

_INJECTED = (
    "<environment_context",
    "<user_instructions",
    "# AGENTS.md instructions",
    "<recommended_plugins",
    "<turn_aborted",
    "<subagent_notification",
)


class TokenCounters:
    """Works out usage from Codex's token counters, which repeat, restart, and are sometimes written in two forms."""

    def __init__(self, steps: CodexSteps) -> None:
        self.model: str | None = None
        self._steps = steps
        # None: the file continues from a total that it does not state.
        self._total: TurnUsage | None = TurnUsage()
        self._totals: list[tuple[int, TurnUsage]] = []
        self._may_repeat = False
        self._response_ids: set[str] = set()
        self._counts_in_turn: list[CountedCall] = []
        self._turn_has_records = False

    def continue_from(self, base: Json) -> None:
        """Takes a file's `history_base`."""
        end = count(base.get("end_ordinal_exclusive")) or 0
        self._total = next((total for ordinal, total in reversed(self._totals) if ordinal < end), None)
        self._may_repeat = True

    def model_spoke(self) -> None:
        self._may_repeat = False

    def start_turn(self) -> None:
        self._counts_in_turn, self._turn_has_records = [], False

    def add_record(self, payload: Json) -> None:
        """Takes a `token_usage_record`. Where a turn has these, they are the whole of its usage."""
        response_id = as_text(payload.get("response_id"))
        if response_id and response_id in self._response_ids:
            return
        self._response_ids.add(response_id)
        self._turn_has_records = True
        while self._counts_in_turn:
            self._counts_in_turn.pop().counted = False
        self._steps.add(CountedCall, response_id, _usage(payload.get("usage")), self.model, marked=True)

    def add_count(self, payload: Json, ordinal: int | None) -> None:
        """Takes a `token_count`. One whose components are all zero only estimates the size of the context."""
        info = mapping(payload.get("info"))
        total, last = _usage(info.get("total_token_usage")), _usage(info.get("last_token_usage"))
        previous = self._total
        if total != TurnUsage():
            if not any(_counts(total)) or (previous and _counts(total) == _counts(previous)):
                return
            self._total = total
            self._totals += [] if ordinal is None else [(ordinal, total)]
        if last != TurnUsage() or total == TurnUsage():
            if not any(_counts(last)):
                return
        elif previous:
            last = _increase(previous, total)
        call = self._steps.add(CountedCall, _counts(total), last, self.model, self._may_repeat, marked=True)
        call.counted &= not self._turn_has_records
        self._counts_in_turn.append(call)


class CodexReader:
    """Reads one thread, which may go on in further files."""

    def __init__(self, name: str, written_at: datetime, excerpt: Excerpt) -> None:
        self._name = name
        self._clock = Clock(written_at)
        self._excerpt = excerpt
        self._steps = CodexSteps(name, self._clock)
        self._tools = CodexTools(self._steps, excerpt)
        self._counters = TokenCounters(self._steps)
        self._transcript: Transcript | None = None
        self._own_from_ordinal: int | None = None
        self._turn_ids: set[str] = set()
        self._in_task = False
        self._has_prompt_events = False
        # These repeat the prompt events, and are only used in a thread that has none.
        self._user_messages: list[UserMessage] = []

    def read(self, records: Iterable[Json]) -> None:
        described = False
        for record in records:
            self._clock.advance(record.get("timestamp"))
            kind, payload = _unwrapped(record)
            ordinal = count(record.get("ordinal"))
            if kind == "session_meta":
                (self._note_replay if described else self._describe)(payload)
                described = True
                continue
            if ordinal is not None:
                self._steps.inheriting = ordinal < (self._own_from_ordinal or 0)
            self._add(kind, payload, ordinal)

    def finish(self, skips: list[Skip]) -> ThreadReading:
        if self._has_prompt_events:
            for message in self._user_messages:
                message.counted = False
        if self._transcript is None and self._steps.all:
            self._transcript = Transcript(Source.CODEX, self._name, self._steps.all[0].at, self._steps.all)
        transcripts = [self._transcript] if self._transcript else []
        return ThreadReading(transcripts, FileRank.MAIN, self._clock.latest, skips)

    def _describe(self, meta: Json) -> None:
        """Takes the first `session_meta` of a file."""
        base = mapping(meta.get("history_base"))
        if base:
            self._counters.continue_from(base)
        self._own_from_ordinal = count(meta.get("subagent_history_start_ordinal"))
        if self._transcript:
            return
        spawn = mapping(mapping(mapping(meta.get("source")).get("subagent")).get("thread_spawn"))
        parent = identifier(meta.get("parent_thread_id")) or identifier(spawn.get("parent_thread_id"))
        forked_from = identifier(meta.get("forked_from_id"))
        is_child = parent or "subagent" in mapping(meta.get("source"))
        origin = forked_from or parent
        self._transcript = Transcript(
            Source.CODEX,
            identifier(meta.get("id")) or self._name,
            self._clock.now,
            self._steps.all,
            session_id=identifier(meta.get("session_id")),
            parent_run_id=(parent or forked_from) if is_child else None,
            version=as_text(meta.get("cli_version")) or None,
            origin=Origin(origin, not base) if origin and self._own_from_ordinal is None else None,
            is_child=bool(is_child),
        )

    def _note_replay(self, meta: Json) -> None:
        """Takes a later `session_meta`. If it is another thread's, this file began as a copy of that thread."""
        transcript, copied = self._transcript, identifier(meta.get("id"))
        unexplained = transcript and not transcript.origin and self._own_from_ordinal is None
        if transcript and unexplained and copied and copied != transcript.run_id and not self._steps.all:
            transcript.origin = Origin(copied, may_be_copied=True)

    def _add(self, kind: Any, payload: Json, ordinal: int | None) -> None:
        turn_id = as_text(payload.get("turn_id"))
        if turn_id and turn_id not in self._turn_ids:
            self._turn_ids.add(turn_id)
            self._steps.add(TurnId, turn_id, marked=True).counted = False
        match kind:
            case "turn_context":
                self._counters.model = as_text(payload.get("model")) or self._counters.model
            case "response_item":
                self._response_item(payload)
            case "event_msg" if payload.get("type") == "token_count":
                self._counters.add_count(payload, ordinal)
            case "event_msg":
                self._event(payload)
            case "token_usage_record":
                self._counters.add_record(payload)
            case "compacted":
                facts = {"name": "compaction", "source": "agent"}
                done = ExecutionStatus.COMPLETED
                self._steps.add(Activity, "compaction", AgentEventType.CONTEXT, done, facts, marked=True)

    def _response_item(self, item: Json) -> None:
        kind, role = item.get("type"), item.get("role")
        if kind in (*CALLS, "reasoning") or role == "assistant":
            self._counters.model_spoke()
        if kind in CALLS:
            self._tools.add_call(item)
        elif kind in OUTPUTS:
            self._tools.add_output(item)
        elif kind == "message" and role == "assistant":
            self._answer(item, item.get("content"))
        elif kind == "message" and role == "user" and not self._has_prompt_events:
            text = _text(item.get("content"))
            if not text.startswith(_INJECTED):
                self._user_messages.append(self._prompt("message", text))

    def _event(self, event: Json) -> None:
        match event.get("type"):
            case "task_started" | "turn_started":
                self._in_task = True
                self._counters.start_turn()
                self._steps.add(TurnStart, event.get("turn_id"))
            case "task_complete" | "turn_complete" | "turn_aborted":
                self._end_turn(event)
            case "user_message":
                self._prompt_event(event.get("message"))
            case "agent_message":
                self._answer(event, event.get("message"))
            case "item_completed":
                self._item(mapping(event.get("item")))
            case "exec_command_end":
                self._tools.add_execution(event.get("call_id"), event)
            case "patch_apply_end" | "mcp_tool_call_end" | "dynamic_tool_call_response":
                self._tools.add_outcome(event)

    def _item(self, item: Json) -> None:
        match item.get("type"):
            case "UserMessage":
                self._prompt_event(item.get("content"))
            case "AgentMessage":
                self._answer(item, item.get("content"))
            case "CommandExecution":
                self._tools.add_execution(item.get("id"), item)

    def _prompt_event(self, content: Any) -> None:
        self._has_prompt_events = True
        self._prompt("event", _text(content))

    def _prompt(self, form: str, text: str) -> UserMessage:
        if not self._in_task:
            self._counters.start_turn()
        return self._steps.add(UserMessage, (form, text), text, marked=True)

    def _answer(self, message: Json, content: Any) -> None:
        if message.get("phase") != "commentary" and (text := _text(content)):
            self._steps.add(AgentReply, text, text)

    def _end_turn(self, event: Json) -> None:
        self._in_task = False
        turn_id = event.get("turn_id")
        if event["type"] == "turn_aborted":
            reason = as_text(event.get("reason")) or None
            self._steps.add(TurnEnd, turn_id, ExecutionStatus.CANCELLED, "interrupted", reason)
        elif error := event.get("error"):
            message = self._excerpt(as_text(mapping(error).get("message") or error))
            self._steps.add(TurnEnd, turn_id, ExecutionStatus.FAILED, "turn_error", message)
        else:
            self._answer(event, event.get("last_agent_message"))
            self._steps.add(TurnEnd, turn_id, ExecutionStatus.COMPLETED)


def _usage(value: object) -> TurnUsage:
    return TurnUsage(*(count(mapping(value).get(name)) for name in TurnUsage.__struct_fields__))


def _counts(usage: TurnUsage) -> list[int]:
    return [count or 0 for count in astuple(usage)]


def _increase(previous: TurnUsage, total: TurnUsage) -> TurnUsage:
    """How much a total grew. One that fell has restarted, and is all new."""
    pairs = zip(astuple(total), _counts(previous), strict=True)
    increase = [None if now is None else now - before for now, before in pairs]
    return total if any(count and count < 0 for count in increase) else TurnUsage(*increase)


def _unwrapped(record: Json) -> tuple[Any, Json]:
    """The oldest files have no envelope: a first line that describes the thread, then bare response items."""
    if "payload" in record:
        return record.get("type"), mapping(record["payload"])
    return ("session_meta" if "id" in record and "type" not in record else "response_item"), record


def _text(content: Any) -> str:
    return "\n".join(texts_in(content)).strip()
