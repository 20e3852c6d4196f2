"""Deleting what judges and people said of calls, conversations and runs that are being deleted."""

from collections.abc import Collection, Sequence

from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.scores.table import remove_scores
from verdict.domain.scores.model import JudgedUnit
from verdict.domain.scores.score import Target

# Takes the tenant and a unit.
OF_UNIT = "evaluator_fingerprint IN (SELECT fingerprint FROM evaluators WHERE tenant_id = ? AND unit = ?)"


async def forget_calls(tx: Transaction, tenant_id: str, rows: Sequence[int]) -> int:
    """Counts the scores that go."""
    for table in ("judgments", "label_draws", "judge_claims"):
        await tx.execute(f"DELETE FROM {table} WHERE tenant_id = ? AND trace_row IN ?", tenant_id, list(rows))
    columns = "judged_row", "labelled_row"
    return sum([await remove_scores(tx, tenant_id, f"{each} IN ?", list(rows)) for each in columns])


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
            f"DELETE FROM judgments WHERE tenant_id = ? AND unit_id IN ? AND {OF_UNIT} RETURNING error",
            *(tenant_id, ids, tenant_id, unit.value),
        )
        await tx.execute_many(
            "UPDATE judge_runs SET reason = REPLACE(reason, ?, '(deleted)') WHERE tenant_id = ?",
            list({(error, tenant_id) for (error,) in gone if error}),
        )
        answers = "target_id IN ? AND target = ? AND COALESCE(judged_row, labelled_row) IS NOT NULL"
        scores += await remove_scores(tx, tenant_id, answers, ids, unit.target.value)
    return scores


async def forget_runs(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> int:
    """For runs that lose any part, and their conversations."""
    named = "SELECT session_id FROM agent_runs WHERE tenant_id = ? AND run_id IN ? AND session_id IS NOT NULL"
    sessions = await tx.fetch(named, tenant_id, list(run_ids))
    targets = {(Target.RUN, each) for each in run_ids} | {(Target.SESSION, each) for (each,) in sessions}
    return await forget_units(tx, tenant_id, targets)
