"""What the recorder does for provider capture: choose the calls, say whose they are, and take their traces."""

from typing import Any

from msgspec import Struct

from verdict.domain.call_context import INTENT, RESERVED_IDS, SESSION, USER, WORKLOAD
from verdict.domain.ids import new_id
from verdict.domain.messages import is_system_message, system_prompt_fingerprint
from verdict.domain.trace import INTENT_TAG, WORKLOAD_TAG, Trace
from verdict.entrypoints.sdk.agents.blocks import AGENT, Scope
from verdict.entrypoints.sdk.recorder import Recorder, get_recorder
from verdict.entrypoints.sdk.spans import current_span


class CallTicket(Struct, frozen=True):
    blank: Trace
    recorder: Recorder
    agent: Scope | None

    def deliver(self, trace: Trace) -> None:
        source = trace.provider or "a provider"
        if self.agent and (evidence := self.agent._evidence(trace)):
            self.recorder.offer([trace, evidence], source, self.agent._stream.mark_broken)
        else:
            self.recorder.offer([trace], source)


class CaptureHost:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.keeps_content = recorder.settings.capture_content
        self.keeps_every_call = recorder.settings.sample_rate >= 1
        self.error_text = recorder.error_text
        self.settle = recorder.settle
        self.asettle = recorder.asettle
        self.hurry = recorder.hurry
        self.spent = recorder.metrics.spent
        self.failed = recorder.metrics.failed

    def admit(self) -> CallTicket | None:
        recorder, agent = self._recorder, AGENT.get()
        if get_recorder() is not recorder:
            return None
        # Even a call that is not kept uses up its ID, which the application has sent along with it.
        trace_id = _reserved_id() or new_id()
        if not (agent.sampled if agent else recorder.draw_sample()):
            return None
        settings, user, span = recorder.settings, USER.get(), current_span()
        labels = {
            tag: label for tag, label in ((WORKLOAD_TAG, WORKLOAD.get()), (INTENT_TAG, INTENT.get())) if label
        }
        blank = Trace(
            trace_id=trace_id,
            tenant_id=settings.tenant_id,
            service_name=settings.service_name,
            environment=settings.environment,
            session_id=(agent and agent.session_id) or SESSION.get(),
            user_id_hash=user and recorder.user_hash(user),
            parent_span_id=span.span_id if span else None,
            tags={**settings.tags, **(agent._stream.tags if agent else {}), **labels},
        )
        return CallTicket(blank, recorder, agent)

    def fingerprint(self, messages: list[Any]) -> str | None:
        """The one that the gate would derive, had it been given the messages."""
        return system_prompt_fingerprint(
            self._recorder.redactor.message(each) for each in messages if is_system_message(each)
        )


def _reserved_id() -> str | None:
    try:
        return (RESERVED_IDS.get() or []).pop()
    except IndexError:
        return None
