"""What the client does for provider capture: choose the calls, say whose they are, and take their traces."""

from typing import Any

from msgspec import Struct

from verdict.domain.call_context import AGENT, INTENT, RESERVED_IDS, SESSION, USER, WORKLOAD, AgentScope
from verdict.domain.ids import new_id
from verdict.domain.messages import is_system_message, system_prompt_fingerprint
from verdict.domain.trace import INTENT_TAG, WORKLOAD_TAG, Trace
from verdict.entrypoints.sdk.client import VerdictClient, get_client
from verdict.entrypoints.sdk.spans import current_span


class CallTicket(Struct, frozen=True):
    blank: Trace
    client: VerdictClient
    agent: AgentScope | None

    def deliver(self, trace: Trace) -> None:
        source = trace.provider or "a provider"
        if self.agent and (evidence := self.agent.evidence(trace)):
            self.client.offer([trace, evidence], source, self.agent.evidence_lost)
        else:
            self.client.offer([trace], source)


class CaptureHost:
    def __init__(self, client: VerdictClient) -> None:
        self._client = client
        self.keeps_content = client.settings.capture_content
        self.error_text = client.error_text
        self.settle = client.settle
        self.asettle = client.asettle
        self.hurry = client.hurry
        self.spent = client.runtime_metrics.spent
        self.failed = client.runtime_metrics.failed

    def admit(self) -> CallTicket | None:
        client, agent = self._client, AGENT.get()
        if get_client() is not client:
            return None
        # Even a call that is not kept uses up its ID, which the application has sent along with it.
        trace_id = _reserved_id() or new_id()
        if not (agent.sampled if agent else client.draw_sample()):
            return None
        settings, user, span = client.settings, USER.get(), current_span()
        labels = {
            tag: label for tag, label in ((WORKLOAD_TAG, WORKLOAD.get()), (INTENT_TAG, INTENT.get())) if label
        }
        blank = Trace(
            trace_id=trace_id,
            tenant_id=settings.tenant_id,
            service_name=settings.service_name,
            environment=settings.environment,
            session_id=(agent and agent.session_id) or SESSION.get(),
            user_id_hash=user and client.user_hash(user),
            parent_span_id=span.span_id if span else None,
            tags={**settings.tags, **(agent.tags if agent else {}), **labels},
        )
        return CallTicket(blank, client, agent)

    def fingerprint(self, messages: list[Any]) -> str | None:
        """The one that the gate would derive, had it been given the messages."""
        return system_prompt_fingerprint(
            self._client.redactor.message(each) for each in messages if is_system_message(each)
        )


def _reserved_id() -> str | None:
    try:
        return (RESERVED_IDS.get() or []).pop()
    except IndexError:
        return None
