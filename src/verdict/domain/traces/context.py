"""What the application has said about the calls of the current thread or task."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from verdict.domain.errors import InputError

T = TypeVar("T")

LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,63}")

SESSION: ContextVar[str | None] = ContextVar("verdict.session", default=None)
USER: ContextVar[str | None] = ContextVar("verdict.user", default=None)
WORKLOAD: ContextVar[str | None] = ContextVar("verdict.workload", default=None)
INTENT: ContextVar[str | None] = ContextVar("verdict.intent", default=None)
# Set while a replay calls a model or the user's code. Nothing is captured then.
REPLAYING: ContextVar[bool] = ContextVar("verdict.replaying", default=False)
# Replaced whole and never changed, since tasks share it.
TAGS: ContextVar[Mapping[str, str] | None] = ContextVar("verdict.tags", default=None)
# The stored trace that manual spans link to.
LINKED_TRACE: ContextVar[str | None] = ContextVar("verdict.linked_trace", default=None)
# Holds at most one ID. Tasks share the list, so only the first call among them gets it.
RESERVED_IDS: ContextVar[list[str] | None] = ContextVar("verdict.reserved_ids", default=None)


@contextmanager
def bound(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Sets a context variable for the length of a block."""
    # A token would raise if the block ended in another task, as a generator's may.
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)


def checked_label(name: str, label: str) -> str:
    if not (isinstance(label, str) and LABEL.fullmatch(label)):
        raise InputError(f"{name} must be 1 to 64 letters, digits or ._:- and start with a letter or digit")
    return label


def workload_context(workload: str) -> AbstractContextManager[None]:
    """Labels the calls inside with the kind of work that they do, such as `agent` or `judge`."""
    return bound(WORKLOAD, checked_label("workload", workload))
