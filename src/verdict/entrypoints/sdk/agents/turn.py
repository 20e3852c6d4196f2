"""A turn of an agent run, the tools used in it, and the events that an application records in it."""

import hashlib
import itertools
import os
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.runs.findings import EVIDENCE_LOST, FEEDBACK_KINDS
from verdict.domain.runs.model import (
    CONTENT_NOT_CAPTURED,
    PROVENANCE,
    AgentEvent,
    AgentEventType,
    AgentRunBundle,
    AgentTurn,
    EvidenceState,
    ExecutionStatus,
    PrivacyClassification,
    call_status,
    call_summary,
    exit_code_status,
    exit_status,
    turn_usage,
    with_value,
)
from verdict.domain.traces.model import Trace
from verdict.domain.values import new_id, utc_now
from verdict.entrypoints.sdk.agents.blocks import Block, BlockScope, EvidenceStream, checked_name
from verdict.entrypoints.sdk.recorder import describe

FilePath = str | PathLike[str]
Output = str | bytes | None

_OMITTED = PrivacyClassification.OMITTED


class Timeline:
    """The record of one turn as it grows. Any thread may add to it."""

    def __init__(self, stream: EvidenceStream, sequence: int, request: str) -> None:
        kept = stream.keeps_content
        self.stream = stream
        self.turn = AgentTurn(
            turn_id=new_id(),
            run_id=stream.run.run_id,
            sequence=sequence,
            started_at=utc_now(),
            user_request_redacted=request if kept else None,
            request_state=EvidenceState.PRESENT if kept else EvidenceState.NOT_CAPTURED,
            response_state=EvidenceState.MISSING if kept else EvidenceState.NOT_CAPTURED,
            user_id_hash=stream.current_user(),
        )
        self._event_numbers = itertools.count()
        self._calls: dict[str, dict[str, Any]] = {}

    def add(
        self,
        kind: AgentEventType,
        facts: dict[str, Any],
        content: dict[str, Any] | None = None,
        **fields: Any,
    ) -> AgentRunBundle:
        """Adds an event. `facts` are always kept, `content` only if content is captured, and `fields` are its own."""
        defaults: dict[str, Any] = {"status": ExecutionStatus.COMPLETED, "occurred_at": utc_now()}
        if content is not None and self.stream.keeps_content:
            facts = {**facts, **content}
            defaults["privacy_classification"] = PrivacyClassification.REDACTED
        elif content is not None:
            defaults |= {"privacy_classification": _OMITTED, "omission_reason": CONTENT_NOT_CAPTURED}
        event = AgentEvent(
            event_id=new_id(),
            turn_id=self.turn.turn_id,
            sequence=next(self._event_numbers),
            event_type=kind,
            provenance=PROVENANCE,
            attributes=self.stream.copy(facts),
            **defaults | fields,
        )
        return self.stream.piece(self.turn, event)

    def outcome(self, name: str, value: Any, source: str) -> AgentRunBundle:
        return self.add(AgentEventType.OUTCOME, *with_value({"name": name, "source": source}, value))

    def model_call(self, trace: Trace) -> AgentRunBundle | None:
        """Adds a provider call. One that ends after the turn still belongs to it, but one that starts then does not."""
        ended_at = self.turn.ended_at
        if ended_at and trace.started_at > ended_at:
            return None
        summary = self._calls[trace.trace_id] = call_summary(trace)
        if trace.ended_at is None:  # it runs in the background, and comes again with its answer
            return None
        if ended_at:
            self.turn = replace(self.turn, **turn_usage(list(self._calls.values())))
        link = {"trace_id": trace.trace_id, "occurred_at": trace.started_at, "status": call_status(trace)}
        return self.add(AgentEventType.MODEL_CALL, summary, None, **link)

    def note_loss(self) -> AgentRunBundle:
        """Says that evidence is missing, so that the run is not taken for one without findings."""
        gap = {"privacy_classification": _OMITTED, "omission_reason": EVIDENCE_LOST}
        return self.add(AgentEventType.CONTEXT, {"name": EVIDENCE_LOST, "available": False}, None, **gap)

    def end(self, status: ExecutionStatus, response: str | None) -> AgentRunBundle:
        # The application may learn who is asking only inside the turn.
        user = self.stream.current_user() or self.turn.user_id_hash
        usage = turn_usage(list(self._calls.values()))
        ended = replace(self.turn, status=status, ended_at=utc_now(), user_id_hash=user, **usage)
        if response is not None and self.stream.keeps_content:
            ended = replace(ended, final_response_redacted=response, response_state=EvidenceState.PRESENT)
        self.turn = ended
        return self.stream.piece(ended)


class Tool(Block):
    """One use of a tool, as `turn.tool` returns it: a call event when it starts, and a result when it ends."""

    _kind = "tool"

    def __init__(self, timeline: Timeline, name: str, arguments: Any, call_id: str | None) -> None:
        self.call_id = call_id or new_id()
        self._stream = timeline.stream
        self._timeline = timeline
        self._names = {"tool_name": name, "call_id": self.call_id}
        self._arguments = arguments
        self._output: dict[str, Any] = {}

    def set_output(self, output: Any) -> None:
        self._require_open()
        if self._stream.keeps_content:
            self._output = self._stream.copy({"result": output})

    def _open(self) -> AgentRunBundle:
        if self._timeline.turn.ended_at:
            raise RuntimeError("This tool's turn has ended. Use it inside the turn's `with` block")
        piece = self._timeline.add(AgentEventType.TOOL_CALL, self._names, {"arguments": self._arguments})
        self._call_event_id = piece.events[0].event_id
        return piece

    def _close(self, error: BaseException | None) -> AgentRunBundle:
        status = exit_status(error)
        facts: dict[str, Any] = {**self._names, "is_error": status != ExecutionStatus.COMPLETED}
        content = self._output
        if error is not None and facts["is_error"]:
            facts["result"] = {"error_type": type(error).__name__}
            content = {"result": {**facts["result"], "message": describe(error).partition(": ")[2]}}
        return self._timeline.add(
            AgentEventType.TOOL_RESULT, facts, content, status=status, parent_event_id=self._call_event_id
        )


class Turn(BlockScope):
    """One request to an agent and its response, as `run.turn` returns it. `begin` adds it to its run."""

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
        self._record(AgentEventType.INSTRUCTION, facts, {"text": text})

    def record_context(
        self, *, name: str, value: Any, source: str = "application", available: bool = True
    ) -> None:
        facts = {"name": checked_name("name", name), "source": source, "available": available}
        self._record(AgentEventType.CONTEXT, facts, {"value": value})

    def record_command(
        self,
        *,
        command: str | Sequence[str],
        exit_code: int | None,
        cwd: FilePath | None = None,
        stdout: Output = None,
        stderr: Output = None,
    ) -> None:
        facts = {"exit_code": exit_code, "cwd_hash": None if cwd is None else _path_hash(cwd)}
        content = {"command": command, "stdout": _decoded(stdout), "stderr": _decoded(stderr)}
        self._record(AgentEventType.COMMAND, facts, content, status=exit_code_status(exit_code))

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
        self._record(AgentEventType.TEST_RESULT, facts, content, status=exit_code_status(exit_code))

    def record_artifact(
        self, *, path: FilePath, action: str, authoritative: bool = False, state: str | None = None
    ) -> None:
        facts = {"path_hash": _path_hash(path), "action": action, "authoritative": authoritative}
        self._record(AgentEventType.ARTIFACT, {**facts, "state": state})

    def record_retry(self, *, reason: str, attempt: int, operation: str = "") -> None:
        self._record(AgentEventType.RETRY, {"attempt": attempt, "operation": operation}, {"reason": reason})

    def record_handoff(self, *, agent_name: str, child_run_id: str, state: str = "started") -> None:
        facts = {"agent_name": checked_name("agent_name", agent_name), "child_run_id": child_run_id}
        self._record(AgentEventType.SUBAGENT, {**facts, "action": "handoff", "state": state})

    def record_feedback(self, *, kind: str, value: Any = True) -> None:
        if kind not in FEEDBACK_KINDS:
            raise InputError(f"A feedback kind is one of: {', '.join(FEEDBACK_KINDS)}")
        self._record(AgentEventType.FEEDBACK, *with_value({"kind": kind}, value))

    def record_outcome(self, name: str, value: Any, *, source: str = "application") -> None:
        self._require_open()
        self._stream.send(self._timeline.outcome(checked_name("name", name), value, source))

    def _evidence(self, trace: Trace) -> AgentRunBundle | None:
        return None if self._stream.broken else self._timeline.model_call(trace)

    def _record(
        self,
        kind: AgentEventType,
        facts: dict[str, Any],
        content: dict[str, Any] | None = None,
        **fields: Any,
    ) -> None:
        self._require_open()
        self._stream.send(self._timeline.add(kind, facts, content, **fields))

    def _open(self) -> AgentRunBundle:
        self._timeline = self._begin(self._request)
        self.request_id = self._timeline.turn.turn_id
        return self._stream.piece(self._timeline.turn)

    def _close(self, error: BaseException | None) -> AgentRunBundle:
        return self._timeline.end(exit_status(error), self._response)


def _checked_text(field: str, text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{field} must be text, not {type(text).__name__}")
    return text


def _decoded(output: Output) -> str | None:
    return output.decode(errors="replace") if isinstance(output, bytes) else output


def _path_hash(path: FilePath) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()
