"""How a record that is written again joins the stored one: what it does not mention stays."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.ports.prices import Prices
from verdict.domain.runs.model import (
    SDK_SOURCE,
    AgentEvent,
    AgentRun,
    AgentRunBundle,
    AgentTurn,
    Attempt,
    EvidenceState,
    ExecutionStatus,
    PrivacyClassification,
    supersedes,
)
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.traces.model import (
    LINK_STATUS,
    OUTCOME_TAG,
    SOURCE_TAG,
    USAGE_TAG,
    CostSource,
    Operation,
    SpanRecord,
    ToolCall,
    Trace,
)

S = TypeVar("S", bound=Struct)

_EMPTY: tuple[Any, ...] = (None, "", (), [])
_TOKENS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_PRICED_BY = ("provider", "operation", "request_model", "response_model", *_TOKENS)
_TURN_USAGE = (*_TOKENS, "reasoning_output_tokens", "total_tokens", "token_usage_basis")
_TURN_TEXTS = (
    ("request_state", "user_request_redacted", "request_truncated"),
    ("response_state", "final_response_redacted", "response_truncated"),
)


def estimated(trace: Trace, prices: Prices) -> Trace:
    """The trace with an estimate in place of its cost, or with no cost if there is no estimate."""
    if (cost := prices.cost_usd(trace)) is None:
        return replace(trace, cost_usd=None, cost_source=None)
    source = CostSource.ESTIMATED_OWN_PRICES if prices.is_own(trace) else CostSource.ESTIMATED
    return replace(trace, cost_usd=cost, cost_source=source)


def with_best_cost(trace: Trace, versions: Sequence[Trace], prices: Prices) -> Trace:
    """Prices a trace that was merged from `versions`. A reported cost comes first, then the user's own prices."""
    priced = [each for each in versions if each.cost_usd is not None]
    reported = [each for each in priced if each.cost_source is None]
    fitting = [each for each in priced if _values(each, _PRICED_BY) == _values(trace, _PRICED_BY)]
    own = [each for each in fitting if each.cost_source is CostSource.ESTIMATED_OWN_PRICES]
    if best := next(iter(reported or own or fitting), None):
        return replace(trace, cost_usd=best.cost_usd, cost_source=best.cost_source)
    return estimated(trace, prices)


def repriced(trace: Trace, prices: Prices) -> Trace:
    """Brings a stored estimate up to date. A cost stays if it was reported, or if `prices` cannot redo it."""
    fresh = estimated(trace, prices)
    if trace.cost_usd is None:
        return fresh
    source = trace.cost_source or _unmarked_source(trace, fresh)
    if source is None:
        return trace
    lacks_prices = source is CostSource.ESTIMATED_OWN_PRICES and fresh.cost_source is not source
    return replace(trace, cost_source=source) if fresh.cost_usd is None or lacks_prices else fresh


def updated_trace(old: Trace, new: Trace, mapped: Collection[str], prices: Prices) -> Trace:
    """The stored trace with what `new` says. `mapped` names the fields that the user assigned to columns.

    Those replace what a table said before even when they are empty, so that a wrong mapping can be corrected.
    """
    if old.tags.get(SOURCE_TAG) != new.tags.get(SOURCE_TAG):
        mapped = ()
    kept = {
        name: value
        for name in Trace.__struct_fields__
        if name not in mapped and getattr(new, name) in _EMPTY and (value := getattr(old, name)) is not None
    }
    if new.operation is Operation.CHAT and "operation" not in mapped:
        kept["operation"] = old.operation
    if new.raw_messages:
        kept.pop("system_prompt_fingerprint", None)
    if "ended_at" in kept:
        kept["ended_at"] += new.started_at - old.started_at
    if new.tool_calls:
        kept["tool_calls"] = _tool_calls(old.tool_calls, new.tool_calls)
    trace = replace(new, **kept, tags=_tags(old, new, mapped))
    # A table's blank cell is no response if the call failed or asked for a tool.
    if trace.response_redacted == "" and (trace.error or trace.tool_calls):
        is_blank_cell = not any(
            each.response_redacted == "" and (each.error or each.tool_calls) for each in (old, new)
        )
        trace = replace(trace, response_redacted=None) if is_blank_cell else trace
    is_cost_withdrawn = "cost_usd" in mapped and old.cost_source is None
    return with_best_cost(trace, [new] if is_cost_withdrawn else [new, old], prices)


def updated_span(old: SpanRecord | None, new: SpanRecord) -> SpanRecord:
    if old is None:
        return new
    kept = {name: value for name, value in old.attributes.items() if name != LINK_STATUS or not new.trace_id}
    return replace(filled(new, old), attributes=kept | new.attributes)


def updated_run(old: AgentRun | None, bundle: AgentRunBundle) -> AgentRun:
    """The stored run, updated. One that the SDK reopens keeps its first start and takes the latest status."""
    new = bundle.run
    if old is None:
        return new
    attempts: dict[object, Attempt] = {}
    if bundle.session.source_kind == SDK_SOURCE:
        for attempt in (*_attempts(old), *_attempts(new)):
            if attempt.ended_at or attempt.started_at not in attempts:
                attempts[attempt.started_at] = attempt
    if len(attempts) < 2:
        return filled(new, old) if supersedes(new, old) else old
    in_order = tuple(sorted(attempts.values(), key=lambda attempt: attempt.started_at))
    is_latest = _attempts(new)[-1].started_at == in_order[-1].started_at
    return replace(
        filled(new, old) if is_latest else filled(old, new),
        started_at=in_order[0].started_at,
        status=in_order[-1].status,
        ended_at=in_order[-1].ended_at,
        attempts=in_order,
    )


def updated_turn(old: AgentTurn | None, new: AgentTurn, source_kind: str) -> AgentTurn:
    if old is None or not supersedes(new, old):
        return old or new
    kept = [
        name
        for state, text, truncated in _TURN_TEXTS
        if getattr(old, state) is EvidenceState.PRESENT and getattr(new, text) is None
        # A history that has gone on may withdraw a turn's final answer.
        if getattr(new, state) is EvidenceState.NOT_CAPTURED or source_kind not in tuple(Source)
        for name in (state, text, truncated)
    ]
    # It may also move a turn's calls to another run.
    if source_kind not in tuple(Source) and not any(_values(new, _TURN_USAGE)):
        kept += _TURN_USAGE
    if new.user_id_hash is None:
        kept.append("user_id_hash")
    if source_kind == SDK_SOURCE:
        kept.append("sequence")  # the store numbers the turns of later attempts
    return replace(new, **{name: getattr(old, name) for name in kept})


def updated_event(old: AgentEvent | None, new: AgentEvent) -> AgentEvent:
    if old is None:
        return new
    event = replace(
        new,
        attributes=old.attributes | new.attributes,
        status=old.status if new.status is ExecutionStatus.UNKNOWN else new.status,
        trace_id=new.trace_id or old.trace_id,
    )
    if old.privacy_classification is PrivacyClassification.REDACTED:
        reason = None if new.privacy_classification is PrivacyClassification.OMITTED else new.omission_reason
        return replace(event, privacy_classification=old.privacy_classification, omission_reason=reason)
    return event


def filled(new: S, old: S | None) -> S:
    """`new`, with the values of `old` where it has none."""
    if old is None:
        return new
    gaps = [name for name in new.__struct_fields__ if getattr(new, name) in _EMPTY]
    return replace(new, **{name: getattr(old, name) for name in gaps if getattr(old, name) is not None})


def _unmarked_source(trace: Trace, fresh: Trace) -> CostSource | None:
    """The source of a cost that version 0.1.0 stored unmarked.

    Histories report no costs, so theirs are estimates. So is a cost from the SDK that matches the price list.
    """
    origin = trace.tags.get(SOURCE_TAG)
    is_history = origin in tuple(Source)
    if (is_history or origin is None) and fresh.cost_usd == trace.cost_usd:
        return fresh.cost_source
    return CostSource.ESTIMATED_OWN_PRICES if is_history else None


def _tags(old: Trace, new: Trace, mapped: Collection[str]) -> dict[str, str]:
    kept = {name: value for name, value in old.tags.items() if TAG_PREFIX + name not in mapped}
    if new.output_tokens is not None:
        kept.pop(USAGE_TAG, None)
    tags = kept | new.tags
    # The outcome is unknown only if neither knows it, and a call's source is the one that first stored it.
    if OUTCOME_TAG not in old.tags.keys() & new.tags.keys():
        tags.pop(OUTCOME_TAG, None)
    if SOURCE_TAG in old.tags:
        tags[SOURCE_TAG] = old.tags[SOURCE_TAG]
    else:
        tags.pop(SOURCE_TAG, None)
    return tags


def _tool_calls(old: Sequence[ToolCall], new: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    known = {(call.name, call.call_id): call for call in old}
    return tuple(filled(call, known.get((call.name, call.call_id))) for call in new)


def _attempts(run: AgentRun) -> tuple[Attempt, ...]:
    return run.attempts or (Attempt(run.started_at, run.status, run.ended_at),)


def _values(record: Struct, names: Sequence[str]) -> list[Any]:
    return [getattr(record, name) for name in names]
