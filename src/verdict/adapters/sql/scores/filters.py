"""Checking a filter against a tenant's scores."""

from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.scores.table import series_of
from verdict.adapters.sql.scores.writes import load_evaluators
from verdict.domain.errors import InputError
from verdict.domain.scores.filters import filter_problems, names_scores
from verdict.domain.traces.filters import Filter


async def problems(
    tx: Transaction, tenant_id: str, where: Filter, deleting: bool = False
) -> list[InputError]:
    """A read may name a score that is only defined, and any question while nothing is judged. A deletion may not."""
    if not names_scores(where):
        return []
    series = list((await series_of(tx, tenant_id)).values())
    questions = [name for each in await load_evaluators(tx, tenant_id) for name in each.dimensions]
    if deleting:
        used = "SELECT 1 FROM scores WHERE tenant_id = ? AND series = ? AND target_at IS NOT NULL LIMIT 1"
        series = [each for each in series if await tx.fetch(used, tenant_id, each.key)]
    return list(filter_problems(where, series, questions if questions or deleting else None))


async def check_filter(tx: Transaction, tenant_id: str, where: Filter, deleting: bool = False) -> None:
    for problem in await problems(tx, tenant_id, where, deleting):
        raise problem
