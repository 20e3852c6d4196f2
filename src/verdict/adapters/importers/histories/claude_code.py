"""Claude Code's transcripts, versions 1.0 to 2.1."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from verdict.adapters.importers.histories.clock import Clock
from verdict.adapters.values import Json, as_text, count, identifier, mapping, objects, texts_in
from verdict.domain.ingest.histories.threads import ThreadReading
from verdict.domain.ingest.histories.transcript import (
    Activity,
    FileRank,
    Response,
    Source,
    Transcript,
    TranscriptStep,
    TurnEnd,
    UserMessage,
)
from verdict.domain.ingest.records import Skip
from verdict.domain.ports.ingest import Excerpt
from verdict.domain.runs.model import AgentEventType, ExecutionStatus
from verdict.domain.traces.model import ToolCall
from verdict.domain.values import stable_id

# The name of a subagent's file starts with this.
AGENT_PREFIX = "agent-"

_INTERRUPTION = "[Request interrupted by user"

_MACHINE_TEXT = (
    "<local-command-",
    "<bash-input>",
    "<bash-stdout>",
    "<bash-stderr>",
    "<task-notification>",
    "Stop hook feedback:",
    "[Your previous response had no visible output",
    _INTERRUPTION,
)
_WRAPPER = re.compile(r"\s*<(ide_opened_file|ide_selection|system-reminder)>.*?</\1>", re.DOTALL)
_COMMAND_PART = re.compile(r"<command-(name|args)>([^<]*+(?:<(?!/?command-)[^<]*+)*+)</command-\1>")

_USAGE = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_SHELL_TOOLS = ("Bash", "PowerShell")
_AGENT_TOOLS = ("Task", "Agent")
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code:? (-?\d{1,9})\b")


def _own_words(content: object) -> str:
    """What the user typed, without what an editor or the program put in front of it.

    Most of Claude Code's `user` records were not written by the user.
    """
    text, start = "\n".join(texts_in(content)), 0
    while wrapper := _WRAPPER.match(text, start):
        start = wrapper.end()
    return text[start:].strip()


def _slash_command(text: str) -> str | None:
    """The command as it was typed, if the text is one."""
    if not text.startswith(("<command-name>", "<command-message>")):
        return None
    parts = dict(_COMMAND_PART.findall(text))
    return f"{parts['name']} {parts.get('args', '')}".strip() if "name" in parts else text


class ClaudeCodeReader:
    """Reads a transcript as one run. In version 1.0, each tree of sidechain records in it is a child run."""

    def __init__(self, name: str, written_at: datetime, excerpt: Excerpt) -> None:
        self._name = name
        self._is_agent = name.startswith(AGENT_PREFIX)
        self._clock = Clock(written_at)
        self._excerpt = excerpt
        self._main = _Run(name, self._clock, excerpt)
        self._main.transcript.is_child = self._is_agent
        self._sidechains: list[_Run] = []
        self._sidechain_of: dict[str, _Run] = {}
        self._standing = FileRank.SIDECHAIN if self._is_agent else FileRank.MAIN

    def read(self, records: Iterable[Json]) -> None:
        for record in records:
            self._clock.advance(record.get("timestamp"))
            if record.get("forkedFrom"):
                self._standing = max(self._standing, FileRank.MARKED_FORK)
            if self._is_agent:
                # A subagent's records carry the session of its parent.
                transcript = self._main.transcript
                transcript.parent_run_id = identifier(record.get("sessionId")) or transcript.parent_run_id
            inline = record.get("isSidechain") and not self._is_agent
            (self._sidechain(record) if inline else self._main).add(record)

    def finish(self, skips: list[Skip]) -> ThreadReading:
        for sidechain in self._sidechains:
            self._main.link_by_prompt(sidechain.transcript)
        runs = [self._main, *self._sidechains]
        return ThreadReading([run.transcript for run in runs], self._standing, self._clock.latest, skips)

    def _sidechain(self, record: Json) -> "_Run":
        uuid = as_text(record.get("uuid"))
        parent = as_text(record.get("parentUuid") or record.get("logicalParentUuid"))
        run = self._sidechain_of.get(uuid) or self._sidechain_of.get(parent)
        if run is None:
            run = _Run(f"inline:{_original_uuid(record)}", self._clock, self._excerpt)
            run.transcript.parent_run_id, run.transcript.is_child = self._name, True
            self._sidechains.append(run)
        if uuid:
            self._sidechain_of[uuid] = run
        return run


def _is_prompt(record: Json, content: object, text: str) -> bool:
    kinds = [block.get("type") for block in objects(content)]
    holders = record, mapping(record.get("attachment"))
    return not (
        "tool_result" in kinds
        or any(each.get("isMeta") or each.get("isCompactSummary") for each in holders)
        or any(mapping(each.get("origin")).get("kind") not in (None, "human") for each in holders)
        or text.startswith(_MACHINE_TEXT)
    ) and (bool(text) or "image" in kinds)


class _Run:
    def __init__(self, run_id: str, clock: Clock, excerpt: Excerpt) -> None:
        self.transcript = Transcript(Source.CLAUDE_CODE, run_id, clock.now)
        self._clock = clock
        self._excerpt = excerpt
        self._steps: dict[str, Any] = {}
        self._calls: dict[str, ToolCall] = {}
        # It becomes a turn only if the model answers it.
        self._slash_command: UserMessage | None = None

    def add(self, record: Json) -> None:
        message = mapping(record.get("message"))
        attachment = mapping(record.get("attachment"))
        self.transcript.version = as_text(record.get("version")) or self.transcript.version
        match record.get("type"):
            case "user":
                self._user(record, message.get("content"))
            case "attachment" if attachment.get("type") == "queued_command":
                self._user(record, attachment.get("prompt"))
            case "assistant" if record.get("isApiErrorMessage"):
                text = self._excerpt(_own_words(message.get("content")))
                self._add_record(record, TurnEnd, ExecutionStatus.FAILED, "api_error", text)
            case "assistant" if message and message.get("model") != "<synthetic>":
                self._fragment(record, message)
            case "system":
                self._notice(record)

    def link_by_prompt(self, child: Transcript) -> None:
        """Finds a child's parent call by its prompt, since version 1.0 names no child in the call that starts it."""
        prompt = next((step.text for step in child.steps if isinstance(step, UserMessage)), None)
        for call_id, call in self._calls.items():
            started = self._steps.get(f"subagent {call_id}")
            if (
                started
                and "child_run_id" not in started.facts
                and _own_words(_input(call, "prompt")) == prompt
            ):
                started.facts["child_run_id"] = child.run_id
                return

    def _user(self, record: Json, content: Any) -> None:
        for block in objects(content):
            if block.get("type") == "tool_result" and (call_id := identifier(block.get("tool_use_id"))):
                self._result(call_id, block, mapping(record.get("toolUseResult")))
        text = _own_words(content)
        if text.startswith(_INTERRUPTION):
            self._add_record(record, TurnEnd, ExecutionStatus.CANCELLED, "interrupted")
        elif _is_prompt(record, content, text):
            command = _slash_command(text)
            prompt = self._add_record(record, UserMessage, command or text, counted=command is None)
            self._slash_command = prompt if command else None

    def _notice(self, record: Json) -> None:
        if record.get("subtype") == "compact_boundary":
            trigger = as_text(mapping(record.get("compactMetadata")).get("trigger"))
            facts = {"name": "compaction", "source": trigger or "agent"}
            self._add_record(record, Activity, AgentEventType.CONTEXT, ExecutionStatus.COMPLETED, facts)
        elif record.get("subtype") == "api_error":
            retry = {"reason": "api_error", "attempt": count(record.get("retryAttempt"))}
            self._add_record(record, Activity, AgentEventType.RETRY, ExecutionStatus.COMPLETED, retry)

    def _fragment(self, record: Json, message: Json) -> None:
        if self._slash_command:
            self._slash_command.counted = True
        content, usage = message.get("content"), mapping(message.get("usage"))
        blocks = objects(content)
        response_id = identifier(message.get("id"))
        texts = texts_in([block for block in blocks if block.get("type") == "text"] if blocks else content)
        fragment = Response(
            key=f"response {response_id or _original_uuid(record)}",
            at=self._clock.now,
            ended_at=self._clock.now,
            response_id=response_id,
            model=as_text(message.get("model")) or None,
            stop_reason=as_text(message.get("stop_reason")) or None,
            texts=list(dict.fromkeys(text for text in texts if text.strip())),
            tool_calls=[_tool_call(record, block) for block in blocks if block.get("type") == "tool_use"],
            counts=tuple(count(usage.get(name)) for name in _USAGE),
        )
        response = self._add(fragment)
        if response is not fragment:
            response.absorb(fragment)
            response.ended_at = max(response.ended_at, fragment.at)
        for call in fragment.tool_calls:
            self._call(call)

    def _call(self, call: ToolCall) -> None:
        call_id = call.call_id or ""
        self._calls[call_id] = call
        facts = {"tool_name": call.name, "call_id": call_id}
        self._add_work(
            "call", AgentEventType.TOOL_CALL, ExecutionStatus.COMPLETED, facts, arguments=call.arguments
        )
        if call.name in _AGENT_TOOLS:
            agent = {
                "agent_name": _input(call, "subagent_type") or None,
                "action": "spawn",
                "call_id": call_id,
            }
            self._add_work("subagent", AgentEventType.SUBAGENT, ExecutionStatus.UNKNOWN, agent)

    def _result(self, call_id: str, block: Json, detail: Json) -> None:
        call = self._calls.get(call_id)
        failed = block.get("is_error") is True
        status = ExecutionStatus.FAILED if failed else ExecutionStatus.COMPLETED
        text = "\n".join(texts_in(block.get("content")))
        facts = {"tool_name": call and call.name, "call_id": call_id, "is_error": failed}
        self._add_work("result", AgentEventType.TOOL_RESULT, status, facts, result=self._excerpt(text))
        if started := self._steps.get(f"subagent {call_id}"):
            started.status = status
            if agent_id := identifier(detail.get("agentId")):
                started.facts["child_run_id"] = AGENT_PREFIX + agent_id
        if call and call.name in _SHELL_TOOLS:
            stated = _EXIT_CODE.match(text) if failed else None
            # An error with no exit code may be a refusal, and a command in the background has not ended.
            unknown = (failed and not stated) or detail.get("backgroundTaskId") or detail.get("interrupted")
            status = ExecutionStatus.UNKNOWN if unknown else status
            outcome = {"call_id": call_id, "exit_code": stated and int(stated[1])}
            command = self._excerpt(_input(call, "command"))
            self._add_work("command", AgentEventType.COMMAND, status, outcome, command=command)

    def _add_work(
        self, role: str, event: AgentEventType, status: ExecutionStatus, facts: Json, **content: Any
    ) -> None:
        key = f"{role} {facts['call_id']}"
        self._add(Activity(event, status, facts, content, key=key, at=self._clock.now))

    def _add_record(
        self, record: Json, kind: type[TranscriptStep], *fields: Any, counted: bool = True
    ) -> Any:
        key, own_key = f"record {_original_uuid(record)}", f"record {record.get('uuid')}"
        # A fork of this fork would name the record by its new ID.
        mark = own_key if record.get("forkedFrom") and record.get("uuid") and own_key != key else None
        return self._add(kind(*fields, key=key, at=self._clock.now, counted=counted, mark=mark))

    def _add(self, step: TranscriptStep) -> Any:
        """The step, or the one that the file already had under its key."""
        if step.key not in self._steps:
            self._steps[step.key] = step
            self.transcript.steps.append(step)
        return self._steps[step.key]


def _original_uuid(record: Json) -> str:
    return (
        identifier(mapping(record.get("forkedFrom")).get("messageUuid"))
        or identifier(record.get("uuid"))
        or stable_id(record)
    )


def _tool_call(record: Json, block: Json) -> ToolCall:
    call_id = identifier(block.get("id")) or stable_id(_original_uuid(record), block)
    return ToolCall(as_text(block.get("name")), block.get("input"), call_id)


def _input(call: ToolCall, name: str) -> str:
    return as_text(mapping(call.arguments).get(name))
