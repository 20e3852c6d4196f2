"""The record of imports: noting one, and counting what it added that is still stored."""

from datetime import datetime

from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.rows import RowCodec, insert_sql
from verdict.domain.records import Import, ImportRow
from verdict.domain.times import from_micros

_IMPORT = RowCodec(Import)
_INSERT = f"{insert_sql('imports', ('tenant_id', *_IMPORT.columns))} ON CONFLICT DO NOTHING"
_FIGURES = ", ".join(
    f"(SELECT {figure} FROM {table} x WHERE x.tenant_id = i.tenant_id AND x.import_id = i.import_id)"
    for figure, table in (
        *(("COUNT(*)", table) for table in ("traces", "agent_runs", "agent_turns", "spans", "judgments")),
        ("MIN(x.started_at)", "traces"),
        ("MAX(x.started_at)", "traces"),
    )
)


async def note_import(tx: Transaction, tenant_id: str, origin: Import) -> None:
    await tx.execute(_INSERT, tenant_id, *_IMPORT.row(origin))


async def select_imports(tx: Transaction, tenant_id: str, condition: str, *params: object) -> list[ImportRow]:
    """Newest first. `condition` follows the tenant's, and may go on to order and limit."""
    rows = await tx.fetch(
        f"SELECT {_IMPORT.select('i')}, i.undone_at, {_FIGURES} "
        f"FROM (SELECT * FROM imports WHERE tenant_id = ? {condition}) i ORDER BY i.started_at DESC",
        *(tenant_id, *params),
    )
    return [
        ImportRow(
            import_id, source, from_micros(started_at), _time(undone_at), *counts, _time(first), _time(last)
        )
        for import_id, source, started_at, undone_at, *counts, first, last in rows
    ]


def _time(micros: int | None) -> datetime | None:
    return None if micros is None else from_micros(micros)
