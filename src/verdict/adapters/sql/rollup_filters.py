"""The filters that the daily totals can answer without reading a trace."""

from verdict.adapters.sql.conditions import Sql
from verdict.adapters.sql.rollups import TAG_CHARACTERS
from verdict.domain.filters import TAG_PREFIX, Filter, Term
from verdict.domain.times import DAY_MICROS
from verdict.domain.trace import RELEASE_TAG

ROLLED_UP = {
    **{field: f"t.{field}" for field in ("workload", "service_name", "environment", "provider", "model")},
    TAG_PREFIX + RELEASE_TAG: "t.release_tag",
}


def rollup_condition(tenant_id: str, where: Filter) -> Sql | None:
    """On daily_totals `t`. None if the filter asks for more than they know."""
    pieces = [piece for term in where.terms if (piece := _condition(term))]
    if where.searches or len(pieces) < len(where.terms):
        return None
    return Sql.join(" AND ", [Sql("t.tenant_id = ?", (tenant_id,)), *pieces])


def _condition(term: Term) -> Sql | None:
    match term:
        case Term("started_at", ">=" | "<", (int(micros),)) if micros % DAY_MICROS == 0:
            return Sql(f"t.day {term.operator} ?", (micros // DAY_MICROS,))
    if term.field not in ROLLED_UP:
        return None
    # The totals cut long labels short, and write unknown as ''.
    labels = [str(value or "") for value in term.values]
    if max(map(len, labels)) >= TAG_CHARACTERS or (None in term.values) != ("" in term.values):
        return None
    return Sql(f"{'NOT ' if term.operator == '!=' else ''}({ROLLED_UP[term.field]} IN ?)", (labels,))
