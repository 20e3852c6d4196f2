"""Reading agent runs, and storing their findings."""

import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any, TypeVar

from verdict.adapters.sql.database import (
    Row,
    RowCodec,
    SqlRepository,
    Transaction,
    fetch_column,
    fetch_dict,
    fetch_value,
    insert_sql,
)
from verdict.adapters.sql.scores.table import drop_sums_of
from verdict.adapters.sql.traces.filters import Sql, field_sql
from verdict.domain.paging import Cursor, Page, batched
from verdict.domain.ports.runs import Revised
from verdict.domain.ports.traces import PREVIEW_CHARACTERS
from verdict.domain.runs.findings import (
    AGENT_ANALYSIS_VERSION,
    SEVERITIES,
    RunAnalysis,
    RunCounts,
    Severity,
    analyze_agent_run,
)
from verdict.domain.runs.model import (
    PARTIAL,
    SDK_SOURCE,
    UNCERTAIN,
    AgentEvent,
    AgentRun,
    AgentRunBundle,
    AgentTurn,
    ExecutionStatus,
    SourceSession,
)
from verdict.domain.runs.views import (
    CallTotals,
    FindingTotal,
    RunFilter,
    RunRow,
    RunTotals,
    RunTree,
    SubagentFinding,
    Total,
    TurnRow,
    TurnTokens,
)
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.traces.model import USAGE_TAG, Operation
from verdict.domain.values import to_micros

SESSION = RowCodec(SourceSession)
RUN = RowCodec(AgentRun)
TURN = RowCodec(AgentTurn)
EVENT = RowCodec(AgentEvent)

_BATCH_ROWS = 2_000

_TURNS = f"""
    SELECT {TURN.select("u")}, (
        SELECT COUNT(*) FROM agent_events e
        WHERE e.tenant_id = u.tenant_id AND e.run_id = u.run_id AND e.turn_id = u.turn_id
    ), sequence
    FROM agent_turns u WHERE tenant_id = ? AND run_id = ? AND sequence >= ? ORDER BY sequence, started_at, turn_id
"""
_EVENTS = f"""
    SELECT {EVENT.select("e")}, sequence FROM agent_events e
    WHERE tenant_id = ? AND run_id = ? AND turn_id = ? AND sequence >= ? ORDER BY sequence, event_id
"""

_COUNTS = RowCodec(RunCounts)
_ANALYSIS = RowCodec(RunAnalysis, without=("metrics",))
_INSERT_ANALYSIS = insert_sql(
    "run_analyses", ("tenant_id", "revision", "analysis_version", *_ANALYSIS.columns, *_COUNTS.columns)
)
_UNANALYSED = (
    "NOT EXISTS (SELECT 1 FROM run_analyses a WHERE a.tenant_id = r.tenant_id AND a.run_id = r.run_id)"
)
_RUNS_AT_ONCE = 1_000

Sums = TypeVar("Sums", TurnTokens, CallTotals)

_HEADS = f"""
    SELECT {RUN.select("r")},
        (SELECT s.source_kind FROM source_sessions s
         WHERE s.tenant_id = r.tenant_id AND s.source_session_id = r.source_session_id),
        r.started_at, r.id
    FROM agent_runs r
"""


async def count_by_run(
    tx: Transaction, table: str, tenant_id: str, run_ids: Sequence[str], column: str = "run_id"
) -> dict[str, int]:
    """How many rows of a table name each run. Runs with none are left out."""
    query = f"SELECT {column}, COUNT(*) FROM {table} WHERE tenant_id = ? AND {column} IN ? GROUP BY {column}"
    return await fetch_dict(tx, query, tenant_id, list(run_ids))


async def load_runs(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> list[Revised]:
    """Whole runs, in the order asked for. Unknown runs are left out."""
    key = tenant_id, list(run_ids)
    heads = await tx.fetch(
        f"""
        SELECT {RUN.select("r")}, {SESSION.select("s")}, r.revision
        FROM agent_runs r JOIN source_sessions s USING (tenant_id, source_session_id)
        WHERE r.tenant_id = ? AND r.run_id IN ?
        """,
        *key,
    )
    turns: dict[str, list[AgentTurn]] = defaultdict(list)
    for row in await tx.fetch(
        f"SELECT {TURN.select('u')} FROM agent_turns u WHERE tenant_id = ? AND run_id IN ? "
        "ORDER BY sequence, started_at, turn_id",
        *key,
    ):
        turn = TURN.record(row)
        turns[turn.run_id].append(turn)
    events: dict[tuple[str, str], list[AgentEvent]] = defaultdict(list)
    async for rows in tx.stream(
        f"SELECT {EVENT.select('e')}, e.run_id FROM agent_events e WHERE tenant_id = ? AND run_id IN ? "
        "ORDER BY run_id, turn_id, sequence, event_id",
        *key,
    ):
        for row in rows:
            event = EVENT.record(row)
            events[row[-1], event.turn_id].append(event)
    found = {}
    for head in heads:
        run = RUN.record(head)
        own = turns[run.run_id]
        in_order = tuple(event for turn in own for event in events[run.run_id, turn.turn_id])
        session = SESSION.record(head[len(RUN.columns) :])
        found[run.run_id] = Revised(head[-1], AgentRunBundle(session, run, tuple(own), in_order))
    return [found[run_id] for run_id in run_ids if run_id in found]


async def renew_snapshots(tx: Transaction, tenant_id: str, changed_run_ids: Sequence[str]) -> None:
    """Replaces the stored analyses of runs that changed.

    A run that the SDK still has open changes with every event, so it is left for `Runs.analyse`.
    """
    if not changed_run_ids:
        return
    key = tenant_id, list(changed_run_ids)
    await tx.execute("DELETE FROM run_analyses WHERE tenant_id = ? AND run_id IN ?", *key)
    settled = await tx.fetch(
        """
        SELECT r.run_id FROM agent_runs r JOIN source_sessions s USING (tenant_id, source_session_id)
        WHERE r.tenant_id = ? AND r.run_id IN ? AND NOT (s.source_kind = ? AND r.status = ?)
        """,
        *(*key, SDK_SOURCE, ExecutionStatus.UNKNOWN.value),
    )
    for run_ids in await _run_batches(tx, tenant_id, [run_id for (run_id,) in settled]):
        runs = await load_runs(tx, tenant_id, run_ids)
        await _insert_analyses(
            tx, tenant_id, [(each.revision, analyze_agent_run(each.bundle)) for each in runs]
        )


class SqlRunRepository(SqlRepository):
    """Implements `RunRepository`."""

    async def bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None:
        async with self._database.read() as tx:
            return next((each.bundle for each in await load_runs(tx, tenant_id, [run_id])), None)

    async def newest(self, tenant_id: str, limit: int) -> list[AgentRunBundle]:
        query = "SELECT run_id FROM agent_runs WHERE tenant_id = ? ORDER BY started_at DESC, id DESC LIMIT ?"
        async with self._database.read() as tx:
            run_ids = await fetch_column(tx, query, tenant_id, limit)
            return [each.bundle for each in await load_runs(tx, tenant_id, run_ids)]

    async def stream(self, tenant_id: str) -> AsyncIterator[AgentRunBundle]:
        async with self._database.read() as tx:
            async for rows in tx.stream(
                "SELECT run_id FROM agent_runs WHERE tenant_id = ? ORDER BY id", tenant_id
            ):
                for run_ids in await _run_batches(tx, tenant_id, [run_id for (run_id,) in rows]):
                    for each in await load_runs(tx, tenant_id, run_ids):
                        yield each.bundle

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
            query = "SELECT COUNT(cost_source) FROM traces WHERE tenant_id = ? AND agent_run_id IN ?"
            estimated = await fetch_value(tx, query, tenant_id, run_ids)
            analyses = await _load_analyses(tx, tenant_id, list(subagents))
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
                FindingTotal(code, severity, found[code])
                for code, severity in SEVERITIES.items()
                if code in found
            ],
        )

    async def agent_names(self, tenant_id: str, limit: int) -> dict[str, int]:
        rows = await self._fetch(
            "SELECT agent_name, COUNT(*) FROM agent_runs WHERE tenant_id = ? AND agent_name <> '' "
            "GROUP BY agent_name ORDER BY 2 DESC, 1 LIMIT ?",
            *(tenant_id, limit),
        )
        return {row[0]: row[1] for row in rows}

    async def turns(self, tenant_id: str, run_id: str, size: int, after: Cursor | None) -> Page[TurnRow]:
        page = await self._page(_TURNS, (tenant_id, run_id), size, after)
        return Page([TurnRow(TURN.record(row), row[-2]) for row in page.items], page.cursors, page.has_more)

    async def events(
        self, tenant_id: str, run_id: str, turn_id: str, size: int, after: Cursor | None
    ) -> Page[AgentEvent]:
        page = await self._page(_EVENTS, (tenant_id, run_id, turn_id), size, after)
        return Page([EVENT.record(row) for row in page.items], page.cursors, page.has_more)

    async def events_by_id(self, tenant_id: str, run_id: str, event_ids: Sequence[str]) -> list[AgentEvent]:
        rows = await self._fetch(
            f"SELECT {EVENT.select('e')} FROM agent_events e "
            "WHERE tenant_id = ? AND run_id = ? AND event_id IN ?",
            *(tenant_id, run_id, list(event_ids)),
        )
        found = {event.event_id: event for event in map(EVENT.record, rows)}
        return [found[event_id] for event_id in event_ids if event_id in found]

    async def _page(self, sql: str, key: tuple[Any, ...], size: int, after: Cursor | None) -> Page[Row]:
        """A page of turns or events. `sql` selects the sequence number last, which sources may repeat."""
        place = after or Cursor(0, 0)
        rows = await self._fetch(f"{sql} LIMIT ? OFFSET ?", *key, place.key, size + 1, place.row)
        cursors = place.following(row[-1] for row in rows[:size])
        return Page(list(rows[:size]), cursors, has_more=len(rows) > size)

    async def unanalysed(self, tenant_id: str) -> AsyncIterator[list[Revised]]:
        below = sys.maxsize
        while True:
            async with self._database.read() as tx:
                rows = await tx.fetch(
                    f"SELECT run_id, id FROM agent_runs r WHERE tenant_id = ? AND id < ? AND {_UNANALYSED} "
                    "ORDER BY id DESC LIMIT ?",
                    *(tenant_id, below, _RUNS_AT_ONCE),
                )
                batches = await _run_batches(tx, tenant_id, [run_id for run_id, _ in rows])
            if not rows:
                return
            for run_ids in batches:
                async with self._database.read() as tx:
                    runs = await load_runs(tx, tenant_id, run_ids)
                yield runs
            below = rows[-1][1]

    async def save_analyses(self, tenant_id: str, analyses: Sequence[tuple[int, RunAnalysis]]) -> int:
        async with self._database.write(tenant_id) as tx:
            rows = await tx.fetch(
                f"SELECT revision FROM agent_runs r WHERE tenant_id = ? AND run_id IN ? AND {_UNANALYSED}",
                *(tenant_id, [analysis.run_id for _, analysis in analyses]),
            )
            wanted = {revision for (revision,) in rows}
            current = [(revision, analysis) for revision, analysis in analyses if revision in wanted]
            await _insert_analyses(tx, tenant_id, current)
            # A run's scores count only from now on.
            await drop_sums_of(tx, tenant_id, "target_id IN ?", [each.run_id for _, each in current])
        return len(current)


async def _run_batches(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> list[list[str]]:
    """The runs in order, in groups that are small enough to hold in memory. A long run comes alone."""
    if len(run_ids) < 2:
        return [[run_id] for run_id in run_ids]
    events = await count_by_run(tx, "agent_events", tenant_id, run_ids)
    return batched(run_ids, _BATCH_ROWS, lambda run_id: 2 + events.get(run_id, 0))


async def _load_analyses(tx: Transaction, tenant_id: str, run_ids: Sequence[str]) -> dict[str, RunAnalysis]:
    rows = await tx.fetch(
        f"SELECT {_ANALYSIS.select('a')}, {_COUNTS.select('a')} FROM run_analyses a "
        "WHERE tenant_id = ? AND run_id IN ?",
        *(tenant_id, list(run_ids)),
    )
    analyses = (_ANALYSIS.record(row, metrics=_COUNTS.record(row[len(_ANALYSIS.columns) :])) for row in rows)
    return {analysis.run_id: analysis for analysis in analyses}


async def _insert_analyses(
    tx: Transaction, tenant_id: str, analyses: Sequence[tuple[int, RunAnalysis]]
) -> None:
    await tx.execute_many(
        _INSERT_ANALYSIS,
        [
            (tenant_id, revision, AGENT_ANALYSIS_VERSION, *_ANALYSIS.row(each), *_COUNTS.row(each.metrics))
            for revision, each in analyses
        ],
    )
    codes = {(tenant_id, each.run_id, finding.code) for _, each in analyses for finding in each.findings}
    await tx.execute_many(insert_sql("run_findings", ("tenant_id", "run_id", "code")), list(codes))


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
    analyses = await _load_analyses(tx, tenant_id, run_ids)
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
    query = f"""
        SELECT r.run_id, (
            SELECT substr(u.user_request_redacted, 1, {PREVIEW_CHARACTERS}) FROM agent_turns u
            WHERE u.tenant_id = r.tenant_id AND u.run_id = r.run_id AND u.user_request_redacted <> ''
            ORDER BY u.sequence LIMIT 1
        ) FROM agent_runs r WHERE r.tenant_id = ? AND r.run_id IN ?
    """
    return await fetch_dict(tx, query, tenant_id, run_ids)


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
