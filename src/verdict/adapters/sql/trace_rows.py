"""The row of the traces table."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.adapters.sql.clusters.labels import registry_labels
from verdict.adapters.sql.content import TEXT_FIELDS, text_fields
from verdict.adapters.sql.database import Row, Transaction
from verdict.adapters.sql.messages import load_lists
from verdict.adapters.sql.rows import RowCodec, upsert_sql
from verdict.domain.checks import TraceChecks
from verdict.domain.ids import sample_position, unit_key
from verdict.domain.records import CheckedTrace
from verdict.domain.trace import AGENT_RUN_TAG, INTENT_TAG, Trace, labelled, unit_of


class Pointers(Struct, frozen=True):
    """Where a trace's text is."""

    content_id: int | None
    content_parts: int
    question_id: int | None
    answer_id: int | None


_TRACE = RowCodec(Trace, without=(*TEXT_FIELDS, "registry_label"))
_CHECKS = RowCodec(TraceChecks)
_POINTERS = RowCodec(Pointers)
_CHECKS_START = len(_TRACE.columns)
_POINTERS_START = _CHECKS_START + len(_CHECKS.columns)
_READ = (*_TRACE.columns, *_CHECKS.columns, *_POINTERS.columns, "row_key", "id")

# Every query calls the traces table `t`.
COLUMNS = ", ".join(f"t.{column}" for column in _READ)
_DERIVED = ("unit", "workload", "agent_run_id", "sample_position")
UPSERT = upsert_sql("traces", (*_READ, *_DERIVED, "import_id"), key=("tenant_id", "id"), keep=("import_id",))


class StoredTrace(Struct, frozen=True):
    """`facts.trace` has no text."""

    id: int
    facts: CheckedTrace
    pointers: Pointers
    row_key: int | None = None

    @classmethod
    def of(
        cls, row_id: int, checked: CheckedTrace, pointers: Pointers, row_key: int | None = None
    ) -> "StoredTrace":
        textless = replace(
            checked.trace,
            raw_messages=None,
            prompt_redacted=None,
            response_redacted=None,
            tool_calls=(),
            error=None,
        )
        return cls(row_id, CheckedTrace(textless, checked.checks), pointers, row_key)

    @classmethod
    def read(cls, row: Row) -> "StoredTrace":
        facts = CheckedTrace(_TRACE.record(row), _CHECKS.record(row[_CHECKS_START:]))
        return cls(row[len(_READ) - 1], facts, _POINTERS.record(row[_POINTERS_START:]), row[len(_READ) - 2])

    @property
    def clustered_by(self) -> tuple[object, ...]:
        """All that the trace's cluster assignments depend on."""
        return self.pointers.question_id, self.facts.trace.workload, self.facts.trace.tags.get(INTENT_TAG)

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
    """`condition` follows WHERE, and may go on to order and limit."""
    rows = await tx.fetch(f"SELECT {COLUMNS} FROM traces t WHERE {condition}", *params)
    return [StoredTrace.read(row) for row in rows]


async def with_text(tx: Transaction, tenant_id: str, stored: list[StoredTrace]) -> list[Trace]:
    labels = await registry_labels(tx, tenant_id, [each.id for each in stored])
    lists = await load_lists(tx, tenant_id, filter(None, (each.pointers.content_id for each in stored)))
    return [
        replace(
            labelled(each.facts.trace, labels.get(each.id)),
            **text_fields(lists.get(each.pointers.content_id or 0, []), each.pointers.content_parts),
        )
        for each in stored
    ]


async def rows_by_trace_id(tx: Transaction, tenant_id: str, trace_ids: list[str]) -> dict[str, int]:
    rows = await tx.fetch(
        "SELECT trace_id, id FROM traces WHERE trace_id IN ? AND tenant_id = ?", trace_ids, tenant_id
    )
    return {row[0]: row[1] for row in rows}
