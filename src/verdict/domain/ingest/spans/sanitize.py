"""Redacting imported spans. This needs no store, so it is done before a write begins."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from verdict.domain.ingest.records import CheckedTrace, Record
from verdict.domain.ingest.spans import runs
from verdict.domain.ingest.spans.model import (
    LoggedText,
    Observation,
    PendingContent,
    SanitizedSpan,
    SpanKind,
    SpanNode,
    key_in,
    key_of,
    run_id_of,
    span_id_of,
)
from verdict.domain.runs.model import AgentEvent, AgentEventType, AgentRun, AgentRunBundle
from verdict.domain.traces.messages import latest_user_message, message_text
from verdict.domain.traces.model import MAX_AMOUNT, RELEASE_TAG, SOURCE_TAG, SpanRecord, Trace, WorkKind
from verdict.domain.values import LOCAL_TENANT, is_id, json_text, stable_id

# Producers cut long texts at different lengths, so only their beginnings are compared.
_QUESTION_CHARACTERS = 200
_WORK = {SpanKind.AGENT: WorkKind.AGENT, SpanKind.TOOL: WorkKind.TOOL}


class SpanSanitizer:
    """Turns observations into redacted spans.

    `prepare` checks and redacts a record, or raises InputError. `scope` keeps sources with equal IDs apart.
    """

    def __init__(self, prepare: Callable[[Record], Any], scope: str) -> None:
        self._prepare = prepare
        self._scope = scope

    def span(self, seen: Observation) -> SanitizedSpan:
        identifier = stable_id(self._scope, seen.trace_id, seen.span_id)
        node = SpanNode(
            span=key_in(identifier),
            kind=seen.kind,
            started_at=seen.started_at,
            ended_at=seen.ended_at if seen.ended_at and seen.ended_at >= seen.started_at else None,
            parent=self._relative(seen, seen.parent_id),
            head=self._relative(seen, seen.head_id),
            failed=seen.error is not None or bool(seen.call and seen.call.error),
            request=self._request(seen.trace_id or seen.head_id),
            span_id=seen.span_id if is_id(seen.span_id) else None,
            request_id=next(filter(is_id, (seen.trace_id, seen.head_id)), None),
            session_id=seen.session_id,
            user_id_hash=seen.user_id_hash,
        )
        if seen.call is not None:
            if seen.tags or seen.head_id:
                self._record(seen, node)
            return self._call(seen, seen.call, node, identifier)
        if seen.kind is SpanKind.TOOL:
            bundle = runs.bundle_of(_run(seen, node), events=_tool_events(seen, node))
            events = self._prepare(bundle).events
            # These were redacted as structures, whose keys may show that a value is a secret.
            said = {name: value for event in events for name, value in event.attributes.items()}
            work = _work(seen, node, said.get("arguments"), said.get("result"))
            return SanitizedSpan(node, events=events, record=self._record(seen, node, **work))
        if seen.kind is SpanKind.TRACE:
            self._record(seen, node)
            if seen.release:
                tags = self._prepare(Trace(tags={RELEASE_TAG: seen.release})).trace.tags
                node.release_tag = tags[RELEASE_TAG]
            return SanitizedSpan(node)
        record = self._record(seen, node, **_work(seen, node, seen.input, seen.output))
        if seen.kind is SpanKind.AGENT or node.parent is None:
            prepared = self.run_of(_run(seen, node), record)
            node.run = prepared.run
            return SanitizedSpan(node, bundle=prepared, record=record)
        return SanitizedSpan(node, record=record)

    def run_of(self, run: AgentRun, span: SpanRecord) -> AgentRunBundle:
        turn = runs.turn_of(run, span.input_redacted, span.output_redacted)
        prepared: AgentRunBundle = self._prepare(runs.bundle_of(run, turn))
        return prepared

    def _record(self, seen: Observation, node: SpanNode, **work: Any) -> SpanRecord:
        """Redacts a span, and gives its node the name and the tags to hand down."""
        given = {"started_at": node.started_at, "attributes": seen.tags, **work}
        record: SpanRecord = self._prepare(SpanRecord(span_id_of(node.span), seen.name or "", **given))
        node.name = None if seen.is_round else record.name or None
        node.tags = {name: json_text(value) for name, value in record.attributes.items()} or None
        return record

    def logged_text(self, logged: LoggedText) -> PendingContent:
        content: Trace = self._prepare(logged.content).trace
        said = content.raw_messages, content.response_redacted, content.tool_calls
        span = key_of(self._scope, logged.trace_id, logged.span_id)
        mark = key_of(logged.position, msgspec.json.encode(said))
        return PendingContent(span, mark, content, logged.position, request=self._request(logged.trace_id))

    def _request(self, trace_id: str | None) -> int | None:
        return key_of(self._scope, trace_id) if trace_id else None

    def _relative(self, seen: Observation, span_id: str | None) -> int | None:
        return key_of(self._scope, seen.trace_id, span_id) if span_id and span_id != seen.span_id else None

    def _call(self, seen: Observation, call: Trace, node: SpanNode, trace_id: str) -> SanitizedSpan:
        release = {RELEASE_TAG: seen.release} if seen.release else {}
        checked: CheckedTrace = self._prepare(
            replace(
                call,
                trace_id=trace_id,
                request_id=node.request_id,
                started_at=node.started_at,
                ended_at=node.ended_at,
                error=seen.error or call.error,
                session_id=seen.session_id or seen.default_session_id,
                user_id_hash=seen.user_id_hash,
                service_name=seen.service_name,
                environment=seen.environment,
                tags=call.tags | {SOURCE_TAG: seen.source} | release,
            )
        )
        trace = checked.trace
        node.producer = key_of(seen.producer, seen.half)
        node.response = key_of(self._scope, trace.response_id) if trace.response_id else None
        model = trace.request_model or trace.response_model
        node.likeness = key_of(self._scope, trace.service_name, model, node.failed)
        node.question = _question(trace)
        node.input_tokens, node.output_tokens = trace.input_tokens, trace.output_tokens
        node.answered = trace.response_redacted is not None or bool(trace.tool_calls)
        if seen.half:
            node.half = seen.half
            node.stream = key_of(self._scope, seen.producer, trace.request_model, trace.prompt_redacted)
        return SanitizedSpan(node, call=checked)


def _work(seen: Observation, node: SpanNode, given: Any, returned: Any) -> dict[str, Any]:
    """The fields of a span's record, but for those that its ancestors decide."""
    took = node.ended_at and (node.ended_at - node.started_at).total_seconds() * 1000
    return {
        "kind": _WORK.get(seen.kind, WorkKind.STEP) if seen.documents is None else WorkKind.RETRIEVAL,
        "request_id": node.request_id,
        "ended_at": node.ended_at,
        "duration_ms": None if took and took > MAX_AMOUNT else took,
        "error": seen.error,
        "session_id": seen.default_session_id,
        "input_redacted": None if given is None else json_text(given),
        "output_redacted": None if returned is None else json_text(returned),
        "documents": seen.documents or (),
    }


def _question(trace: Trace) -> int | None:
    messages = trace.raw_messages or ()
    position = latest_user_message(messages)
    return None if position is None else key_of(message_text(messages[position])[:_QUESTION_CHARACTERS])


def _run(seen: Observation, node: SpanNode) -> AgentRun:
    return AgentRun(
        run_id=run_id_of(node.span),
        source_session_id=runs.source_session_id(seen.source, run_id_of(node.span)),
        tenant_id=LOCAL_TENANT,
        started_at=node.started_at,
        ended_at=node.ended_at,
        status=runs.status_of(node),
        agent_name=seen.name,
        agent_version=seen.release,
        session_id=seen.default_session_id,
        service_name=seen.service_name,
        environment=seen.environment,
    )


def _tool_events(seen: Observation, node: SpanNode) -> tuple[AgentEvent, ...]:
    def event(event_type: AgentEventType, **attributes: Any) -> AgentEvent:
        named = {"tool_name": seen.name, "call_id": seen.tool_call_id or str(node.span), **attributes}
        return runs.event_of(node, event_type, {key: each for key, each in named.items() if each is not None})

    call = event(AgentEventType.TOOL_CALL, arguments=seen.input)
    if node.ended_at is None:
        return (call,)
    result = {"message": seen.error} if seen.output is None and node.failed else seen.output
    return call, event(AgentEventType.TOOL_RESULT, result=result, is_error=node.failed)
