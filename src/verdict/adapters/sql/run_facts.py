"""Agent runs in the terms of the filter language. For a field that a run lacks, its first call stands in."""

from collections.abc import Sequence

import msgspec
import numpy as np

from verdict.adapters.sql.conditions import Sql, compared, field_sql, term_conditions
from verdict.adapters.sql.database import Dialect, Row
from verdict.domain.cohorts.facts import Facts, FactsBuilder, Ints
from verdict.domain.cohorts.run_facts import RUN_COUNTS, as_runs
from verdict.domain.filters import TAG_PREFIX, Filter
from verdict.domain.ids import unit_key
from verdict.domain.run_counts import OutcomeCount
from verdict.domain.trace import AGENT_RUN_TAG, AGENT_VERSION_TAG, conversation

FIRST_CALL = """LEFT JOIN traces t ON t.tenant_id = r.tenant_id AND t.id = (
    SELECT f.id FROM traces f WHERE f.tenant_id = r.tenant_id AND f.agent_run_id = r.run_id
    ORDER BY f.started_at, f.id LIMIT 1
)"""
OWN_FIELDS = {
    **{field: f"r.{field}" for field in ("started_at", "ended_at", "session_id")},
    **{field: f"COALESCE(r.{field}, t.{field})" for field in ("service_name", "environment")},
    "agent_run_id": "r.run_id",
    TAG_PREFIX + AGENT_RUN_TAG: "r.run_id",
    TAG_PREFIX + AGENT_VERSION_TAG: "r.agent_version",
    "agent_name": "r.agent_name",
    "configuration_fingerprint": "r.configuration_fingerprint",
}

_COLUMNS = "r.revision, r.run_id, r.session_id, a.outcomes, r.id, r.started_at, " + ", ".join(
    f"a.{field}" for field in RUN_COUNTS.values()
)
_OUTCOMES = msgspec.json.Decoder(dict[str, OutcomeCount])


def run_field_sql(dialect: Dialect, field: str) -> Sql:
    return Sql(OWN_FIELDS[field]) if field in OWN_FIELDS else field_sql(dialect, field)


def runs_query(dialect: Dialect, tenant_id: str, where: Filter, labels: Sequence[str]) -> Sql:
    columns = Sql.join(", ", [Sql(_COLUMNS), *(run_field_sql(dialect, label) for label in labels)])
    own = [term for term in where.terms if term.field in OWN_FIELDS]
    of_calls = Filter(tuple(term for term in where.terms if term not in own), where.searches)
    pieces = [
        Sql("r.tenant_id = ? AND a.tenant_id = r.tenant_id AND a.run_id = r.run_id", (tenant_id,)),
        *(compared(Sql(OWN_FIELDS[term.field]), term, tenant_id) for term in own),
    ]
    pieces += term_conditions(dialect, tenant_id, of_calls)
    tables = Sql(f"FROM agent_runs r {FIRST_CALL} CROSS JOIN run_analyses a WHERE")
    return Sql.join(" ", [Sql("SELECT"), columns, tables, Sql.join(" AND ", pieces)])


class RunFactsBuilder:
    """Takes the rows of `runs_query`."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._counts = FactsBuilder(list(RUN_COUNTS), labels)
        self._revisions: list[int] = []
        self._outcomes: list[dict[str, OutcomeCount]] = []

    def add(self, rows: Sequence[Row]) -> None:
        counted = []
        for revision, run_id, session_id, outcomes, row, started_at, *rest in rows:
            counted.append((row, started_at, unit_key(conversation(session_id, run_id) or ""), *rest))
            self._revisions.append(revision)
            self._outcomes.append(_OUTCOMES.decode(outcomes))
        self._counts.add(counted)

    def build(self) -> tuple[Facts, Ints]:
        return as_runs(self._counts.build(), self._outcomes), np.array(self._revisions, np.int64)
