"""Labelling calls with whose they are and what they are for. Each label is local to a thread or task."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from verdict.domain.errors import InputError
from verdict.domain.traces.context import (
    INTENT,
    LINKED_TRACE,
    RESERVED_IDS,
    SESSION,
    USER,
    WORKLOAD,
    bound,
    checked_label,
)
from verdict.domain.values import checked_id, new_id
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.entrypoints.sdk.records import shared_redactor


def set_context(
    *,
    session_id: str | None = None,
    user_id: str | None = None,
    trace_id: str | None = None,
    workload: str | None = None,
) -> None:
    """Labels the calls that follow. None keeps a value and "" clears it. Only a hash of the user ID is stored."""
    if not isinstance(user_id, str | None):
        raise InputError("user_id must be text")
    changes = (
        (SESSION, _unless_blank(checked_id, "session_id", session_id)),
        (USER, user_id),
        (LINKED_TRACE, _unless_blank(checked_id, "trace_id", trace_id)),
        (WORKLOAD, _unless_blank(checked_label, "workload", workload)),
    )
    for variable, value in changes:
        if value is not None:
            variable.set(value or None)


def clear_context() -> None:
    for variable in (SESSION, USER, LINKED_TRACE, WORKLOAD, INTENT):
        variable.set(None)


def intent_context(intent_key: str) -> AbstractContextManager[None]:
    """Names what the calls inside are for. Explicit clustering groups calls by this key."""
    checked_label("intent_key", intent_key)
    recorder = get_recorder()
    if (recorder.redactor if recorder else shared_redactor(None)).text(intent_key) != intent_key:
        raise InputError("intent_key looks like a secret or personal data, which redaction would remove")
    return bound(INTENT, intent_key)


def trace_context(trace_id: str) -> AbstractContextManager[None]:
    """Links the manual spans inside to a stored trace."""
    return bound(LINKED_TRACE, checked_id("trace_id", trace_id))


@contextmanager
def model_call_context() -> Iterator[str]:
    """Yields the ID that the trace of the first provider call inside will have."""
    unused = [new_id()]
    try:
        with bound(RESERVED_IDS, unused):
            yield unused[0]
    finally:
        unused.clear()


def _unless_blank(check: Callable[[str, str], str], name: str, value: str | None) -> str | None:
    return value if value is None or value == "" else check(name, value)
