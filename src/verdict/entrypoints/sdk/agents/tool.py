"""A tool's use: a call event when it starts, and a result event when it ends."""

from typing import Any

from verdict.domain.agent_run import AgentEventType, AgentRunBundle, ExecutionStatus
from verdict.domain.ids import new_id
from verdict.domain.live_evidence import exit_status
from verdict.entrypoints.sdk.agents.blocks import Block
from verdict.entrypoints.sdk.agents.timeline import Timeline
from verdict.entrypoints.sdk.recorder import describe


class Tool(Block):
    """Made by `turn.tool`."""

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
