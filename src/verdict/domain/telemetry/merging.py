"""One trace from all that its spans say. The innermost span is nearest to the provider, so it is believed first."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from verdict.domain.messages import prompt_text, system_prompt_fingerprint
from verdict.domain.telemetry.nodes import Node, Parcel, run_id_of
from verdict.domain.trace import AGENT_RUN_TAG, RELEASE_TAG, Trace

_PROMPT = ("raw_messages", "prompt_redacted", "system_prompt_fingerprint")
_REPLY = ("response_redacted", "tool_calls")
_SEPARATE = tuple(
    name for name in Trace.__struct_fields__ if name not in (*_PROMPT, *_REPLY, "tags", "error")
)
_MILLISECOND = timedelta(milliseconds=1)


def merged(accounts: Sequence[Trace]) -> Trace:
    """Each field from the first account that has it. A prompt and a reply are each taken whole."""
    if len(accounts) == 1:
        return accounts[0]
    asked = max(accounts, key=lambda each: each.raw_messages is not None)
    answered = max(accounts, key=_fullness_of_reply)
    fields = {name: _first(getattr(each, name) for each in accounts) for name in _SEPARATE}
    fields |= {name: getattr(asked, name) for name in _PROMPT}
    fields |= {name: getattr(answered, name) for name in _REPLY}
    tags = {name: value for each in reversed(accounts) for name, value in each.tags.items()}
    return Trace(**fields, tags=tags, error=max((each.error or "" for each in accounts), key=len) or None)


def settled(trace: Trace, trace_id: str, members: Sequence[Node]) -> Trace:
    """The trace with the times of its spans, and what their ancestors handed down."""
    started_at = min(node.started_at for node in members)
    ended_at = max((node.ended_at for node in members if node.ended_at), default=None)
    agent = agent_of(members)
    learned = {
        RELEASE_TAG: _first(node.release_tag for node in members),
        AGENT_RUN_TAG: None if agent is None else run_id_of(agent),
    }
    return replace(
        trace,
        trace_id=trace_id,
        started_at=started_at,
        ended_at=ended_at,
        latency_ms=(ended_at - started_at) / _MILLISECOND if ended_at else None,
        session_id=_first(node.session_id for node in members) or trace.session_id,
        user_id_hash=_first(node.user_id_hash for node in members) or trace.user_id_hash,
        tags={name: value for name, value in learned.items() if value} | trace.tags,
    )


def agent_of(members: Iterable[Node]) -> int | None:
    agent: int | None = _first(node.agent for node in members)
    return agent


def without_wrapper(trace: Trace, members: Sequence[Node]) -> Trace:
    """Takes back what a span lent to its first child before a second child showed it to be a wrapper."""
    if not any(node.answered for node in members):
        trace = replace(trace, response_redacted=None, tool_calls=())
    if not any(node.failed for node in members):
        trace = replace(trace, error=None)
    if all(node.response is None for node in members):
        trace = replace(trace, response_id=None)
    if all(node.input_tokens is None for node in members):
        trace = replace(trace, input_tokens=None, cached_input_tokens=None, cache_write_input_tokens=None)
    if all(node.output_tokens is None for node in members):
        trace = replace(
            trace, output_tokens=None, reasoning_output_tokens=None, cost_usd=None, cost_source=None
        )
    return trace


def with_logged_text(trace: Trace, node: Node, parcels: Iterable[Parcel]) -> Trace:
    """Notes the messages in `node.logged`, so that each is added once however often it is delivered."""
    for parcel in parcels:
        if parcel.content is None:
            continue
        if parcel.position is None:
            trace = merged([trace, parcel.content])
            continue
        logged, messages = list(node.logged or ()), list(trace.raw_messages or ())
        # A call whose spans brought messages of their own needs none from the logs.
        if len(messages) != len(logged) or (parcel.position, parcel.mark) in logged:
            continue
        at = bisect_right(logged, parcel.position, key=lambda entry: entry[0])
        logged.insert(at, (parcel.position, parcel.mark))
        messages[at:at] = parcel.content.raw_messages or ()
        node.logged = logged
        trace = replace(
            trace,
            raw_messages=messages,
            prompt_redacted=prompt_text(messages),
            system_prompt_fingerprint=system_prompt_fingerprint(messages),
        )
    return trace


def _fullness_of_reply(trace: Trace) -> int:
    return 2 if trace.response_redacted or trace.tool_calls else int(trace.response_redacted is not None)


def _first(values: Iterable[Any]) -> Any:
    return next((value for value in values if value is not None), None)
