"""What the SDK keeps of an agent's work as it happens."""

import asyncio
import concurrent.futures
from collections.abc import Sequence
from typing import Any

from verdict.domain.agent_run import COMPLETE, PARTIAL, ExecutionStatus
from verdict.domain.trace import Operation, Trace

PROVENANCE = "verdict:sdk"
CONTENT_NOT_CAPTURED = "content_capture_disabled"

_CANCELLATIONS = (asyncio.CancelledError, concurrent.futures.CancelledError, KeyboardInterrupt, GeneratorExit)
_TOKENS = (
    *("input_tokens", "cached_input_tokens", "cache_write_input_tokens"),
    *("output_tokens", "reasoning_output_tokens"),
)
_SUMMARY = ("provider", "request_model", "response_model", "finish_reason", "latency_ms", *_TOKENS)


def exit_status(error: BaseException | None) -> ExecutionStatus:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return ExecutionStatus.COMPLETED
    if isinstance(error, TimeoutError):
        return ExecutionStatus.TIMED_OUT
    return ExecutionStatus.CANCELLED if isinstance(error, _CANCELLATIONS) else ExecutionStatus.FAILED


def exit_code_status(exit_code: int | None) -> ExecutionStatus:
    if exit_code is None:
        return ExecutionStatus.UNKNOWN
    return ExecutionStatus.FAILED if exit_code else ExecutionStatus.COMPLETED


def call_status(trace: Trace) -> ExecutionStatus:
    if not trace.error:
        return ExecutionStatus.COMPLETED
    cancelled = trace.error.partition(":")[0] in (kind.__name__ for kind in _CANCELLATIONS)
    return ExecutionStatus.CANCELLED if cancelled else ExecutionStatus.FAILED


def call_summary(trace: Trace) -> dict[str, Any]:
    """Scalars only. Even the error stays with the trace, since its message can quote the prompt."""
    known = {name: value for name in _SUMMARY if (value := getattr(trace, name)) is not None}
    return {"operation": str(trace.operation), **known}


def turn_usage(summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A turn's token fields. Each is known only if every one of its calls reported it."""
    # An embedding has input alone, which is not the same as an unknown output.
    unused = dict.fromkeys(_TOKENS[1:], 0)
    summaries = [unused | each if each["operation"] == Operation.EMBEDDINGS else each for each in summaries]
    usage: dict[str, Any] = {
        name: sum(summary[name] for summary in summaries) if all(name in each for each in summaries) else None
        for name in (_TOKENS if summaries else ())
    }
    sides = usage.get("input_tokens"), usage.get("output_tokens")
    basis = COMPLETE if None not in sides else None if sides == (None, None) else PARTIAL
    return {
        **usage,
        "total_tokens": None if None in sides else sum(filter(None, sides)),
        "token_usage_basis": basis,
    }


def with_value(facts: dict[str, Any], value: Any) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Facts and content. A flag or a number is a fact, which even metadata-only capture keeps."""
    return ({**facts, "value": value}, None) if isinstance(value, int | float) else (facts, {"value": value})
