"""A trace as a row of the traces table, and its text as one list of messages: what was sent, then what came back.

The response is written as the message that the next call will resend, so the two are stored once.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.sql.clusters.labels import registry_labels
from verdict.adapters.sql.database import Dialect, Row, RowCodec, Transaction, fetch_dict, upsert_sql
from verdict.adapters.sql.traces.messages import Lists, inflated, load_lists
from verdict.domain.ingest.records import CheckedTrace
from verdict.domain.traces.checks import TraceChecks
from verdict.domain.traces.messages import latest_user_message, prompt_text
from verdict.domain.traces.model import (
    AGENT_RUN_TAG,
    INTENT_TAG,
    SpanRecord,
    ToolCall,
    Trace,
    labelled,
    unit_of,
)
from verdict.domain.values import sample_position, unit_key

TEXT_FIELDS = (
    *("raw_messages", "prompt_redacted", "response_redacted", "tool_calls", "error"),
    *("tool_definitions", "response_format", "model_settings"),
)

_TRACE = RowCodec(Trace, without=(*TEXT_FIELDS, "registry_label"))
_CHECKS = RowCodec(TraceChecks)
_CHECKS_START = len(_TRACE.columns)
_POINTERS_START = _CHECKS_START + len(_CHECKS.columns)
_DERIVED = ("unit", "workload", "agent_run_id", "sample_position")

_NO_TEXT = {name: getattr(Trace(), name) for name in TEXT_FIELDS}
_TEXT_OF = attrgetter(*TEXT_FIELDS)

# These are stored as messages' bodies are, so SQL cannot read them.
_SPAN_TEXTS = ("input_redacted", "output_redacted", "documents")


class _SpanCodec(RowCodec[SpanRecord]):
    def __init__(self) -> None:
        super().__init__(SpanRecord)
        self._texts = list(map(self.columns.index, _SPAN_TEXTS))

    def stored_row(self, span: SpanRecord, stored_text: Callable[[str], str | bytes]) -> list[Any]:
        return self._with_texts(self.row(span), stored_text)

    def record(self, row: Row, **rest: Any) -> SpanRecord:
        return super().record(self._with_texts(list(row), inflated), **rest)

    def _with_texts(self, row: list[Any], convert: Callable[[Any], Any]) -> list[Any]:
        for at in self._texts:
            row[at] = row[at] and convert(row[at])
        return row


SPAN = _SpanCodec()
SELECT_SPANS = f"SELECT {SPAN.select('s')} FROM spans s WHERE tenant_id = ?"


class Part(IntEnum):
    """The parts of a trace's text that its list holds, as stored bits. IntFlag would slow every read."""

    RAW_MESSAGES = 1
    PROMPT = 2
    RESPONSE = 4
    TOOL_CALLS = 8
    ERROR = 16
    TOOL_DEFINITIONS = 32
    RESPONSE_FORMAT = 64
    MODEL_SETTINGS = 128


# These come first in a list, since many calls share them.
_LEADING = {
    "tool_definitions": Part.TOOL_DEFINITIONS,
    "response_format": Part.RESPONSE_FORMAT,
    "model_settings": Part.MODEL_SETTINGS,
}


class Content(Struct, frozen=True):
    """A trace's text as it is stored. `question` and `answer` are the positions of the messages shown as previews."""

    messages: list[Any]
    parts: int
    question: int | None
    answer: int | None


def content_of(trace: Trace) -> Content:
    messages = list(trace.raw_messages or ())
    parts: int = 0 if trace.raw_messages is None else Part.RAW_MESSAGES
    if trace.prompt_redacted is not None and trace.prompt_redacted != prompt_text(messages):
        parts |= Part.PROMPT
        messages.append({"role": "user", "content": trace.prompt_redacted})
    sent = len(messages)
    question = latest_user_message(trace.raw_messages or ())
    if trace.response_redacted is not None:
        parts |= Part.RESPONSE
        messages.append({"role": "assistant", "content": trace.response_redacted})
    if trace.tool_calls:
        parts |= Part.TOOL_CALLS
        messages.append({"tool_calls": msgspec.to_builtins(trace.tool_calls)})
    if trace.error is not None:
        parts |= Part.ERROR
        messages.append({"role": "error", "content": trace.error})
    question = sent - 1 if question is None and sent else question
    answer = len(messages) - 1 if trace.error else sent if len(messages) > sent else None
    leading = []
    for name, part in _LEADING.items():
        if (value := getattr(trace, name)) is not None:
            parts |= part
            leading.append({name: value})
    shifted = (None if at is None else at + len(leading) for at in (question, answer))
    return Content([*leading, *messages], int(parts), *shifted)


class Texts:
    """The text of one write as it is stored. It is hashed here, before the tenant's lock is taken.

    Under the lock, only a text that merging changed is worked out again.
    """

    def __init__(self, dialect: Dialect, tenant_id: str, records: Iterable[object] = ()) -> None:
        self.lists = Lists(dialect, tenant_id)
        self._known: dict[tuple[int, ...], tuple[Content, list[str], Trace]] = {}
        for record in records:
            if isinstance(record, CheckedTrace):
                self.of(record.trace)
            elif isinstance(record, SpanRecord) and dialect.stored_body is not str:
                SPAN.stored_row(record, self.lists.stored_text)

    @property
    def has_several_calls(self) -> bool:
        return len(self._known) > 1

    def of(self, trace: Trace) -> tuple[Content, list[str]]:
        """A trace's content, and the chain of its list."""
        # A merged copy shares its text with the original, which is kept so that no other object takes its IDs.
        key = tuple(map(id, _TEXT_OF(trace)))
        if key not in self._known:
            content = content_of(trace)
            self._known[key] = content, self.lists.add(content.messages), trace
        return self._known[key][:2]


class Pointers(Struct, frozen=True):
    """Where a trace's text is."""

    content_id: int | None
    content_parts: int
    question_id: int | None
    answer_id: int | None


_POINTERS = RowCodec(Pointers)
_READ = (*_TRACE.columns, *_CHECKS.columns, *_POINTERS.columns, "row_key", "id")

# Every query calls the traces table `t`.
_COLUMNS = ", ".join(f"t.{column}" for column in _READ)
UPSERT = upsert_sql("traces", (*_READ, *_DERIVED, "import_id"), key=("tenant_id", "id"), keep=("import_id",))


class StoredTrace(Struct, frozen=True):
    """A row of the traces table. `facts.trace` has no text."""

    id: int
    facts: CheckedTrace
    pointers: Pointers
    row_key: int | None = None

    @classmethod
    def of(
        cls, row_id: int, checked: CheckedTrace, pointers: Pointers, row_key: int | None = None
    ) -> "StoredTrace":
        textless = replace(checked.trace, **_NO_TEXT)
        return cls(row_id, CheckedTrace(textless, checked.checks), pointers, row_key)

    @classmethod
    def read(cls, row: Row) -> "StoredTrace":
        facts = CheckedTrace(_TRACE.record(row), _CHECKS.record(row[_CHECKS_START:]))
        return cls(row[len(_READ) - 1], facts, _POINTERS.record(row[_POINTERS_START:]), row[len(_READ) - 2])

    @property
    def clustered_by(self) -> tuple[object, ...]:
        """All that the trace's cluster assignments depend on."""
        return self.pointers.question_id, self.facts.trace.workload, self.facts.trace.tags.get(INTENT_TAG)

    @property
    def versioned_by(self) -> tuple[object, ...]:
        """All that the trace's prompt version depends on."""
        trace = self.facts.trace
        place = trace.service_name, trace.step, trace.started_at, trace.workload, unit_of(trace)
        return self.pointers.content_id, trace.prompt_version, trace.temperature, trace.max_tokens, *place

    def row(self, import_id: str | None = None) -> list[Any]:
        trace = self.facts.trace
        derived = unit_key(unit_of(trace)), trace.workload, trace.tags.get(AGENT_RUN_TAG)
        return [
            *_TRACE.row(trace),
            *_CHECKS.row(self.facts.checks),
            *_POINTERS.row(self.pointers),
            self.row_key,
            self.id,
            *derived,
            sample_position(trace.trace_id),
            import_id,
        ]


async def select_traces(tx: Transaction, condition: str, *params: Any) -> list[StoredTrace]:
    """The rows that meet `condition`, which follows WHERE and may go on to order and limit."""
    rows = await tx.fetch(f"SELECT {_COLUMNS} FROM traces t WHERE {condition}", *params)
    return [StoredTrace.read(row) for row in rows]


async def traces_at(tx: Transaction, tenant_id: str, rows: list[int], order: str = "") -> list[StoredTrace]:
    """The traces with these row numbers. `order` is an ORDER BY clause."""
    return await select_traces(tx, f"t.tenant_id = ? AND t.id IN ? {order}", tenant_id, rows)


async def with_text(tx: Transaction, tenant_id: str, stored: list[StoredTrace]) -> list[Trace]:
    labels = await registry_labels(tx, tenant_id, [each.id for each in stored])
    lists = await load_lists(tx, tenant_id, filter(None, (each.pointers.content_id for each in stored)))
    return [
        replace(
            labelled(each.facts.trace, labels.get(each.id)),
            **_text_fields(lists.get(each.pointers.content_id or 0, []), each.pointers.content_parts),
        )
        for each in stored
    ]


async def rows_by_trace_id(tx: Transaction, tenant_id: str, trace_ids: list[str]) -> dict[str, int]:
    if not trace_ids:
        return {}
    query = "SELECT trace_id, id FROM traces WHERE trace_id IN ? AND tenant_id = ?"
    return await fetch_dict(tx, query, trace_ids, tenant_id)


def request_fields(stored: list[Any], parts: int) -> dict[str, Any]:
    """A trace's tools and settings, and as its `raw_messages` all the rest of its list."""
    messages = list(stored)
    fields = {name: messages.pop(0)[name] for name, part in _LEADING.items() if parts & part}
    return {**fields, "raw_messages": messages}


def _text_fields(stored: list[Any], parts: int) -> dict[str, Any]:
    """The inverse of `content_of`."""
    fields = request_fields(stored, parts)
    messages = fields.pop("raw_messages")
    if parts & Part.ERROR:
        fields["error"] = messages.pop()["content"]
    if parts & Part.TOOL_CALLS:
        fields["tool_calls"] = tuple(ToolCall(**call) for call in messages.pop()["tool_calls"])
    if parts & Part.RESPONSE:
        fields["response_redacted"] = messages.pop()["content"]
    fields["prompt_redacted"] = messages.pop()["content"] if parts & Part.PROMPT else prompt_text(messages)
    if parts & Part.RAW_MESSAGES:
        fields["raw_messages"] = messages
    return fields
