"""OpenAI's background responses: one request starts the call, and a later one fetches its answer.

Both write the same trace, and the store joins them. Its ID comes from the response's, so the answer may be
fetched by another process.
"""

from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from verdict.adapters.capture.call import Call, Host, PendingCall
from verdict.adapters.providers.openai import Responses
from verdict.domain.traces.context import RESERVED_IDS, bound
from verdict.domain.traces.model import Trace
from verdict.domain.values import stable_id, utc_now

_REMEMBERED = 1024


class BackgroundResponses:
    """Remembers recent background responses, to join each answer to its request."""

    def __init__(self, host: Host) -> None:
        self._host = host
        # By response ID: the pending call and trace ID of a call that is running, or None once it is answered.
        self._recent: dict[str, tuple[PendingCall, str] | None] = {}

    def follow(self, call: Call) -> None:
        """Follows a request that may start a background response."""
        if isinstance(call.reply, Responses):
            call.deliver = partial(self._started, call.reply, RESERVED_IDS.get() is not None)

    def fetch(self, response_id: str, is_stream: bool) -> Call | None:
        """The call for a request about an existing response, if it could add anything."""
        pending: PendingCall | None
        if running := self._recent.get(response_id):
            pending = running[0]
        elif response_id in self._recent or not (pending := self._admit(is_stream)):
            return None
        reply = Responses()
        call = Call(self._host, pending, reply, is_stream)
        call.deliver = partial(self._fetched, reply, response_id, is_stream)
        return call

    def _admit(self, is_stream: bool) -> PendingCall | None:
        if is_stream:
            return self._host.admit()
        # Under sampling, a response that is not remembered was most likely left out.
        with bound(RESERVED_IDS, None):
            return self._host.admit() if self._host.keeps_every_call else None

    def _started(self, reply: Responses, keeps_id: bool, pending: PendingCall, trace: Trace) -> None:
        if reply.in_background and (response_id := trace.response_id):
            trace = trace if keeps_id else replace(trace, trace_id=_trace_id(response_id))
            is_running = trace.finish_reason is None
            self._remember(response_id, (pending, trace.trace_id) if is_running else None)
            if is_running:
                trace = replace(trace, ended_at=None, latency_ms=None, error=None, tags=pending.blank.tags)
        pending.deliver(trace)

    def _fetched(
        self, reply: Responses, response_id: str, is_stream: bool, pending: PendingCall, trace: Trace
    ) -> None:
        running = self._recent.get(response_id)
        if not (running or reply.in_background):
            # Streaming an ordinary response shows a model at work, while fetching one does not.
            if is_stream:
                pending.deliver(trace)
            return
        if trace.finish_reason is None:
            return
        self._remember(response_id, None)
        if running:
            trace = replace(trace, trace_id=running[1])
        else:
            # The request that started it says when and where that was.
            started_at = reply.created_at or trace.started_at
            context = dict.fromkeys(("service_name", "environment", "parent_span_id", "request_id", "step"))
            tags = {name: value for name, value in trace.tags.items() if name not in pending.blank.tags}
            trace = replace(
                trace, trace_id=_trace_id(response_id), started_at=started_at, tags=tags, **context
            )
        took = utc_now() - trace.started_at
        if reply.created_at and reply.completed_at:
            took = reply.completed_at - reply.created_at
        took = max(took, timedelta())
        times = {"ended_at": trace.started_at + took, "latency_ms": took.total_seconds() * 1000}
        pending.deliver(replace(trace, time_to_first_token_ms=None, **times))

    def _remember(self, response_id: str, running: tuple[PendingCall, str] | None) -> None:
        self._recent[response_id] = running
        for oldest in list(self._recent)[:-_REMEMBERED]:
            self._recent.pop(oldest, None)


def _trace_id(response_id: str) -> str:
    return stable_id("background response", response_id)
