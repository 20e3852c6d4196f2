"""Turning a deduplicated transcript into records: a run, and a trace for each whole response."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from verdict.domain.ingest.histories.threads import HistoryScope
from verdict.domain.ingest.histories.transcript import (
    Activity,
    CountedCall,
    Response,
    Source,
    Transcript,
    TranscriptStep,
    TranscriptTurn,
    TurnEnd,
    TurnUsage,
    UserMessage,
    turns_of,
)
from verdict.domain.runs.model import (
    COMPLETE,
    PARTIAL,
    UNCERTAIN,
    AgentEvent,
    AgentEventType,
    AgentRun,
    AgentRunBundle,
    AgentTurn,
    EvidenceState,
    ExecutionStatus,
    PrivacyClassification,
    SourceSession,
)
from verdict.domain.traces.model import (
    AGENT_RUN_TAG,
    AGENT_VERSION_TAG,
    AGENT_WORKLOAD,
    SOURCE_TAG,
    USAGE_TAG,
    WORKLOAD_TAG,
    ToolCall,
    Trace,
)
from verdict.domain.values import LOCAL_TENANT, stable_id


class StoredTurn(Struct, frozen=True):
    """A turn that an earlier scan stored."""

    turn_id: str
    sequence: int
    started_at: datetime


class Retraction(Struct, frozen=True):
    """Stored turns and events to remove from a run, since they turned out to be copies of another run's."""

    run_id: str
    turn_ids: list[str]
    event_ids: list[str]


class ThreadRecords:
    """Builds the records of one transcript.

    `stored` has each run's turns from earlier scans. Turns whose file has gone are kept, and numbering continues
    after them.
    """

    def __init__(
        self,
        transcript: Transcript,
        stored: Mapping[str, Sequence[StoredTurn]],
        scope: HistoryScope,
        with_content: bool,
    ) -> None:
        self._transcript = transcript
        self._scope = scope
        self._with_content = with_content
        self.run_id = scope.run_id(transcript.run_id)
        self._stored = stored.get(self.run_id, ())
        self._turns = turns_of(transcript.steps)
        self._possible_turns = {self._turn_id(step) for step in transcript.steps} if self._stored else set()

    def records(self) -> list[Trace | AgentRunBundle]:
        # A Claude Code file of nothing but copies and bookkeeping is no run. Every Codex thread is one.
        if not self._turns and self._transcript.source is Source.CLAUDE_CODE:
            return []
        return [*(trace for turn in self._turns for trace in self._traces(turn)), self._bundle()]

    def retraction(self) -> Retraction | None:
        if not self._stored:
            return None
        void = self._possible_turns - {self._turn_id(turn.opener) for turn in self._turns}
        return Retraction(
            self.run_id,
            [turn.turn_id for turn in self._stored if turn.turn_id in void],
            [self._event_id(step) for step in self._transcript.steps if not step.counted],
        )

    def _bundle(self) -> AgentRunBundle:
        transcript = self._transcript
        started_at = self._turns[0].steps[0].at if self._turns else transcript.started_at
        earlier = [
            turn
            for turn in self._stored
            if turn.turn_id not in self._possible_turns and turn.started_at <= started_at
        ]
        first = max((turn.sequence + 1 for turn in earlier), default=0)
        turns = tuple(self._turn(turn, sequence) for sequence, turn in enumerate(self._turns, first))
        started_at = min(
            [started_at, *(turn.started_at for turn in earlier), *(turn.started_at for turn in turns)]
        )
        ended_at = turns[-1].ended_at if turns else None
        session_id = f"source_{stable_id(transcript.source, self.run_id)}"
        return AgentRunBundle(
            SourceSession(
                session_id, source_kind=transcript.source.value, started_at=started_at, ended_at=ended_at
            ),
            AgentRun(
                run_id=self.run_id,
                source_session_id=session_id,
                tenant_id=LOCAL_TENANT,
                started_at=started_at,
                status=turns[-1].status if turns else ExecutionStatus.UNKNOWN,
                ended_at=ended_at,
                agent_name=self._agent_name(),
                agent_version=transcript.version,
                session_id=self._session_id(),
                parent_run_id=transcript.parent_run_id and self._scope.run_id(transcript.parent_run_id),
                service_name=transcript.source.value,
            ),
            turns,
            tuple(event for turn in self._turns for event in self._events(turn)),
        )

    def _turn(self, turn: TranscriptTurn, sequence: int) -> AgentTurn:
        calls = [step for step in turn.steps if isinstance(step, Response | CountedCall)]
        usage = TurnUsage.total(call.usage for call in calls)
        basis = COMPLETE if all(map(_is_complete, calls)) else PARTIAL
        if self._transcript.uncertain:
            basis = UNCERTAIN
        total = (usage.input_tokens or 0) + (usage.output_tokens or 0)
        last = max(step.ended_at if isinstance(step, Response) else step.at for step in turn.steps)
        return AgentTurn(
            turn_id=self._turn_id(turn.opener),
            run_id=self.run_id,
            sequence=sequence,
            started_at=turn.opener.at,
            status=turn.status,
            ended_at=None if turn.status is ExecutionStatus.UNKNOWN else last,
            user_request_redacted=self._text(turn.request),
            final_response_redacted=self._text(turn.answer),
            request_state=self._state(bool(turn.prompts)),
            response_state=self._state(bool(turn.answer)),
            total_tokens=total if calls and basis == COMPLETE else None,
            token_usage_basis=basis if usage != TurnUsage() else None,
            **asdict(usage),
        )

    def _events(self, turn: TranscriptTurn) -> Iterator[AgentEvent]:
        first_prompt = next(iter(turn.prompts), None)
        shown = ((step, _activity(step)) for step in turn.steps if step is not first_prompt)
        turn_id = self._turn_id(turn.opener)
        for sequence, (step, activity) in enumerate((step, each) for step, each in shown if each):
            facts = {
                name: self._scope.run_id(value) if name.endswith("_run_id") else value
                for name, value in activity.facts.items()
                if value is not None
            }
            content = {name: value for name, value in activity.content.items() if value is not None}
            privacy = PrivacyClassification.REDACTED if content else PrivacyClassification.METADATA
            omitted = bool(content) and not self._with_content
            yield AgentEvent(
                event_id=self._event_id(step),
                turn_id=turn_id,
                sequence=sequence,
                occurred_at=step.at,
                event_type=activity.event_type,
                status=activity.status,
                provenance=self._transcript.source.value,
                attributes=facts if omitted else facts | content,
                privacy_classification=PrivacyClassification.OMITTED if omitted else privacy,
                omission_reason="content_capture_disabled" if omitted else None,
                trace_id=self._scope.record_id(step.key) if isinstance(step, Response) else None,
            )

    def _traces(self, turn: TranscriptTurn) -> Iterator[Trace]:
        request = self._text(turn.request)
        tags = {
            WORKLOAD_TAG: AGENT_WORKLOAD,
            SOURCE_TAG: self._transcript.source.value,
            AGENT_RUN_TAG: self.run_id,
        }
        if self._transcript.version:
            tags[AGENT_VERSION_TAG] = self._transcript.version
        for step in turn.steps:
            if isinstance(step, Response):
                yield Trace(
                    trace_id=self._scope.record_id(step.key),
                    started_at=step.at,
                    ended_at=step.ended_at,
                    provider="anthropic",
                    request_model=step.model,
                    response_model=step.model,
                    finish_reason=step.stop_reason,
                    raw_messages=[{"role": "user", "content": request}] if request else None,
                    response_redacted=self._text(step.text),
                    tool_calls=tuple(
                        call if self._with_content else ToolCall(call.name, None, call.call_id)
                        for call in step.tool_calls
                    ),
                    session_id=self._session_id(),
                    tags=tags if _is_complete(step) else tags | {USAGE_TAG: PARTIAL},
                    service_name=self._transcript.source.value,
                    response_id=step.response_id,
                    request_id=self._turn_id(turn.opener),
                    step=self._agent_name(),
                    **asdict(step.usage),
                )

    def _agent_name(self) -> str:
        source = self._transcript.source.value
        return f"{source}-subagent" if self._transcript.is_child else source

    def _session_id(self) -> str:
        transcript = self._transcript
        return self._scope.run_id(transcript.session_id or transcript.parent_run_id or transcript.run_id)

    def _turn_id(self, opener: TranscriptStep) -> str:
        return f"turn_{self._scope.record_id(opener.key)}"

    def _event_id(self, step: TranscriptStep) -> str:
        return f"event_{self._scope.record_id(step.key)}"

    def _text(self, text: str | None) -> str | None:
        return text if self._with_content else None

    def _state(self, present: bool) -> EvidenceState:
        if not present:
            return EvidenceState.MISSING
        return EvidenceState.PRESENT if self._with_content else EvidenceState.NOT_CAPTURED


def _is_complete(call: Response | CountedCall) -> bool:
    """Whether a call's usage is final. Without a stop reason, its output count is from when it began."""
    return call.usage.is_known and (isinstance(call, CountedCall) or call.stop_reason is not None)


def _activity(step: TranscriptStep) -> Activity | None:
    """The event that a step is shown as, if any."""
    facts: dict[str, Any]
    status, content = ExecutionStatus.COMPLETED, {}
    match step:
        case Activity():
            return step
        case Response() | CountedCall():
            kind = AgentEventType.MODEL_CALL
            basis = COMPLETE if _is_complete(step) else PARTIAL
            facts = {"model": step.model, **asdict(step.usage), "usage_basis": basis}
        case UserMessage():
            kind, facts = AgentEventType.INSTRUCTION, {"name": "further_prompt", "source": "user"}
        case TurnEnd(cause=str()):
            kind, facts = AgentEventType.OUTCOME, {"name": step.cause, "source": "agent"}
            status, content = step.status, {"message": step.message}
        case _:
            return None
    return Activity(kind, status, facts, content, key=step.key, at=step.at)
