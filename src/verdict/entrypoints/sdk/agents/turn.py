"""A turn, and the typed events that an application records in it."""

import hashlib
import os
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from verdict.domain.agent_run import AgentEventType as Kind
from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.errors import InputError
from verdict.domain.live_evidence import exit_code_status, exit_status, with_value
from verdict.domain.run_counts import FEEDBACK_KINDS
from verdict.domain.trace import Trace
from verdict.entrypoints.sdk.agents.blocks import Scope, checked_name
from verdict.entrypoints.sdk.agents.stream import EvidenceStream
from verdict.entrypoints.sdk.agents.timeline import Timeline
from verdict.entrypoints.sdk.agents.tool import Tool

Path = str | PathLike[str]
Output = str | bytes | None


class Turn(Scope):
    """Made by `run.turn`. `begin` admits it to its run."""

    _kind = "turn"

    def __init__(self, stream: EvidenceStream, user_input: str, begin: Callable[[str], Timeline]) -> None:
        self._stream = stream
        self._request = _checked_text("user_input", user_input)
        self._response: str | None = None
        self._begin = begin

    def set_output(self, output: str) -> None:
        self._require_open()
        self._response = _checked_text("output", output)

    def tool(self, name: str, *, arguments: Any = None, call_id: str | None = None) -> Tool:
        self._require_open()
        return Tool(self._timeline, checked_name("A tool's name", name), arguments, call_id)

    def record_instruction(
        self, *, name: str, text: str, source: str = "application", available: bool = True
    ) -> None:
        facts = {"name": checked_name("name", name), "source": source, "available": available}
        self._record(Kind.INSTRUCTION, facts, {"text": text})

    def record_context(
        self, *, name: str, value: Any, source: str = "application", available: bool = True
    ) -> None:
        facts = {"name": checked_name("name", name), "source": source, "available": available}
        self._record(Kind.CONTEXT, facts, {"value": value})

    def record_command(
        self,
        *,
        command: str | Sequence[str],
        exit_code: int | None,
        cwd: Path | None = None,
        stdout: Output = None,
        stderr: Output = None,
    ) -> None:
        facts = {"exit_code": exit_code, "cwd_hash": None if cwd is None else _path_hash(cwd)}
        content = {"command": command, "stdout": _decoded(stdout), "stderr": _decoded(stderr)}
        self._record(Kind.COMMAND, facts, content, status=exit_code_status(exit_code))

    def record_test(
        self,
        *,
        command: str | Sequence[str],
        exit_code: int | None,
        passed: int = 0,
        failed: int = 0,
        skipped: int = 0,
        output: Output = None,
    ) -> None:
        facts = {"exit_code": exit_code, "passed": passed, "failed": failed, "skipped": skipped}
        content = {"command": command, "output": _decoded(output)}
        self._record(Kind.TEST_RESULT, facts, content, status=exit_code_status(exit_code))

    def record_artifact(
        self, *, path: Path, action: str, authoritative: bool = False, state: str | None = None
    ) -> None:
        facts = {
            "path_hash": _path_hash(path),
            "action": action,
            "authoritative": authoritative,
            "state": state,
        }
        self._record(Kind.ARTIFACT, facts)

    def record_retry(self, *, reason: str, attempt: int, operation: str = "") -> None:
        self._record(Kind.RETRY, {"attempt": attempt, "operation": operation}, {"reason": reason})

    def record_handoff(self, *, agent_name: str, child_run_id: str, state: str = "started") -> None:
        facts = {"agent_name": checked_name("agent_name", agent_name), "child_run_id": child_run_id}
        self._record(Kind.SUBAGENT, {**facts, "action": "handoff", "state": state})

    def record_feedback(self, *, kind: str, value: Any = True) -> None:
        if kind not in FEEDBACK_KINDS:
            raise InputError(f"A feedback kind is one of: {', '.join(FEEDBACK_KINDS)}")
        self._record(Kind.FEEDBACK, *with_value({"kind": kind}, value))

    def record_outcome(self, name: str, value: Any, *, source: str = "application") -> None:
        self._require_open()
        self._stream.send(self._timeline.outcome(checked_name("name", name), value, source))

    def _evidence(self, trace: Trace) -> AgentRunBundle | None:
        return None if self._stream.broken else self._timeline.model_call(trace)

    def _record(
        self, kind: Kind, facts: dict[str, Any], content: dict[str, Any] | None = None, **fields: Any
    ) -> None:
        self._require_open()
        self._stream.send(self._timeline.add(kind, facts, content, **fields))

    def _open(self) -> AgentRunBundle:
        self._timeline = self._begin(self._request)
        return self._stream.piece(self._timeline.turn)

    def _close(self, error: BaseException | None) -> AgentRunBundle:
        return self._timeline.end(exit_status(error), self._response)


def _checked_text(field: str, text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{field} must be text, not {type(text).__name__}")
    return text


def _decoded(output: Output) -> str | None:
    return output.decode(errors="replace") if isinstance(output, bytes) else output


def _path_hash(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()
