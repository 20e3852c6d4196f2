"""Two weeks of seeded conversations and agent runs, with a harmless release and then a bad one.

The traffic also moves in ways that a monitor should ignore: calls are slower in busy hours, one customer
works at night, and another runs a campaign for two days.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from random import Random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.demo import script
from verdict.domain.ingest.records import Record
from verdict.domain.runs.model import (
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
from verdict.domain.traces.messages import message_text
from verdict.domain.traces.model import (
    AGENT_RUN_TAG,
    INTENT_TAG,
    RELEASE_TAG,
    SOURCE_TAG,
    WORKLOAD_TAG,
    Document,
    SpanRecord,
    Trace,
    WorkKind,
)
from verdict.domain.values import LOCAL_TENANT

SYNTHETIC = "synthetic-demo"
DAYS = 14
BAD_RELEASE = "r42"
BAD_RELEASE_AFTER = timedelta(days=11, hours=9, minutes=14)
TRUNCATED_INTENT = "product_advice"

_CONVERSATIONS = 3000
_CAVEAT_SHARE = 0.4
_AGENT_SHARE = 0.08
_TOOL_ERROR_RATE = 0.05
_TOOL_TIME = timedelta(milliseconds=180)
_CALLS_BY_HOUR = (2, 1, 1, 1, 2, 3, 5, 7, 9, 10, 10, 9, 8, 9, 10, 10, 9, 8, 7, 6, 5, 4, 3, 2)
# A call in the busiest hour takes this much longer than one in an empty hour.
_RUSH_SLOWDOWN = 0.3
_NIGHT_HOURS = range(6)
_CAMPAIGN_DAYS = (8, 9)
# A conversation's first call, and its later ones, with how long each takes beside the usual.
_FIRST_STEP, _LATER_STEP = ("triage", 0.8), ("follow_up", 1.15)


class _Customer(Struct, frozen=True):
    """`refusals` and `slowdown` multiply the release's. The other fields are its weight in the traffic."""

    name: str
    refusals: float
    slowdown: float
    by_day: int
    by_night: int
    in_campaign: int

    def weight(self, offset: timedelta) -> int:
        if offset.seconds // 3600 in _NIGHT_HOURS:
            return self.by_night
        return self.in_campaign if offset.days in _CAMPAIGN_DAYS else self.by_day


_CUSTOMERS = (
    _Customer("summit-stores", 0.6, 1.0, by_day=75, by_night=25, in_campaign=35),
    _Customer("trail-deals", 3.0, 0.9, by_day=17, by_night=5, in_campaign=60),
    _Customer("north-wholesale", 1.0, 1.6, by_day=8, by_night=70, in_campaign=5),
)


class _Release(Struct, frozen=True):
    name: str
    after: timedelta
    system_prompt: str = script.SYSTEM_PROMPT
    error_rate: float = 0.007
    refusal_rate: float = 0.02
    slowdown: float = 1.0
    truncation_rate: float = 0.005


_RELEASES = (
    _Release("r40", timedelta()),
    _Release("r41", timedelta(days=5, hours=14)),
    _Release(BAD_RELEASE, BAD_RELEASE_AFTER, script.STRICTER_SYSTEM_PROMPT, 0.06, 0.11, 1.7, 0.25),
)
_MODELS = (
    ("openai", "gpt-4o-mini", "stop", "length"),
    ("anthropic", "claude-haiku-4-5", "end_turn", "max_tokens"),
)


def demo_traffic(end: datetime) -> Iterator[tuple[Record, ...]]:
    """The records of each conversation, oldest first. `end` is a midnight."""
    random = Random(7)
    hours = random.choices(range(24), _CALLS_BY_HOUR, k=_CONVERSATIONS)
    offsets = sorted(
        timedelta(random.randrange(DAYS), hours=hour, minutes=random.uniform(0, 52)) for hour in hours
    )
    for number, offset in enumerate(offsets):
        release = next(each for each in reversed(_RELEASES) if each.after <= offset)
        intent = random.choices(script.INTENTS, [each.weight for each in script.INTENTS])[0]
        customer = random.choices(_CUSTOMERS, [each.weight(offset) for each in _CUSTOMERS])[0]
        at = end - timedelta(DAYS) + offset
        exchanges = list(_conversation(random, f"demo-{number:04}", at, release, intent, customer))
        spans = [span for call in exchanges for span in _spans(call, intent)]
        if random.random() >= _AGENT_SHARE:
            yield *exchanges, *spans
            continue
        run = _agent_run(random, exchanges, intent.tool)
        yield (
            *(replace(each, tags={**each.tags, AGENT_RUN_TAG: run.run.run_id}) for each in exchanges),
            run,
            *spans,
        )


def _spans(call: Trace, intent: script.Intent) -> Iterator[SpanRecord]:
    """The request around a call: a search of the help articles, and then the call's step."""
    began, question = call.started_at - _TOOL_TIME, message_text((call.raw_messages or [None])[-1])
    article = Document(
        f"What to tell a customer about {intent.key.replace('_', ' ')}.", f"help/{intent.key}", 0.8
    )

    def span(
        span_id: str | None, name: str | None, start: datetime, end: datetime | None, **more: Any
    ) -> SpanRecord:
        return SpanRecord(
            span_id or "",
            name or "",
            started_at=start,
            ended_at=end,
            duration_ms=(end - start) / timedelta(milliseconds=1) if end else None,
            request_id=call.request_id,
            session_id=call.session_id,
            **more,
        )

    said = {"input_redacted": question, "output_redacted": call.response_redacted, "error": call.error}
    inside = {"parent_span_id": call.request_id, "parent_name": "support"}
    found = {"kind": WorkKind.RETRIEVAL, "documents": (article,)}
    yield span(call.request_id, "support", began, call.ended_at, **said)
    yield span(f"search-{call.trace_id}", "search", began, call.started_at, **inside, **found)
    yield span(call.parent_span_id, call.step, call.started_at, call.ended_at, **inside)


def _conversation(
    random: Random,
    session_id: str,
    at: datetime,
    release: _Release,
    intent: script.Intent,
    customer: _Customer,
) -> Iterator[Trace]:
    provider, model, stopped, cut_off = random.choices(_MODELS, (7, 3))[0]
    details = {
        "order": f"A{random.randint(1000, 9999)}",
        "item": random.choice(script.ITEMS),
        "days": random.randint(2, 9),
        "amount": random.randint(15, 240),
    }
    tags = {
        SOURCE_TAG: SYNTHETIC,
        WORKLOAD_TAG: "agent",
        INTENT_TAG: intent.key,
        RELEASE_TAG: release.name,
        "region": random.choices(("us", "eu", "apac"), (5, 4, 1))[0],
        "customer": customer.name,
    }
    service = random.choices(("support-chat", "help-centre"), (4, 1))[0]
    # Some conversations go badly as a whole, as real ones do.
    trouble = random.gammavariate(1, 1)
    truncation_rate = (release if intent.key == TRUNCATED_INTENT else _RELEASES[0]).truncation_rate
    own = Random(session_id)
    articles = "\n".join(own.sample(script.ARTICLES, 2))
    system = release.system_prompt.format(name=own.choice(script.NAMES), day=at, articles=articles)
    history = [{"role": "system", "content": system}]
    for turn in range(random.choices((1, 2, 3, 4, 5), (40, 28, 17, 10, 5))[0]):
        history = [*history, {"role": "user", "content": random.choice(intent.questions).format(**details)}]
        step, slowdown = _LATER_STEP if turn else _FIRST_STEP
        rush = 1 + _RUSH_SLOWDOWN * _CALLS_BY_HOUR[at.hour] / max(_CALLS_BY_HOUR)
        slowdown *= rush * customer.slowdown * release.slowdown
        latency = round(random.lognormvariate(6.5, 0.3) * slowdown, 1)
        outcome: dict[str, Any]
        if random.random() < release.error_rate * trouble:
            outcome = {"error": random.choice(script.ERRORS)}
        else:
            answer = " ".join(
                (random.choice(intent.answers), *random.sample(script.CLOSINGS, random.randint(0, 2)))
            )
            refused, truncated = (
                random.random() < release.refusal_rate * customer.refusals * trouble,
                random.random() < truncation_rate,
            )
            if release.name == BAD_RELEASE and own.random() < _CAVEAT_SHARE:
                answer = f"{script.CAVEAT} {answer}"
            answer = random.choice(script.REFUSALS) if refused else answer.format(**details)
            answer = answer[:-24] if truncated else answer
            outcome = {
                "response_redacted": answer,
                "response_model": model,
                "finish_reason": cut_off if truncated else stopped,
                "input_tokens": 400 + sum(len(message["content"]) for message in history) // 4,
                "output_tokens": len(answer) // 4,
            }
        yield Trace(
            trace_id=f"{session_id}-{turn}",
            started_at=at,
            ended_at=at + timedelta(milliseconds=latency),
            latency_ms=latency,
            provider=provider,
            request_model=model,
            raw_messages=history,
            session_id=session_id,
            service_name=service,
            environment="demo",
            tags=tags,
            request_id=f"turn-{session_id}-{turn}",
            parent_span_id=f"step-{session_id}-{turn}",
            step=step,
            **outcome,
        )
        if "response_redacted" in outcome:
            history = [*history, {"role": "assistant", "content": outcome["response_redacted"]}]
        at += timedelta(seconds=random.uniform(20, 90))


def _agent_run(random: Random, calls: Sequence[Trace], tool: str) -> AgentRunBundle:
    """One turn for each call: the agent uses its tool, then asks the model."""
    first, last = calls[0], calls[-1]
    run = AgentRun(
        run_id=f"run-{first.session_id}",
        source_session_id=first.tags[SOURCE_TAG],
        tenant_id=LOCAL_TENANT,
        started_at=first.started_at - _TOOL_TIME,
        status=_status(last.error),
        ended_at=last.ended_at,
        agent_name="support-agent",
        agent_version=first.tags[RELEASE_TAG],
        session_id=first.session_id,
        service_name=first.service_name,
        environment=first.environment,
    )
    return AgentRunBundle(
        SourceSession(run.source_session_id, source_kind=first.tags[SOURCE_TAG]),
        run,
        tuple(_turn(run.run_id, number, call) for number, call in enumerate(calls)),
        tuple(event for call in calls for event in _events(call, tool, random.random() < _TOOL_ERROR_RATE)),
    )


def _turn(run_id: str, number: int, call: Trace) -> AgentTurn:
    return AgentTurn(
        turn_id=f"turn-{call.trace_id}",
        run_id=run_id,
        sequence=number,
        started_at=call.started_at - _TOOL_TIME,
        status=_status(call.error),
        ended_at=call.ended_at,
        user_request_redacted=message_text((call.raw_messages or [None])[-1]),
        final_response_redacted=call.response_redacted,
        request_state=EvidenceState.PRESENT,
        response_state=EvidenceState.MISSING if call.error else EvidenceState.PRESENT,
    )


def _events(call: Trace, tool: str, tool_failed: bool) -> Iterator[AgentEvent]:
    used = {"tool_name": tool, "call_id": f"call-{call.trace_id}"}
    result = {"error_type": "TimeoutError", "message": "no answer in 5 s"} if tool_failed else {"found": True}
    steps: list[tuple[AgentEventType, object, dict[str, Any]]] = [
        (AgentEventType.TOOL_CALL, False, {**used, "arguments": {"conversation": call.session_id}}),
        (AgentEventType.TOOL_RESULT, tool_failed, {**used, "result": result, "is_error": tool_failed}),
        (AgentEventType.MODEL_CALL, call.error, {"latency_ms": call.latency_ms}),
    ]
    for sequence, (event_type, failed, attributes) in enumerate(steps):
        yield AgentEvent(
            event_id=f"event-{call.trace_id}-{sequence}",
            turn_id=f"turn-{call.trace_id}",
            sequence=sequence,
            occurred_at=call.started_at - _TOOL_TIME * (sequence == 0),
            event_type=event_type,
            status=_status(failed),
            provenance=call.tags[SOURCE_TAG],
            attributes=attributes,
            privacy_classification=PrivacyClassification.REDACTED,
            trace_id=call.trace_id if event_type == AgentEventType.MODEL_CALL else None,
        )


def _status(failed: object) -> ExecutionStatus:
    return ExecutionStatus.FAILED if failed else ExecutionStatus.COMPLETED
