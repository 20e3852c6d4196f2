"""Writing judgments, and the two tables derived from them: evaluators, and the verdicts that count for each trace."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from verdict.adapters.sql.database import RowCodec, Transaction, insert_sql, upsert_sql
from verdict.adapters.sql.scores.deletions import DELETE_UNIT_LABELS, delete_unit_scores
from verdict.adapters.sql.scores.table import delete_scores, key_of, save_scores
from verdict.adapters.sql.traces.rows import rows_by_trace_id
from verdict.domain.ingest.records import Outcome
from verdict.domain.scores.model import (
    Evaluator,
    JudgedUnit,
    Judgment,
    JudgmentStatus,
    evaluator_of,
    source_of,
    standing_verdicts,
    unit_scores,
    verdict_scores,
)
from verdict.domain.scores.score import Target
from verdict.domain.traces.retention import Deleted

JUDGMENT = RowCodec(Judgment)
_EVALUATOR = RowCodec(Evaluator)
_VERDICT_COLUMNS = ("tenant_id", "trace_row", "evaluator_fingerprint", "dimension", "verdict", "top_up")


class _Place(NamedTuple):
    """What a judgment is of. Only a whole conversation or run has an ID and a revision here."""

    trace_row: int
    unit_id: str | None = None
    revision: int = 0


async def save_judgments(
    tx: Transaction, tenant_id: str, judgments: Sequence[Judgment], import_id: str | None = None
) -> list[Outcome]:
    places = await _places(tx, tenant_id, judgments)
    known = await tx.fetch(
        f"SELECT {JUDGMENT.select('j')}, j.trace_row FROM judgments j WHERE tenant_id = ? AND judgment_id IN ?",
        *(tenant_id, [each.judgment_id for each in judgments]),
    )
    latest = {each.judgment_id: each for each in map(JUDGMENT.record, known)}
    written, outcomes = [], []
    for judgment in judgments:
        if judgment.judgment_id not in places:
            outcomes.append(Outcome.UNKNOWN_TRACE)
        elif latest.get(judgment.judgment_id) == judgment:
            outcomes.append(Outcome.ALREADY_STORED)
        else:
            outcomes.append(Outcome.STORED)
            latest[judgment.judgment_id] = judgment
            written.append(judgment)
    if written:
        await _note_evaluators(tx, tenant_id, written)
        for each in written:
            await _replace_unit_verdicts(tx, tenant_id, each, places[each.judgment_id])
        await tx.execute_many(
            upsert_sql(
                "judgments",
                (*JUDGMENT.columns, *_Place._fields, "import_id"),
                key=("tenant_id", "judgment_id"),
                keep=("import_id",),
            ),
            [(*JUDGMENT.row(each), *places[each.judgment_id], import_id) for each in written],
        )
        rows = list({*(place.trace_row for place in places.values()), *(row[-1] for row in known)})
        await _restate_verdicts(tx, tenant_id, rows, [*written, *map(JUDGMENT.record, known)])
    return outcomes


async def delete_judgments(tx: Transaction, tenant_id: str, judgment_ids: list[str]) -> Deleted:
    gone = await tx.fetch(
        f"DELETE FROM judgments WHERE tenant_id = ? AND judgment_id IN ? "
        f"RETURNING {', '.join(JUDGMENT.columns)}, trace_row",
        *(tenant_id, judgment_ids),
    )
    await _restate_verdicts(tx, tenant_id, list({row[-1] for row in gone}), list(map(JUDGMENT.record, gone)))
    return Deleted(judgments=len(gone))


async def judgments_by_trace_row(
    tx: Transaction, tenant_id: str, trace_rows: list[int]
) -> dict[int, list[Judgment]]:
    found: dict[int, list[Judgment]] = defaultdict(list)
    for row in await tx.fetch(
        f"""
        SELECT {JUDGMENT.select("j")}, j.trace_row FROM judgments j
        WHERE tenant_id = ? AND trace_row IN ? ORDER BY trace_row, created_at, judgment_id
        """,
        *(tenant_id, trace_rows),
    ):
        found[row[-1]].append(JUDGMENT.record(row))
    return found


async def load_evaluators(tx: Transaction, tenant_id: str) -> list[Evaluator]:
    query = (
        f"SELECT {_EVALUATOR.select('e')} FROM evaluators e WHERE tenant_id = ? ORDER BY name, fingerprint"
    )
    return [_EVALUATOR.record(row) for row in await tx.fetch(query, tenant_id)]


async def _places(tx: Transaction, tenant_id: str, judgments: Sequence[Judgment]) -> dict[str, _Place]:
    """By judgment ID. A conversation or run is taken as it stood when a worker claimed it."""
    calls = [each for each in judgments if each.unit is JudgedUnit.CALL]
    rows = await rows_by_trace_id(tx, tenant_id, [each.trace_id for each in calls])
    places = {each.judgment_id: _Place(rows[each.trace_id]) for each in calls if each.trace_id in rows}
    if wholes := [each for each in judgments if each.unit is not JudgedUnit.CALL]:
        found = await tx.fetch(
            f"SELECT trace_id, evaluator_fingerprint, {', '.join(_Place._fields)} FROM judge_claims "
            "WHERE tenant_id = ? AND trace_id IN ?",
            *(tenant_id, [each.trace_id for each in wholes]),
        )
        claims = {(row[0], row[1]): _Place(*row[2:]) for row in found}
        for each in wholes:
            if place := claims.get((each.trace_id, each.evaluator_fingerprint)):
                places[each.judgment_id] = place
    return places


async def _replace_unit_verdicts(tx: Transaction, tenant_id: str, judgment: Judgment, place: _Place) -> None:
    """Replaces a conversation's or run's scores, and deletes the labels that people gave to a shorter one."""
    if place.unit_id is None or judgment.status == JudgmentStatus.ERROR:
        return
    ((judged,),) = await tx.fetch(
        "SELECT MAX(revision) FROM judgments WHERE tenant_id = ? AND trace_row = ? AND unit_id = ? AND status = ?",
        *(tenant_id, place.trace_row, place.unit_id, JudgmentStatus.COMPLETED.value),
    )
    if judged is not None and judged < place.revision:
        await tx.execute(DELETE_UNIT_LABELS, tenant_id, place.trace_row, tenant_id, judgment.unit.value)
    await delete_unit_scores(tx, tenant_id, judgment.unit, place.unit_id, judgment.evaluator_fingerprint)
    await save_scores(tx, tenant_id, unit_scores(judgment, place.unit_id))


async def _note_evaluators(tx: Transaction, tenant_id: str, judgments: Sequence[Judgment]) -> None:
    known = {each.fingerprint: each for each in await load_evaluators(tx, tenant_id)}
    seen = dict(known)
    # Without a fingerprint, nothing says that two judgments came from the same evaluator.
    for each in judgments:
        if each.evaluator_fingerprint:
            seen[each.evaluator_fingerprint] = evaluator_of(each, seen.get(each.evaluator_fingerprint))
    await tx.execute_many(
        upsert_sql("evaluators", ("tenant_id", *_EVALUATOR.columns), key=("tenant_id", "fingerprint")),
        [(tenant_id, *_EVALUATOR.row(each)) for key, each in seen.items() if each != known.get(key)],
    )


async def _restate_verdicts(
    tx: Transaction, tenant_id: str, trace_rows: list[int], changed: Sequence[Judgment]
) -> None:
    """`changed` are the judgments of these traces that came or went."""
    stored = await judgments_by_trace_row(tx, tenant_id, trace_rows)
    await tx.execute("DELETE FROM verdicts WHERE tenant_id = ? AND trace_row IN ?", tenant_id, trace_rows)
    await tx.execute_many(
        insert_sql("verdicts", _VERDICT_COLUMNS),
        [
            (tenant_id, trace_row, *key, verdict, int(top_up))
            for trace_row, judgments in stored.items()
            for key, (verdict, top_up) in standing_verdicts(judgments).items()
        ],
    )
    keys = {
        (each.trace_id, Target.CALL.value, dimension.name, source_of(each.evaluator_fingerprint))
        for each in changed
        for dimension in each.dimensions
    }
    await delete_scores(tx, tenant_id, list(keys))
    scores = verdict_scores(each for judgments in stored.values() for each in judgments)
    await save_scores(tx, tenant_id, [each for each in scores if key_of(each) in keys])


async def copy_verdict_scores(tx: Transaction, tenant_id: str, trace_rows: list[int]) -> None:
    stored = await judgments_by_trace_row(tx, tenant_id, trace_rows)
    await save_scores(tx, tenant_id, verdict_scores(each for group in stored.values() for each in group))
