"""Lists and totals of agent runs. Findings come from their snapshots."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from verdict.adapters.sql.conditions import Sql, field_sql
from verdict.adapters.sql.database import Database, Row, Transaction
from verdict.adapters.sql.run_reads import count_by_run
from verdict.adapters.sql.run_rows import RUN
from verdict.adapters.sql.run_snapshots import load_snapshots
from verdict.domain.agent_run import PARTIAL, UNCERTAIN, ExecutionStatus
from verdict.domain.filters import TAG_PREFIX
from verdict.domain.findings import SEVERITIES, Severity
from verdict.domain.paging import Cursor, Page
from verdict.domain.ports.traces import PREVIEW_CHARACTERS
from verdict.domain.run_views import (
    CallTotals,
    FindingTotal,
    RunFilter,
    RunRow,
    RunTotals,
    RunTree,
    SubagentFinding,
    Total,
    TurnTokens,
)
from verdict.domain.times import to_micros
from verdict.domain.trace import USAGE_TAG, Operation

Sums = TypeVar("Sums", TurnTokens, CallTotals)

_HEADS = f"""
    SELECT {RUN.select("r")},
        (SELECT s.source_kind FROM source_sessions s
         WHERE s.tenant_id = r.tenant_id AND s.source_session_id = r.source_session_id),
        r.started_at, r.id
    FROM agent_runs r
"""


class SqlRunLists:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, tenant_id: str, where: RunFilter, size: int, after: Cursor | None) -> Page[RunRow]:
        matching = _condition(tenant_id, where)
        older = "AND (r.started_at, r.id) < (?, ?)" if after else ""
        async with self._database.read() as tx:
            heads = await tx.fetch(
                f"{_HEADS} WHERE {matching.text} {older} ORDER BY r.started_at DESC, r.id DESC LIMIT ?",
                *matching.params,
                *((after.key, after.row) if after else ()),
                size + 1,
            )
            rows = await _rows(tx, tenant_id, heads[:size])
        return Page(rows, [Cursor(*head[-2:]) for head in heads[:size]], has_more=len(heads) > size)

    async def by_id(self, tenant_id: str, run_ids: Sequence[str]) -> dict[str, RunRow]:
        async with self._database.read() as tx:
            heads = await tx.fetch(
                f"{_HEADS} WHERE r.tenant_id = ? AND r.run_id IN ?", tenant_id, list(run_ids)
            )
            return {row.run.run_id: row for row in await _rows(tx, tenant_id, heads)}

    async def tree(self, tenant_id: str, run_id: str) -> RunTree:
        async with self._database.read() as tx:
            subagents = await _descendants(tx, tenant_id, run_id)
            run_ids = [run_id, *subagents]
            tokens = await _sums(tx, TurnTokens, tenant_id, run_ids)
            calls = await _sums(tx, CallTotals, tenant_id, run_ids)
            ((estimated,),) = await tx.fetch(
                "SELECT COUNT(cost_source) FROM traces WHERE tenant_id = ? AND agent_run_id IN ?",
                tenant_id,
                run_ids,
            )
            analyses = await load_snapshots(tx, tenant_id, list(subagents))
        findings = [
            SubagentFinding(subagent, name, finding)
            for subagent, name in subagents.items()
            if subagent in analyses
            for finding in analyses[subagent].findings
            if finding.severity is not Severity.INFO
        ]
        return RunTree(
            subagents=len(subagents),
            not_analysed=len(subagents) - len(analyses),
            tokens=_added(TurnTokens, tokens.values()),
            calls=_added(CallTotals, calls.values()),
            cost_estimated_calls=estimated,
            findings=sorted(findings, key=lambda each: list(SEVERITIES).index(each.finding.code)),
        )

    async def totals(self, tenant_id: str, where: RunFilter) -> RunTotals:
        matching = _condition(tenant_id, where)
        async with self._database.read() as tx:
            statuses = await tx.fetch(
                "SELECT r.status, COUNT(*), COUNT(a.run_id) FROM agent_runs r "
                f"LEFT JOIN run_analyses a USING (tenant_id, run_id) WHERE {matching.text} GROUP BY r.status",
                *matching.params,
            )
            codes = await tx.fetch(
                "SELECT f.code, COUNT(*) FROM agent_runs r JOIN run_findings f USING (tenant_id, run_id) "
                f"WHERE {matching.text} GROUP BY f.code",
                *matching.params,
            )
        found = {row[0]: row[1] for row in codes}
        return RunTotals(
            runs=sum(runs for _, runs, _ in statuses),
            analysed=sum(analysed for _, _, analysed in statuses),
            by_status={ExecutionStatus(status): runs for status, runs, _ in statuses},
            findings=[
                FindingTotal(code, grave, found[code]) for code, grave in SEVERITIES.items() if code in found
            ],
        )

    async def agent_names(self, tenant_id: str, limit: int) -> dict[str, int]:
        async with self._database.read() as tx:
            rows = await tx.fetch(
                "SELECT agent_name, COUNT(*) FROM agent_runs WHERE tenant_id = ? AND agent_name <> '' "
                "GROUP BY agent_name ORDER BY 2 DESC, 1 LIMIT ?",
                *(tenant_id, limit),
            )
        return {row[0]: row[1] for row in rows}


def _condition(tenant_id: str, where: RunFilter) -> Sql:
    tests = {
        "r.tenant_id = ?": tenant_id,
        "r.agent_name = ?": where.agent_name,
        "r.status = ?": where.status,
        "r.session_id = ?": where.session_id,
        "r.parent_run_id = ?": where.parent_run_id,
        "r.started_at >= ?": where.since and to_micros(where.since),
        "r.started_at < ?": where.until and to_micros(where.until),
        "EXISTS (SELECT 1 FROM run_findings n WHERE n.tenant_id = r.tenant_id AND n.run_id = r.run_id "
        "AND n.code = ?)": where.finding,
    }
    return Sql.join(" AND ", [Sql(test, (value,)) for test, value in tests.items() if value is not None])


async def _rows(tx: Transaction, tenant_id: str, heads: Sequence[Row]) -> list[RunRow]:
    runs = [RUN.record(head) for head in heads]
    run_ids = [run.run_id for run in runs]
    previews = await _first_requests(tx, tenant_id, run_ids)
    tokens = await _sums(tx, TurnTokens, tenant_id, run_ids)
    calls = await _sums(tx, CallTotals, tenant_id, run_ids)
    events = await count_by_run(tx, "agent_events", tenant_id, run_ids)
    children = await count_by_run(tx, "agent_runs", tenant_id, run_ids, "parent_run_id")
    analyses = await load_snapshots(tx, tenant_id, run_ids)
    return [
        RunRow(
            run=run,
            source_kind=head[len(RUN.columns)],
            request_preview=previews[run.run_id],
            turns=tokens[run.run_id].total_tokens.of,
            events=events.get(run.run_id, 0),
            children=children.get(run.run_id, 0),
            tokens=tokens[run.run_id],
            calls=calls[run.run_id],
            analysis=analyses.get(run.run_id),
        )
        for run, head in zip(runs, heads, strict=True)
    ]


async def _descendants(tx: Transaction, tenant_id: str, run_id: str) -> dict[str, str | None]:
    """Each run below this one, with its agent's name. Sources can name parents in a circle."""
    found: dict[str, str | None] = {}
    parents = [run_id]
    while parents:
        rows = await tx.fetch(
            "SELECT run_id, agent_name, started_at FROM agent_runs WHERE tenant_id = ? AND parent_run_id IN ?",
            *(tenant_id, parents),
        )
        children = {row[0]: row[1] for row in sorted(rows, key=lambda row: row[2]) if row[0] != run_id}
        found |= children
        parents = list(children)
    return found


def _added(sums: type[Sums], parts: Collection[Sums]) -> Sums:
    def total(name: str) -> Total[Any]:
        totals = [getattr(part, name) for part in parts]
        known, of, doubtful = (
            sum(getattr(each, count) for each in totals) for count in ("known", "of", "doubtful")
        )
        return Total(sum(each.value or 0 for each in totals) if known else None, known, of, doubtful)

    return sums(*map(total, sums.__struct_fields__))


async def _first_requests(tx: Transaction, tenant_id: str, run_ids: list[str]) -> dict[str, str | None]:
    rows = await tx.fetch(
        f"""
        SELECT r.run_id, (
            SELECT substr(u.user_request_redacted, 1, {PREVIEW_CHARACTERS}) FROM agent_turns u
            WHERE u.tenant_id = r.tenant_id AND u.run_id = r.run_id AND u.user_request_redacted <> ''
            ORDER BY u.sequence LIMIT 1
        ) FROM agent_runs r WHERE r.tenant_id = ? AND r.run_id IN ?
        """,
        *(tenant_id, run_ids),
    )
    return {row[0]: row[1] for row in rows}


async def _sums(tx: Transaction, sums: type[Sums], tenant_id: str, run_ids: list[str]) -> dict[str, Sums]:
    """Each field of `sums` is the total of the column of that name."""
    if sums is TurnTokens:
        table, run_column, basis = "agent_turns", "run_id", Sql("token_usage_basis")
    else:
        table, run_column, basis = "traces t", "agent_run_id", field_sql(tx.dialect, TAG_PREFIX + USAGE_TAG)
    is_doubtful = f"{basis.text} IN ('{PARTIAL}', '{UNCERTAIN}')"
    values = list(sums.__struct_fields__)
    if sums is CallTotals:
        # An embedding has no output, which is not the same as an unknown one.
        nothing = f"CASE WHEN t.operation = '{Operation.EMBEDDINGS}' THEN 0 END"
        values[values.index("output_tokens")] = f"COALESCE(output_tokens, {nothing})"
    columns = ", ".join(
        f"SUM({name}), COUNT({name}), COUNT({name}) FILTER (WHERE {is_doubtful})" for name in values
    )
    rows = await tx.fetch(
        f"SELECT {run_column}, COUNT(*), {columns} FROM {table} "
        f"WHERE tenant_id = ? AND {run_column} IN ? GROUP BY {run_column}",
        *basis.params * len(sums.__struct_fields__),
        *(tenant_id, run_ids),
    )
    found = dict.fromkeys(run_ids, sums())
    for run_id, count, *triples in rows:
        totals = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
        found[run_id] = sums(
            *(Total(_number(value), known, count, doubtful) for value, known, doubtful in totals)
        )
    return found


def _number(value: Any) -> Any:
    # PostgreSQL sums integers as decimals.
    return value if value is None or isinstance(value, float) else int(value)
