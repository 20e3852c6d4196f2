"""The record of one turn as it grows. Any thread may add to it."""

import itertools
from typing import Any

from msgspec.structs import replace

from verdict.domain.agent_run import (
    AgentEvent,
    AgentEventType,
    AgentRunBundle,
    AgentTurn,
    EvidenceState,
    ExecutionStatus,
    PrivacyClassification,
)
from verdict.domain.findings import EVIDENCE_LOST
from verdict.domain.ids import new_id
from verdict.domain.live_evidence import (
    CONTENT_NOT_CAPTURED,
    PROVENANCE,
    call_status,
    call_summary,
    turn_usage,
    with_value,
)
from verdict.domain.times import utc_now
from verdict.domain.trace import Trace
from verdict.entrypoints.sdk.agents.stream import EvidenceStream

_OMITTED = PrivacyClassification.OMITTED


class Timeline:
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
        """`facts` are always kept, and `content` only if content is captured. `fields` are the event's own."""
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
        """A stream may end after its turn has. A call that only starts then is none of the turn's."""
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
        ended = replace(
            self.turn, status=status, ended_at=utc_now(), **turn_usage(list(self._calls.values()))
        )
        # The application may learn who is asking only inside the turn.
        ended = replace(ended, user_id_hash=self.stream.current_user() or ended.user_id_hash)
        if response is not None and self.stream.keeps_content:
            ended = replace(ended, final_response_redacted=response, response_state=EvidenceState.PRESENT)
        self.turn = ended
        return self.stream.piece(ended)
