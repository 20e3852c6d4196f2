"""Filters and fields as SQL on agent runs."""

from verdict.adapters.sql.database import Dialect
from verdict.adapters.sql.traces.filters import Sql, compared, field_sql, term_conditions
from verdict.domain.traces.filters import ROWS_FIELD, TAG_PREFIX, Filter
from verdict.domain.traces.model import AGENT_RUN_TAG, AGENT_VERSION_TAG

FIRST_CALL = """LEFT JOIN traces t ON t.tenant_id = r.tenant_id AND t.id = (
    SELECT f.id FROM traces f WHERE f.tenant_id = r.tenant_id AND f.agent_run_id = r.run_id
    ORDER BY f.started_at, f.id LIMIT 1
)"""
_OWN_FIELDS = {
    **{field: f"r.{field}" for field in ("started_at", "ended_at", "session_id")},
    **{field: f"COALESCE(r.{field}, t.{field})" for field in ("service_name", "environment")},
    "agent_run_id": "r.run_id",
    TAG_PREFIX + AGENT_RUN_TAG: "r.run_id",
    TAG_PREFIX + AGENT_VERSION_TAG: "r.agent_version",
    "agent_name": "r.agent_name",
    "configuration_fingerprint": "r.configuration_fingerprint",
}


def run_condition(dialect: Dialect, tenant_id: str, where: Filter) -> Sql:
    """On a run `r`, and for the fields that a run lacks, on its first call `t`."""
    own = [term for term in where.terms if term.field in _OWN_FIELDS]
    rows = [term for term in where.terms if term.field == ROWS_FIELD]
    of_calls = Filter(tuple(term for term in where.terms if term not in own + rows), where.searches)
    pieces = [
        Sql("r.tenant_id = ?", (tenant_id,)),
        *(compared(Sql(_OWN_FIELDS[term.field]), term, tenant_id) for term in own),
        *(Sql("r.id IN ?", (list(term.values),)) for term in rows),
    ]
    return Sql.join(" AND ", pieces + term_conditions(dialect, tenant_id, of_calls))


def run_field_sql(dialect: Dialect, field: str) -> Sql:
    return Sql(_OWN_FIELDS[field]) if field in _OWN_FIELDS else field_sql(dialect, field)
