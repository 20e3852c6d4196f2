"""Calls, conversations and agent runs as rows `t` that can be sampled, judged and labelled alike.

A conversation's row is that of its first stored call, or if it has none, of its first run. A run's is its own.
"""

from collections.abc import Sequence

from msgspec import Struct

from verdict.adapters.sql.database import Dialect, Transaction
from verdict.adapters.sql.traces.filters import Sql, compared, condition, field_sql
from verdict.domain.scores.model import JudgedUnit
from verdict.domain.scores.planning import QUIET_FIELD
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.model import INTERNAL_WORKLOADS

_APPLICATION = f"COALESCE(c.workload, '') NOT IN ({', '.join(map(repr, INTERNAL_WORKLOADS))})"
_SESSION_CALLS = (
    f"FROM traces c WHERE c.tenant_id = t.tenant_id AND c.session_id = t.session_id AND {_APPLICATION}"
)
_RUN_CALLS = (
    f"FROM traces c WHERE c.tenant_id = t.tenant_id AND c.agent_run_id = t.trace_id AND {_APPLICATION}"
)
_IN_RUN = "c WHERE c.tenant_id = t.tenant_id AND c.run_id = t.trace_id"

# Squaring modulo a prime scatters row numbers, however evenly they are spaced.
_PRIME = 2**31 - 1
_SCATTERED = f"(id % {_PRIME} * 1327217885 % {_PRIME})"
_RUNS = f"""(
    SELECT tenant_id, id, id AS unit, run_id AS trace_id, revision, started_at, ended_at, session_id, service_name,
        environment, CAST({_SCATTERED} * {_SCATTERED} % {_PRIME} AS DOUBLE PRECISION) / {_PRIME} AS sample_position
    FROM agent_runs
)"""
_RUN_FIELDS = ("session_id", "service_name", "environment")
_SESSION_RUNS = "FROM agent_runs c WHERE c.tenant_id = t.tenant_id AND c.session_id = t.session_id"
_HAS_REQUEST = f"EXISTS (SELECT 1 FROM agent_turns {_IN_RUN} AND c.user_request_redacted IS NOT NULL)"
_LAST_MOMENT = f"""(
    SELECT MAX(moment) FROM (
        SELECT COALESCE(c.ended_at, c.started_at) AS moment FROM agent_turns {_IN_RUN}
        UNION ALL SELECT c.occurred_at FROM agent_events {_IN_RUN}
        UNION ALL SELECT c.started_at {_RUN_CALLS}
    ) moments
)"""
_CONVERSATIONS = f"""(
    SELECT tenant_id, id, unit, trace_id, session_id, sample_position, cluster_id FROM traces
    UNION ALL SELECT tenant_id, id, unit, trace_id, session_id, sample_position, NULL FROM {_RUNS} r
)"""
# What conversations are made of: their calls, or else their runs.
_PARTS = f"""(
    SELECT tenant_id, id, session_id, started_at, ended_at, judge_eligible FROM traces c WHERE {_APPLICATION}
    UNION ALL SELECT tenant_id, id, session_id, started_at, COALESCE(ended_at, {_LAST_MOMENT}),
        CASE WHEN {_HAS_REQUEST} THEN 1 ELSE 0 END
    FROM {_RUNS} t WHERE NOT EXISTS (SELECT 1 {_SESSION_CALLS})
)"""


class UnitRows(Struct, frozen=True):
    """The SQL for one kind of unit. Its `revision` grows whenever there is more of it to read."""

    table: str
    unit_id: str = "CAST(NULL AS TEXT)"
    revision: str = "0"
    # The column by which a call names it.
    call_column: str = ""
    is_unit: str = "TRUE"
    # Takes the present, and the time since which nothing may have happened.
    is_quiet: str = ""
    # The filter fields that are its own. For any other, one of its calls must match.
    fields: dict[str, str] = {}
    # Where `fields` and `is_quiet` are sums over calls: selects the units of tenant `?` that meet `{}`.
    grouped: str = ""

    def matching(self, dialect: Dialect, tenant_id: str, where: Filter) -> Sql:
        if not self.call_column:
            return condition(dialect, tenant_id, where)
        pieces, own, of_calls = [Sql("t.tenant_id = ?", (tenant_id,))], [Sql("TRUE")], []
        for term in where.terms:
            if term.field == QUIET_FIELD:
                own.append(Sql(self.is_quiet, term.values))
            elif term.field == "sample_position":
                pieces.append(compared(Sql("t.sample_position"), term, tenant_id))
            elif term.field in self.fields:
                own.append(compared(Sql(self.fields[term.field]), term, tenant_id))
            else:
                of_calls.append(term)
        met = Sql.join(" AND ", own)
        if self.grouped:
            met = Sql(f"t.id IN ({self.grouped.format(met.text)})", (tenant_id, *met.params))
        pieces.append(met)
        if (rest := Filter(tuple(of_calls), where.searches)) not in (Filter(), Filter().for_application()):
            calls = condition(dialect, tenant_id, rest)
            among = f"SELECT t.{self.call_column} FROM traces t WHERE {calls.text}"
            pieces.append(Sql(f"{self.unit_id} IN ({among})", calls.params))
            if self.grouped and (runs := _of_runs(rest)):
                runs_match = condition(dialect, tenant_id, runs)
                among += f" UNION SELECT t.session_id FROM agent_runs t WHERE {runs_match.text}"
                pieces[-1] = Sql(f"{self.unit_id} IN ({among})", calls.params + runs_match.params)
        return Sql.join(" AND ", pieces)

    def cluster(self, dialect: Dialect) -> Sql:
        return field_sql(dialect, "cluster_id") if self.table != _RUNS else Sql("CAST(NULL AS TEXT)")

    @property
    def judgments(self) -> str:
        """The judgments `j` of the unit as it now stands, by the evaluator `?`."""
        return (
            "FROM judgments j WHERE j.tenant_id = t.tenant_id AND j.trace_row = t.id "
            f"AND j.evaluator_fingerprint = ? AND j.revision = {self.revision}"
        )

    @property
    def failures(self) -> str:
        """How many attempts of the evaluator `?` have failed, or -1 if one completed."""
        return f"(SELECT CASE WHEN MIN(j.status) = 'completed' THEN -1 ELSE COUNT(*) END {self.judgments})"

    async def named(self, tx: Transaction, tenant_id: str, ids: Sequence[str]) -> dict[str, tuple[int, str]]:
        """Each unit's row, and the ID that its scores have."""
        rows = await tx.fetch(
            f"SELECT t.trace_id, t.id, {self.unit_id} FROM {self.table} t "
            f"WHERE t.trace_id IN ? AND t.tenant_id = ? AND {self.is_unit}",
            *(list(ids), tenant_id),
        )
        return {row[0]: (row[1], row[2] or row[0]) for row in rows}

    async def by_id(self, tx: Transaction, tenant_id: str, ids: Sequence[str]) -> dict[str, int]:
        return {key: row for key, (row, _) in (await self.named(tx, tenant_id, ids)).items()}

    async def call_ids(self, tx: Transaction, tenant_id: str, named: str) -> list[str]:
        rows = await tx.fetch(
            f"SELECT c.trace_id FROM {self.table} t CROSS JOIN traces c WHERE t.trace_id = ? AND t.tenant_id = ? "
            f"AND c.tenant_id = t.tenant_id AND c.{self.call_column} = {self.unit_id} AND {_APPLICATION} "
            "AND c.operation <> 'embeddings' ORDER BY c.started_at, c.id",
            *(named, tenant_id),
        )
        return [trace_id for (trace_id,) in rows]


def _of_runs(where: Filter) -> Filter | None:
    """The filter, if a run has all of the fields that it names."""
    terms = tuple(term for term in where.terms if term not in Filter().for_application().terms)
    return None if where.searches or any(term.field not in _RUN_FIELDS for term in terms) else Filter(terms)


UNIT_ROWS = {
    JudgedUnit.CALL: UnitRows("traces"),
    JudgedUnit.CONVERSATION: UnitRows(
        _CONVERSATIONS,
        unit_id="t.session_id",
        revision=f"COALESCE((SELECT SUM(1 + c.judge_eligible) {_SESSION_CALLS}), "
        f"(SELECT CAST(SUM(c.revision) AS BIGINT) {_SESSION_RUNS}))",
        call_column="session_id",
        # The plus keeps the planner on the session's index.
        is_unit=f"t.session_id IS NOT NULL AND t.id = COALESCE((SELECT MIN(c.id + 0) {_SESSION_CALLS}), "
        f"(SELECT MIN(c.id + 0) {_SESSION_RUNS}))",
        is_quiet="MAX(c.started_at) <= ? AND MAX(COALESCE(c.ended_at, c.started_at)) <= ?",
        fields={"started_at": "MIN(c.started_at)", "judge_eligible": "MAX(c.judge_eligible)"},
        grouped=f"SELECT MIN(c.id) FROM {_PARTS} c WHERE c.tenant_id = ? AND c.session_id IS NOT NULL "
        "GROUP BY c.session_id HAVING {}",
    ),
    JudgedUnit.RUN: UnitRows(
        _RUNS,
        unit_id="t.trace_id",
        revision=f"(t.revision + (SELECT COUNT(*) {_RUN_CALLS}))",
        call_column="agent_run_id",
        is_quiet=f"COALESCE(t.ended_at <= ?, {_LAST_MOMENT} <= ?)",
        fields={
            **{name: f"t.{name}" for name in ("started_at", *_RUN_FIELDS)},
            "agent_run_id": "t.trace_id",
            "judge_eligible": f"(CASE WHEN {_HAS_REQUEST} "
            f"OR EXISTS (SELECT 1 {_RUN_CALLS} AND c.judge_eligible = 1) THEN 1 ELSE 0 END)",
        },
    ),
}
