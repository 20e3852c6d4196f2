"""People's labels, and the random draws that make some of them fit to correct a rate."""

from collections.abc import Sequence

from verdict.adapters.sql.conditions import condition, field_sql
from verdict.adapters.sql.database import Database
from verdict.adapters.sql.rows import RowCodec, insert_sql, upsert_sql
from verdict.adapters.sql.trace_rows import rows_by_trace_id
from verdict.domain.evaluation.labels import Label, LabelledVerdict
from verdict.domain.filters import Filter

_LABEL = RowCodec(Label, without=("trace_id",))
_SAVE = upsert_sql(
    "labels",
    ("tenant_id", "trace_row", *_LABEL.columns),
    key=("tenant_id", "trace_row", "dimension", "labelled_by"),
)
_MARK_DRAWN = insert_sql("label_draws", ("tenant_id", "trace_row")) + " ON CONFLICT DO NOTHING"
_JUDGED_UNIFORMLY = """
    SELECT DISTINCT trace_row FROM verdicts
    WHERE tenant_id = ? AND evaluator_fingerprint = ? AND top_up = 0 AND verdict <> 'error'
"""


class SqlLabels:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def save(self, tenant_id: str, labels: Sequence[Label], *, drawn: bool) -> set[str]:
        trace_ids = {label.trace_id for label in labels}
        async with self._database.write(tenant_id) as tx:
            rows = await rows_by_trace_id(tx, tenant_id, list(trace_ids))
            await tx.execute_many(
                _SAVE,
                [
                    (tenant_id, rows[each.trace_id], *_LABEL.row(each))
                    for each in labels
                    if each.trace_id in rows
                ],
            )
            if drawn:
                await tx.execute_many(_MARK_DRAWN, [(tenant_id, row) for row in rows.values()])
        return trace_ids - rows.keys()

    async def draw(self, tenant_id: str, fingerprint: str, dimensions: Sequence[str], size: int) -> list[str]:
        async with self._database.read() as tx:
            found = await tx.fetch(
                "SELECT DISTINCT trace_row FROM labels WHERE tenant_id = ? AND dimension IN ?",
                *(tenant_id, list(dimensions)),
            )
            labelled = {row for (row,) in found}
            in_order = await tx.fetch(
                f"SELECT t.id, t.trace_id FROM ({_JUDGED_UNIFORMLY}) judged CROSS JOIN traces t "
                "WHERE t.tenant_id = ? AND t.id = judged.trace_row ORDER BY t.sample_position LIMIT ?",
                *(tenant_id, fingerprint, tenant_id, len(labelled) + size),
            )
        waiting = [place for place, (row, _) in enumerate(in_order) if row not in labelled][:size]
        drawn = in_order[: waiting[-1] + 1] if len(waiting) == size else in_order
        async with self._database.write(tenant_id) as tx:
            still_there = await rows_by_trace_id(tx, tenant_id, [trace_id for _, trace_id in drawn])
            await tx.execute_many(_MARK_DRAWN, [(tenant_id, row) for row in still_there.values()])
        return [in_order[place][1] for place in waiting]

    async def of_traces(self, tenant_id: str, trace_ids: Sequence[str]) -> list[Label]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT {_LABEL.select("b")}, t.trace_id FROM traces t CROSS JOIN labels b
                WHERE t.trace_id IN ? AND t.tenant_id = ? AND b.tenant_id = t.tenant_id AND b.trace_row = t.id
                ORDER BY b.labelled_at DESC, b.dimension
                """,
                *(list(trace_ids), tenant_id),
            )
        return [_LABEL.record(row, trace_id=row[-1]) for row in rows]

    async def beside_verdicts(self, tenant_id: str, fingerprint: str, where: Filter) -> list[LabelledVerdict]:
        cluster = field_sql(self._database.dialect, "cluster_id")
        matching = condition(self._database.dialect, tenant_id, where)
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"""
                SELECT {_LABEL.select("b")}, t.trace_id, s.verdict, t.unit, t.id, {cluster.text},
                    COALESCE(d.trace_row IS NOT NULL AND s.top_up = 0, FALSE)
                FROM labels b CROSS JOIN traces t
                LEFT JOIN label_draws d ON d.tenant_id = b.tenant_id AND d.trace_row = b.trace_row
                LEFT JOIN verdicts s ON s.tenant_id = b.tenant_id AND s.trace_row = b.trace_row
                    AND s.evaluator_fingerprint = ? AND s.dimension = b.dimension
                WHERE b.tenant_id = ? AND t.id = b.trace_row AND {matching.text}
                ORDER BY b.labelled_at, b.labelled_by
                """,
                *(*cluster.params, fingerprint, tenant_id, *matching.params),
            )
        standing = {}
        for row in rows:
            trace_id, judged, unit, trace_row, cluster_id, is_random = row[len(_LABEL.columns) :]
            label = _LABEL.record(row, trace_id=trace_id)
            standing[trace_id, label.dimension] = LabelledVerdict(
                label, judged, unit, trace_row, cluster_id, bool(is_random)
            )
        return list(standing.values())
