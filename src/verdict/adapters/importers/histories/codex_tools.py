"""Codex's steps and tool calls, which mostly have neither an ID nor an error flag."""

import json
import re
import shlex
from collections import Counter
from typing import Any, TypeVar

from msgspec import Struct

from verdict.adapters.importers.histories.clock import Clock
from verdict.adapters.values import Json, as_text, identifier, mapping, texts_in
from verdict.domain.ingest.histories.transcript import (
    Activity,
    AgentReply,
    CountedCall,
    TranscriptStep,
    TurnEnd,
    TurnId,
    TurnStart,
    UserMessage,
)
from verdict.domain.ports.ingest import Excerpt
from verdict.domain.runs.model import AgentEventType, ExecutionStatus
from verdict.domain.values import stable_id

S = TypeVar("S", bound=TranscriptStep)

CALLS = (
    "function_call",
    "custom_tool_call",
    "local_shell_call",
    "tool_search_call",
    "web_search_call",
    "image_generation_call",
)
OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output", "tool_search_output")

# Stored IDs are made from these. If one changed, every history would be imported a second time.
_ID_NAMES: dict[type[TranscriptStep], str] = {
    Activity: "Activity",
    AgentReply: "Answer",
    CountedCall: "CountedCall",
    UserMessage: "Prompt",
    TurnEnd: "TurnEnd",
    TurnId: "TurnId",
    TurnStart: "TurnStart",
}
_SHELL_TOOLS = ("shell", "shell_command", "exec_command", "local_shell", "container.exec")
_OUTPUT_LINE = re.compile(r"^Output:", re.MULTILINE)
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,10})\s*$", re.MULTILINE)
_STILL_RUNNING = re.compile(r"^Process running with session ID (\d+)", re.MULTILINE)


class CodexSteps:
    """Identifies a step by its content and by how often that has occurred, so a repeated prompt is a new step."""

    def __init__(self, thread: str, clock: Clock) -> None:
        self.all: list[TranscriptStep] = []
        # The file says that the records now being read were copied from its parent.
        self.inheriting = False
        self._thread = thread
        self._clock = clock
        self._occurred: Counter[str] = Counter()

    def add(self, kind: type[S], identity: object, *fields: Any, marked: bool = False) -> S:
        """Adds a step. A `marked` one is recognised even where Codex writes it again with another time."""
        content = stable_id(_ID_NAMES[kind], identity)
        step = kind(
            *fields,
            key=self._numbered(f"{self._thread} {content} {self._clock.now.isoformat()}"),
            at=self._clock.now,
            counted=not self.inheriting,
            mark=self._numbered(content) if marked else None,
        )
        self.all.append(step)
        return step

    def _numbered(self, name: str) -> str:
        self._occurred[name] += 1
        return f"{name} {self._occurred[name]}"


class _Work(Struct):
    """All that is known of one call."""

    call_id: str | None
    name: str | None = None
    arguments: Json = {}
    succeeded: bool | None = None
    result: Activity | None = None
    command: Activity | None = None

    def may_have_run(self, command: str) -> bool:
        """Whether this call could be the one that ran a command whose report names no known call."""
        unanswered = self.result is None and self.command is None
        return self.name in _SHELL_TOOLS and (unanswered or _words(self.arguments) == command)

    def conclude(self, succeeded: bool | None) -> None:
        self.succeeded = self.succeeded if succeeded is None else succeeded
        if self.result and self.succeeded is not None:
            self.result.status = _status(self.succeeded)
            self.result.facts["is_error"] = not self.succeeded


class CodexTools:
    """Joins the several records in which Codex describes one tool call and its outcome."""

    def __init__(self, steps: CodexSteps, excerpt: Excerpt) -> None:
        self._steps = steps
        self._excerpt = excerpt
        self._work: dict[str | None, _Work] = {}
        self._latest = _Work(None)
        # Commands that outlived their call, by the session that later calls poll them under.
        self._running: dict[str, _Work] = {}

    def add_call(self, item: Json) -> None:
        name = as_text(item.get("name")) or item["type"].removesuffix("_call")
        call_id = identifier(item.get("call_id")) or identifier(item.get("id"))
        given = (item.get(field) for field in ("arguments", "input", "action", "revised_prompt"))
        arguments = _parsed(next((value for value in given if value is not None), None))
        self._latest = self._work[call_id] = _Work(call_id, name, mapping(arguments))
        identity, facts = ("call", call_id or (name, arguments)), {"tool_name": name, "call_id": call_id}
        done, content = ExecutionStatus.COMPLETED, {"arguments": arguments}
        self._steps.add(Activity, identity, AgentEventType.TOOL_CALL, done, facts, content, marked=True)

    def add_output(self, item: Json) -> None:
        work = self._work_on(item.get("call_id"))
        output = item.get("output")
        text = "\n".join(texts_in(mapping(output).get("content") or output))
        wrapped = mapping(_parsed(text) if text else output)
        header = text[: match.start()] if (match := _OUTPUT_LINE.search(text)) else ""
        stated = _EXIT_CODE.search(header)
        exit_code = _exit_code(mapping(wrapped.get("metadata")))
        if exit_code is None:
            exit_code = int(stated[1]) if stated else None
        else:
            text = as_text(wrapped.get("output"))
        facts = {"tool_name": work.name, "call_id": work.call_id}
        work.result = self._add("result", work, AgentEventType.TOOL_RESULT, facts, result=self._excerpt(text))
        work.conclude(None if exit_code is None else exit_code == 0)

        if running := _STILL_RUNNING.search(header):
            self._running.setdefault(running[1], work)
        polled = self._running.get(str(work.arguments.get("session_id")))
        if polled or work.name in _SHELL_TOOLS or exit_code:
            self._command(polled or work, exit_code)
        if work.name == "spawn_agent":
            child = identifier(wrapped.get("agent_id"))
            agent = {"action": "spawn", "call_id": work.call_id, "child_run_id": child}
            self._add("subagent", work, AgentEventType.SUBAGENT, agent)

    def add_execution(self, call_id: Any, detail: Json) -> None:
        """Takes an `exec_command_end` event or a `CommandExecution` item."""
        is_latest = identifier(call_id) not in self._work and self._latest.may_have_run(_words(detail))
        work = self._latest if is_latest else self._work_on(call_id)
        exit_code = _exit_code(detail)
        self._command(work, exit_code, _words(detail))
        work.conclude(None if exit_code is None else exit_code == 0)

    def add_outcome(self, event: Json) -> None:
        """Takes an event that says how a patch or a call to another program went."""
        result = mapping(event.get("result"))
        if isinstance(event.get("success"), bool):
            self._work_on(event.get("call_id")).conclude(event["success"])
        elif result:
            succeeded = "Ok" in result and not mapping(result["Ok"]).get("isError")
            self._work_on(event.get("call_id")).conclude(succeeded)

    def _command(self, work: _Work, exit_code: int | None, words: str = "") -> None:
        if work.command is None:
            command = self._excerpt(_words(work.arguments) or words or work.name or "")
            work.command = self._add(
                "command", work, AgentEventType.COMMAND, {"call_id": work.call_id}, command=command
            )
        if exit_code is not None:
            work.command.facts["exit_code"] = exit_code
            work.command.status = _status(exit_code == 0)

    def _work_on(self, given_id: Any) -> _Work:
        call_id = identifier(given_id)
        return self._work.setdefault(call_id, _Work(call_id)) if call_id else _Work(None)

    def _add(self, role: str, work: _Work, event: AgentEventType, facts: Json, **content: Any) -> Activity:
        return self._steps.add(Activity, (role, work.call_id), event, ExecutionStatus.UNKNOWN, facts, content)


def _status(succeeded: bool) -> ExecutionStatus:
    return ExecutionStatus.COMPLETED if succeeded else ExecutionStatus.FAILED


def _exit_code(holder: Json) -> int | None:
    code = holder.get("exit_code")
    return code if type(code) is int and abs(code) < 2**32 else None


def _words(arguments: Json) -> str:
    """A command line, without the shell that was wrapped around it."""
    command = arguments.get("command") or arguments.get("cmd")
    if not isinstance(command, list):
        return as_text(command)
    words = list(map(str, command))
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)


def _parsed(value: Any) -> Any:
    """Arguments and some outputs are a JSON object inside a string."""
    try:
        return json.loads(value) if isinstance(value, str) and value.lstrip().startswith("{") else value
    except (ValueError, RecursionError):
        return value
