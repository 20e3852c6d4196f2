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
)
from verdict.domain.runs.model import AgentEvent, AgentEventType, AgentRun, AgentRunBundle
from verdict.domain.traces.messages import latest_user_message, message_text
from verdict.domain.traces.model import RELEASE_TAG, SOURCE_TAG, Trace
from verdict.domain.values import LOCAL_TENANT, is_id, stable_id

# Producers cut long texts at different lengths, so only their beginnings are compared.
_QUESTION_CHARACTERS = 200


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
            request=self._request(seen.trace_id),
            span_id=seen.span_id if is_id(seen.span_id) else None,
            request_id=next(filter(is_id, (seen.trace_id, seen.head_id)), None),
            session_id=seen.session_id,
            user_id_hash=seen.user_id_hash,
        )
        if seen.call is not None:
            return self._call(seen, seen.call, node, identifier)
        if seen.kind is SpanKind.TOOL:
            bundle = runs.bundle_of(_run(seen, node), events=_tool_events(seen, node))
            return SanitizedSpan(node, events=self._prepare(bundle).events)
        if seen.kind is SpanKind.TRACE and seen.release:
            node.release_tag = self._prepare(Trace(tags={RELEASE_TAG: seen.release})).trace.tags[RELEASE_TAG]
        elif seen.kind is SpanKind.AGENT or (seen.kind is SpanKind.STEP and node.parent is None):
            run = _run(seen, node)
            prepared: AgentRunBundle = self._prepare(
                runs.bundle_of(run, runs.turn_of(run, seen.input, seen.output))
            )
            node.run = prepared.run
            return SanitizedSpan(node, bundle=prepared)
        return SanitizedSpan(node)

    def logged_text(self, logged: LoggedText) -> PendingContent:
        content: Trace = self._prepare(logged.content).trace
        said = content.raw_messages, content.response_redacted, content.tool_calls
        span = key_of(self._scope, logged.trace_id, logged.span_id)
        mark = key_of(logged.position, msgspec.json.encode(said))
        return PendingContent(span, mark, content, logged.position, request=self._request(logged.trace_id))

    def _request(self, trace_id: str) -> int | None:
        return key_of(self._scope, trace_id) if trace_id else None

    def _relative(self, seen: Observation, span_id: str | None) -> int | None:
        return key_of(self._scope, seen.trace_id, span_id) if span_id and span_id != seen.span_id else None

    def _call(self, seen: Observation, call: Trace, node: SpanNode, trace_id: str) -> SanitizedSpan:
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
                tags=call.tags
                | {SOURCE_TAG: seen.source}
                | ({RELEASE_TAG: seen.release} if seen.release else {}),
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
