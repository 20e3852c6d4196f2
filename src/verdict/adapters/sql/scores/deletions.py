"""Deleting what judges and people said of calls, conversations and runs that are being deleted."""

from collections.abc import Collection, Sequence

from verdict.adapters.sql.database import Transaction
from verdict.domain.scores.model import JudgedUnit
from verdict.domain.scores.score import Target, judge_source

# Takes the tenant twice, with a row between, and then a unit.
DELETE_UNIT_LABELS = """
    DELETE FROM labels WHERE tenant_id = ? AND trace_row = ?
    AND evaluator_fingerprint IN (SELECT fingerprint FROM evaluators WHERE tenant_id = ? AND unit = ?)
"""


async def forget_calls(tx: Transaction, tenant_id: str, rows: Sequence[int]) -> None:
    for table in ("judgments", "verdicts", "labels", "label_draws", "judge_claims"):
        await tx.execute(f"DELETE FROM {table} WHERE tenant_id = ? AND trace_row IN ?", tenant_id, list(rows))


async def forget_units(tx: Transaction, tenant_id: str, targets: Collection[tuple[Target, str]]) -> int:
    """For sessions and runs that lose any part, since a reason or a note may quote it. What is left is due again.

    Counts the scores that go.
    """
    scores = 0
    for unit in (JudgedUnit.CONVERSATION, JudgedUnit.RUN):
        if not (ids := [target_id for target, target_id in targets if target is unit.target]):
            continue
        # Without its claim, a verdict that is still on its way is not stored.
        await tx.execute("DELETE FROM judge_claims WHERE tenant_id = ? AND unit_id IN ?", tenant_id, ids)
        gone = await tx.fetch(
            "DELETE FROM judgments WHERE tenant_id = ? AND unit_id IN ? AND evaluator_fingerprint IN "
            "(SELECT fingerprint FROM evaluators WHERE tenant_id = ? AND unit = ?) "
            "RETURNING trace_row, evaluator_fingerprint, unit_id, error",
            *(tenant_id, ids, tenant_id, unit.value),
        )
        for row, fingerprint, unit_id, error in set(map(tuple, gone)):
            await tx.execute(
                "DELETE FROM verdicts WHERE tenant_id = ? AND trace_row = ? AND evaluator_fingerprint = ?",
                *(tenant_id, row, fingerprint),
            )
            await tx.execute(DELETE_UNIT_LABELS, tenant_id, row, tenant_id, unit.value)
            scores += await delete_unit_scores(tx, tenant_id, unit, unit_id, fingerprint)
            if error:
                query = "UPDATE judge_runs SET reason = REPLACE(reason, ?, '(deleted)') WHERE tenant_id = ?"
                await tx.execute(query, error, tenant_id)
    return scores


async def delete_unit_scores(
    tx: Transaction, tenant_id: str, unit: JudgedUnit, unit_id: str, fingerprint: str
) -> int:
    gone = await tx.fetch(
        "DELETE FROM scores WHERE tenant_id = ? AND target_id = ? AND target = ? AND source = ? RETURNING name",
        *(tenant_id, unit_id, unit.target.value, judge_source(fingerprint)),
    )
    return len(gone)
