"""People's labels, and the random draws that make some of them fit to correct a rate."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from verdict.adapters.sql.conditions import condition, field_sql
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.judgments import JUDGMENT
from verdict.adapters.sql.rows import RowCodec, insert_sql, upsert_sql
from verdict.adapters.sql.trace_rows import rows_by_trace_id
from verdict.domain.evaluation.labels import Label, LabelledVerdict
from verdict.domain.evaluation.questions import Questions
from verdict.domain.evaluation.rubric import Rubric
from verdict.domain.filters import Filter
from verdict.domain.times import from_micros

_LABEL = RowCodec(Label, without=("trace_id",))
_KEY = ("tenant_id", "trace_row", "dimension", "labelled_by", "evaluator_fingerprint")
_SAVE = upsert_sql("labels", ("tenant_id", "trace_row", *_LABEL.columns), key=_KEY)
_REMOVE = f"DELETE FROM labels WHERE {' AND '.join(f'{column} = ?' for column in _KEY)}"
_MARK_DRAWN = insert_sql("label_draws", ("tenant_id", "trace_row")) + " ON CONFLICT DO NOTHING"
_JUDGED_UNIFORMLY = """
    SELECT DISTINCT trace_row FROM verdicts
    WHERE tenant_id = ? AND evaluator_fingerprint = ? AND top_up = 0 AND verdict <> 'error'
"""


class SqlLabels:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def questions(self, tenant_id: str) -> Questions:
        async with self._database.read() as tx:
            return await _questions(tx, tenant_id)

    async def save(
        self, tenant_id: str, labels: Sequence[Label], *, drawn: bool, keep_notes: bool = True
    ) -> set[str]:
        trace_ids = {label.trace_id for label in labels}
        async with self._database.write(tenant_id) as tx:
            rows = await rows_by_trace_id(tx, tenant_id, list(trace_ids))
            questions, earlier = await _questions(tx, tenant_id), defaultdict(list)
            for old in await _of_traces(tx, tenant_id, list(rows)):
                earlier[old.trace_id, old.dimension, old.labelled_by].append(old)
            removed, saved = [], []
            for label in (each for each in labels if each.trace_id in rows):
                row, note = rows[label.trace_id], label.note
                for old in earlier[label.trace_id, label.dimension, label.labelled_by]:
                    if questions.counts_for(old, label.evaluator_fingerprint):
                        removed.append(
                            (tenant_id, row, old.dimension, old.labelled_by, old.evaluator_fingerprint)
                        )
                        note = note or (old.note if keep_notes else "")
                saved.append((tenant_id, row, *_LABEL.row(replace(label, note=note))))
            await tx.execute_many(_REMOVE, removed)
            await tx.execute_many(_SAVE, saved)
            if drawn:
                await tx.execute_many(_MARK_DRAWN, [(tenant_id, row) for row in rows.values()])
        return trace_ids - rows.keys()

    async def draw(self, tenant_id: str, fingerprint: str, dimensions: Sequence[str], size: int) -> list[str]:
        async with self._database.read() as tx:
            found = await tx.fetch(
                f"SELECT {_LABEL.select('b')}, b.trace_row FROM labels b WHERE tenant_id = ? AND dimension IN ?",
                *(tenant_id, list(dimensions)),
            )
            questions = await _questions(tx, tenant_id)
            labelled = {
                row[-1] for row in found if questions.counts_for(_LABEL.record(row, trace_id=""), fingerprint)
            }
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
            return await _of_traces(tx, tenant_id, trace_ids)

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
            questions = await _questions(tx, tenant_id)
        standing = {}
        for row in rows:
            trace_id, judged, unit, trace_row, cluster_id, is_random = row[len(_LABEL.columns) :]
            label = _LABEL.record(row, trace_id=trace_id)
            if questions.counts_for(label, fingerprint):
                standing[trace_id, label.dimension] = LabelledVerdict(
                    label, judged, unit, trace_row, cluster_id, bool(is_random)
                )
        return list(standing.values())


async def _of_traces(tx: Transaction, tenant_id: str, trace_ids: Sequence[str]) -> list[Label]:
    rows = await tx.fetch(
        f"""
        SELECT {_LABEL.select("b")}, t.trace_id FROM traces t CROSS JOIN labels b
        WHERE t.trace_id IN ? AND t.tenant_id = ? AND b.tenant_id = t.tenant_id AND b.trace_row = t.id
        ORDER BY b.labelled_at DESC, b.dimension
        """,
        *(list(trace_ids), tenant_id),
    )
    return [_LABEL.record(row, trace_id=row[-1]) for row in rows]


async def _questions(tx: Transaction, tenant_id: str) -> Questions:
    rubrics, samples, first_judged = {}, [], {}
    for fingerprint, rubric, since in await tx.fetch(
        """
        SELECT e.fingerprint, r.rubric, r.first_judged_at FROM evaluators e
        LEFT JOIN evaluator_rubrics r ON r.tenant_id = e.tenant_id AND r.evaluator_fingerprint = e.fingerprint
        WHERE e.tenant_id = ?
        """,
        tenant_id,
    ):
        if since is not None:
            first_judged[fingerprint] = from_micros(since)
        if rubric:
            rubrics[fingerprint] = msgspec.json.decode(rubric, type=Rubric)
        else:
            query = (
                f"SELECT {JUDGMENT.select('j')} FROM judgments j "
                "WHERE tenant_id = ? AND evaluator_fingerprint = ? LIMIT 1"
            )
            samples += [JUDGMENT.record(row) for row in await tx.fetch(query, tenant_id, fingerprint)]
    return Questions(rubrics, samples, first_judged)
