"""Labelling calls with whose they are and what they are for. Each label is local to a thread or task."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from verdict.domain.errors import InputError
from verdict.domain.traces.context import (
    INTENT,
    LINKED_TRACE,
    RESERVED_IDS,
    SESSION,
    TAGS,
    USER,
    WORKLOAD,
    bound,
    checked_label,
)
from verdict.domain.values import checked_id, json_text, new_id
from verdict.entrypoints.sdk.recorder import installed_recorder
from verdict.entrypoints.sdk.records import shared_redactor

Tags = Mapping[str, str | int | float | None]

MAX_TAGS = 64

# The open blocks, outermost first, each with the values that `CONTEXT` had before it.
_BLOCKS: "ContextVar[tuple[tuple[Context, list[Any]], ...]]" = ContextVar("verdict.blocks", default=())
CONTEXT: tuple[ContextVar[Any], ...] = (SESSION, USER, TAGS, _BLOCKS)


class Context:
    """Labels for the calls inside a `with` or `async with` block. Threads and tasks may share one."""

    def __init__(self, session_id: str | None, user_id: str | None, tags: Tags | None) -> None:
        if not isinstance(user_id, str | None):
            raise InputError("user_id must be text")
        if not isinstance(tags, Mapping | None):
            raise InputError("tags must be a mapping of names to text")
        self._session_id = _unless_blank(checked_id, "session_id", session_id)
        self._user_id = user_id
        self._tags = {
            checked_id("A tag's name", name): _tag_text(name, value)
            for name, value in (tags or {}).items()
            if value is not None
        }

    def apply(self) -> None:
        if self._tags:
            tags = {name: text for name, text in {**(TAGS.get() or {}), **self._tags}.items() if text}
            if len(tags) > MAX_TAGS:
                raise InputError(f"A context may have at most {MAX_TAGS} tags")
            TAGS.set(tags)
        for variable, value in ((SESSION, self._session_id), (USER, self._user_id)):
            if value is not None:
                variable.set(value or None)

    def __enter__(self) -> None:
        before = [variable.get() for variable in CONTEXT]
        self.apply()
        _BLOCKS.set((*_BLOCKS.get(), (self, before)))

    def __exit__(self, *outcome: object) -> None:
        self._leave()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *outcome: object) -> None:
        self._leave()

    def _leave(self) -> None:
        blocks = _BLOCKS.get()
        # A generator's block may end in another task, whose labels are not its to change.
        at = next((at for at in reversed(range(len(blocks))) if blocks[at][0] is self), None)
        if at is None:
            return
        for variable, value in zip(CONTEXT, blocks[at][1], strict=True):
            variable.set(value)
        if blocks[at + 1 :] and is_left_by_generator():
            for later, _ in blocks[at + 1 :]:
                later.__enter__()


def is_left_by_generator() -> bool:
    """Whether the `with` that is ending, two calls above the caller, is in a generator.

    Blocks that began after a generator's go on without it. Any other block ends all that began inside it.
    """
    return bool(sys._getframe(3).f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR))


def context(
    *, session_id: str | None = None, user_id: str | None = None, tags: Tags | None = None
) -> Context:
    """Labels the calls that start inside the block. Tags add to those of `init` and of outer blocks."""
    return Context(session_id, user_id, tags)


def set_context(
    *,
    session_id: str | None = None,
    user_id: str | None = None,
    trace_id: str | None = None,
    workload: str | None = None,
    tags: Tags | None = None,
) -> None:
    """Labels the calls that follow. None keeps a value and "" clears it. Only a hash of the user ID is stored."""
    changes = (
        (LINKED_TRACE, _unless_blank(checked_id, "trace_id", trace_id)),
        (WORKLOAD, _unless_blank(checked_label, "workload", workload)),
    )
    Context(session_id, user_id, tags).apply()
    for variable, value in changes:
        if value is not None:
            variable.set(value or None)


def clear_context() -> None:
    for variable in (SESSION, USER, LINKED_TRACE, WORKLOAD, INTENT):
        variable.set(None)
    TAGS.set(None)


def intent_context(intent_key: str) -> AbstractContextManager[None]:
    """Names what the calls inside are for. Explicit clustering groups calls by this key."""
    checked_label("intent_key", intent_key)
    recorder = installed_recorder()
    if (recorder.rules.redactor if recorder else shared_redactor(None)).text(intent_key) != intent_key:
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


def _tag_text(name: str, value: str | float) -> str:
    if isinstance(value, int | float):
        return json_text(value)
    return "" if value == "" else checked_id(f"The tag {name}", value)
