"""The record of imports: what each added, and whether it was undone."""

from verdict.adapters.sql.database import RowCodec, Transaction, insert_sql
from verdict.domain.ingest.records import Import, ImportRow
from verdict.domain.values import to_micros, utc_now

_IMPORT = RowCodec(Import)
_ROW = RowCodec(ImportRow)
_INSERT = f"{insert_sql('imports', ('tenant_id', *_IMPORT.columns))} ON CONFLICT DO NOTHING"
_FIGURES = ", ".join(
    f"(SELECT {figure} FROM {table} x WHERE x.tenant_id = i.tenant_id AND x.import_id = i.import_id)"
    for figure, table in (
        *(("COUNT(*)", table) for table in ("traces", "agent_runs", "agent_turns", "spans", "judgments")),
        ("MIN(x.started_at)", "traces"),
        ("MAX(x.started_at)", "traces"),
        ("COUNT(*)", "scores"),
    )
)


async def note_import(tx: Transaction, tenant_id: str, origin: Import) -> None:
    await tx.execute(_INSERT, tenant_id, *_IMPORT.row(origin))


async def forget_progress(tx: Transaction, tenant_id: str, import_id: str) -> None:
    """Makes the next import read again the histories that this one read, and start an API's window afresh."""
    await tx.execute(
        "UPDATE history_threads SET fingerprint = NULL WHERE tenant_id = ? "
        "AND thread IN (SELECT thread FROM import_threads WHERE tenant_id = ? AND import_id = ?)",
        *(tenant_id, tenant_id, import_id),
    )
    await tx.execute("DELETE FROM source_bookmarks WHERE tenant_id = ?", tenant_id)


async def note_undone(tx: Transaction, tenant_id: str, import_id: str) -> None:
    own = "WHERE tenant_id = ? AND import_id = ?"
    await tx.execute(f"DELETE FROM import_threads {own}", tenant_id, import_id)
    undo = f"UPDATE imports SET undone_at = ? {own} AND undone_at IS NULL"
    await tx.execute(undo, to_micros(utc_now()), tenant_id, import_id)


async def select_imports(tx: Transaction, tenant_id: str, condition: str, *params: object) -> list[ImportRow]:
    """Imports, newest first. `condition` follows the tenant's, and may go on to order and limit."""
    rows = await tx.fetch(
        f"SELECT {_IMPORT.select('i')}, i.undone_at, {_FIGURES} "
        f"FROM (SELECT * FROM imports WHERE tenant_id = ? {condition}) i ORDER BY i.started_at DESC",
        *(tenant_id, *params),
    )
    return [_ROW.record(row) for row in rows]
