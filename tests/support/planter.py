"""Records with a new secret wherever they can hold text."""

import json
import random
from datetime import timedelta

import msgspec

from tests.support.planted import SECRETS
from tests.support.records import START, TENANT
from verdict import AgentEvent, AgentEventType, AgentRun, AgentRunBundle, AgentTurn, SourceSession
from verdict.domain.scores.model import DimensionScore, Judgment
from verdict.domain.traces.model import SpanRecord, ToolCall, Trace
from verdict.domain.values import Verdict

CANARY = "innocentcanary"


class Planter:
    def __init__(self):
        self._rng = random.Random(1)
        self.secrets = []

    def __call__(self):
        """A short text with secrets of three sorts, new on every call."""
        return f"{CANARY} {self.secret('github')} {self.secret('email')} password={self.secret('hex')}"

    def secret(self, kind="word"):
        """By default a plain word, which only a field's name can give away."""
        self.secrets.append(SECRETS[kind](self._rng))
        return self.secrets[-1]

    def payload(self):
        embedded = json.dumps({"api_key": self.secret()})
        return {"note": self(), self(): [self()], "password": self.secret(), "embedded": embedded}

    def record(self, kind, **given):
        """A record with secrets in every text field, including any added later, other than its IDs."""
        planted = {
            field.name: self()
            for field in msgspec.structs.fields(kind)
            if field.type in (str, str | None) and not field.name.endswith(("_id", "_fingerprint", "_hash"))
        }
        return kind(**planted | given)


def planted_trace(plant):
    return plant.record(
        Trace,
        trace_id="t1",
        tenant_id=TENANT,
        started_at=START,
        ended_at=START + timedelta(seconds=1),
        tags={plant(): plant(), "api_key": plant.secret()},
        tool_calls=(plant.record(ToolCall, arguments=plant.payload()),),
        raw_messages=[
            {"role": "system", "content": plant()},
            {"role": plant(), "content": [{"type": "tool_use", "input": plant.payload()}]},
        ],
    )


def planted_judgment(plant):
    return plant.record(
        Judgment,
        trace_id="t1",
        tenant_id=TENANT,
        dimensions=[plant.record(DimensionScore, verdict=Verdict.PASS)],
        judge_models=[plant()],
        expected_dimensions=[plant()],
        evaluator_config=plant.payload(),
    )


def planted_span(plant):
    return plant.record(SpanRecord, tenant_id=TENANT, attributes=plant.payload())


def planted_run(plant):
    attributes = [
        {"tool_name": plant(), "arguments": plant.payload()},
        {"name": "api_key", "value": plant.secret()},
        {"name": "password", "text": plant.secret()},
    ]
    event_types = (AgentEventType.TOOL_CALL, AgentEventType.CONTEXT, AgentEventType.INSTRUCTION)
    events = (
        plant.record(
            AgentEvent, event_id=f"e{n}", turn_id="u1", sequence=n, occurred_at=START, event_type=event_type,
            attributes=attributes[n],
        )
        for n, event_type in enumerate(event_types)
    )  # fmt: skip
    return AgentRunBundle(
        plant.record(SourceSession, source_session_id="s1"),
        plant.record(AgentRun, run_id="r1", source_session_id="s1", tenant_id=TENANT, started_at=START),
        (plant.record(AgentTurn, turn_id="u1", run_id="r1", sequence=0, started_at=START),),
        tuple(events),
    )
