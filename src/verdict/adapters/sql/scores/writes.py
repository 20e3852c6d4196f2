"""Writing judgments, and what follows from them: evaluators, and the scores that their verdicts are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from verdict.adapters.sql.database import RowCodec, Transaction, upsert_sql
from verdict.adapters.sql.scores.deletions import OF_UNIT
from verdict.adapters.sql.scores.table import VerdictOrLabel, drop_sums_of, remove_scores, save_answers
from verdict.adapters.sql.traces.rows import rows_by_trace_id
from verdict.domain.ingest.records import Outcome
from verdict.domain.scores.model import (
    MAX_NOTE_CHARACTERS,
    Evaluator,
    JudgedUnit,
    Judgment,
    JudgmentStatus,
    evaluator_of,
    source_of,
    standing_verdicts,
)
from verdict.domain.scores.score import Score
from verdict.domain.traces.retention import Deleted
from verdict.domain.values import Verdict

JUDGMENT = RowCodec(Judgment)
_EVALUATOR = RowCodec(Evaluator)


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
            await _forget_outgrown_labels(tx, tenant_id, each, places[each.judgment_id])
        await tx.execute_many(
            upsert_sql(
                "judgments",
                (*JUDGMENT.columns, *_Place._fields, "import_id"),
                key=("tenant_id", "judgment_id"),
                keep=("import_id",),
            ),
            [(*JUDGMENT.row(each), *places[each.judgment_id], import_id) for each in written],
        )
        changed = [(places[each.judgment_id].trace_row, each) for each in written]
        replaced = [
            (row[-1], each) for row in known if (each := JUDGMENT.record(row)) != latest[each.judgment_id]
        ]
        await _restate_verdicts(tx, tenant_id, changed + replaced)
    return outcomes


async def delete_judgments(tx: Transaction, tenant_id: str, judgment_ids: list[str]) -> Deleted:
    gone = await tx.fetch(
        f"DELETE FROM judgments WHERE tenant_id = ? AND judgment_id IN ? "
        f"RETURNING {', '.join(JUDGMENT.columns)}, trace_row",
        *(tenant_id, judgment_ids),
    )
    await _restate_verdicts(tx, tenant_id, [(row[-1], JUDGMENT.record(row)) for row in gone])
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


async def _forget_outgrown_labels(tx: Transaction, tenant_id: str, judgment: Judgment, place: _Place) -> None:
    """Deletes the labels that people gave to a conversation or run when it was shorter."""
    if place.unit_id is None or judgment.status == JudgmentStatus.ERROR:
        return
    ((judged,),) = await tx.fetch(
        "SELECT MAX(CASE WHEN trace_row = ? THEN revision ELSE -1 END) FROM judgments "
        f"WHERE tenant_id = ? AND unit_id = ? AND status = ? AND {OF_UNIT}",
        *(place.trace_row, tenant_id, place.unit_id, judgment.status.value, tenant_id, judgment.unit.value),
    )
    if judged is not None and judged < place.revision:
        labels = "target_id = ? AND target = ? AND labelled_row IS NOT NULL"
        await remove_scores(tx, tenant_id, labels, place.unit_id, judgment.unit.target.value)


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


async def _restate_verdicts(tx: Transaction, tenant_id: str, changed: Sequence[tuple[int, Judgment]]) -> None:
    """`changed` are the judgments that came or went, each with the row that it is of."""
    asked = {
        (row, each.evaluator_fingerprint, name)
        for row, each in changed
        for name in evaluator_of(each, None).dimensions
    }
    rows = list({row for row, _ in changed})
    await drop_sums_of(tx, tenant_id, "judged_row IN ?", rows)
    await tx.execute_many(
        "DELETE FROM scores WHERE tenant_id = ? AND judged_row = ? AND evaluator = ? AND name = ?",
        [(tenant_id, *key) for key in asked],
    )
    wholes = (
        "SELECT judgment_id, unit_id FROM judgments WHERE tenant_id = ? AND trace_row IN ? AND unit_id <> ''"
    )
    unit_ids = {row[0]: row[1] for row in await tx.fetch(wholes, tenant_id, rows)}
    answers = []
    for row, judgments in (await judgments_by_trace_row(tx, tenant_id, rows)).items():
        for (fingerprint, name), (word, each) in standing_verdicts(judgments).items():
            if (row, fingerprint, name) in asked:
                unit_id = unit_ids.get(each.judgment_id)
                # A call's page shows its judgments. Elsewhere the score carries the reason.
                reason = next((one.reasoning for one in each.dimensions if unit_id and one.name == name), "")
                target: dict[str, Any] = {each.unit.target.value: unit_id or each.trace_id}
                score = Score(
                    name,
                    word == Verdict.PASS,
                    source=source_of(fingerprint),
                    comment=reason[:MAX_NOTE_CHARACTERS] or None,
                    created_at=each.created_at,
                    **target,
                )
                answers.append(VerdictOrLabel(score, word, fingerprint, row, each.top_up))
    await save_answers(tx, tenant_id, answers, "judged_row")
