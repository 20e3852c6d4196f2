"""Counting what a deletion would remove."""

from msgspec.structs import replace

from verdict.adapters.sql.database import Transaction, fetch_column, fetch_value
from verdict.adapters.sql.ingest.spans import waiting_before
from verdict.adapters.sql.retention import deletions, kept_calls
from verdict.adapters.sql.retention.searches import Matches, all_keys
from verdict.adapters.sql.scores.reads import of_matching_calls
from verdict.adapters.sql.scores.table import SCORE_KEY, unclaimed_scores
from verdict.adapters.sql.traces.filters import Sql, condition
from verdict.domain.ingest.spans.model import span_id_of
from verdict.domain.scores.score import Target
from verdict.domain.traces.filters import Filter, where
from verdict.domain.traces.retention import DeletionPreview
from verdict.domain.values import from_micros


async def of_matching(tx: Transaction, tenant_id: str, chosen: Filter) -> DeletionPreview:
    matches, traces = Matches(tx.dialect, tenant_id, chosen), condition(tx.dialect, tenant_id, chosen)
    runs_of_turns = [run_id for run_id, _ in await all_keys(tx, matches.turns())]
    runs = [
        matches.traces("agent_run_id"),
        Sql(
            "SELECT e.run_id FROM traces t CROSS JOIN agent_events e "
            f"WHERE {traces.text} AND e.tenant_id = t.tenant_id AND e.trace_id = t.trace_id",
            traces.params,
        ),
        Sql("SELECT run_id FROM agent_runs WHERE tenant_id = ? AND run_id IN ?", (tenant_id, runs_of_turns)),
        *matches.runs(),
    ]
    span_ids = list(await all_keys(tx, matches.spans()))
    named = Sql("SELECT span_id FROM spans WHERE tenant_id = ? AND span_id IN ?", (tenant_id, span_ids))
    touched, request = Sql.join(" UNION ", [_spans_of(traces), named]), "COALESCE(request_id, span_id)"
    whole_requests = Sql(
        f"SELECT span_id FROM spans WHERE tenant_id = ? AND {request} IN "
        f"(SELECT {request} FROM spans WHERE tenant_id = ? AND span_id IN ({touched.text}) "
        f"UNION SELECT t.request_id FROM traces t WHERE {traces.text})",
        (tenant_id, tenant_id, *touched.params, *traces.params),
    )
    waiting = await all_keys(tx, matches.waiting())
    scores = await all_keys(tx, matches.scores())
    preview = await _preview(
        tx, tenant_id, traces, Sql.join(" UNION ", runs), whole_requests, waiting, scores
    )
    return replace(preview, kept_calls=len(await all_keys(tx, matches.kept_calls())))


async def of_expired(tx: Transaction, tenant_id: str, cutoff: int) -> DeletionPreview:
    traces = condition(tx.dialect, tenant_id, where("started_at", "<", cutoff))
    spans = Sql.join(" UNION ", [_spans_of(traces), deletions.expired_spans(tenant_id, cutoff)])
    waiting = await all_keys(tx, [waiting_before(tenant_id, cutoff)])
    scores = await all_keys(tx, [Sql(*unclaimed_scores(tenant_id, cutoff))])
    runs = deletions.expiring_runs(tenant_id, cutoff)
    preview = await _preview(tx, tenant_id, traces, runs, spans, waiting, scores)
    replays = kept_calls.expired_replays(tenant_id, cutoff)
    return replace(preview, kept_calls=await _count(tx, tenant_id, "kept_calls", _among("set_id", replays)))


async def _preview(
    tx: Transaction,
    tenant_id: str,
    traces: Sql,
    runs: Sql,
    spans: Sql,
    waiting: set[int],
    scores: set[tuple[str, ...]],
) -> DeletionPreview:
    """`traces` is a condition, and `runs` and `spans` select IDs. `scores` are keys, found without a target."""
    ((calls, judgments, labels, sessions, oldest, newest),) = await tx.fetch(
        f"""
        SELECT COUNT(*),
            SUM((SELECT COUNT(*) FROM judgments j WHERE j.tenant_id = t.tenant_id AND j.trace_row = t.id)),
            SUM((SELECT COUNT(*) FROM scores l WHERE l.tenant_id = t.tenant_id AND l.labelled_row = t.id)),
            COUNT(DISTINCT t.session_id), MIN(t.started_at), MAX(t.started_at)
        FROM traces t WHERE {traces.text}
        """,
        *traces.params,
    )
    # Most imported spans are stored and also wait, and must count once.
    stored = await fetch_column(tx, spans.text, *spans.params) if waiting else ()
    of_calls = of_matching_calls(traces)
    with_target = Sql(
        f"({of_calls.text} OR (s.series IS NOT NULL AND s.target = '{Target.RUN}' AND s.target_id IN ({runs.text})))",
        of_calls.params + runs.params,
    )
    key = ", ".join(SCORE_KEY)
    both = f"SELECT {key} FROM scores s WHERE tenant_id = ? AND target_id IN ? AND {with_target.text}"
    alone = scores - await all_keys(
        tx, [Sql(both, (tenant_id, [each[0] for each in scores], *with_target.params))]
    )
    return DeletionPreview(
        traces=calls,
        judgments=int(judgments or 0),
        sessions=sessions,
        runs=await _count(tx, tenant_id, "agent_runs", _among("run_id", runs)),
        oldest=from_micros(oldest) if calls else None,
        newest=from_micros(newest) if calls else None,
        labels=int(labels or 0),
        spans=await fetch_value(tx, f"SELECT COUNT(*) FROM ({spans.text}) going", *spans.params),
        waiting=len(set(map(span_id_of, waiting)).difference(stored)),
        scores=len(alone) + await _count(tx, tenant_id, "scores s", with_target),
    )


def _spans_of(traces: Sql) -> Sql:
    """The parents of the traces that meet this condition, and the spans that are linked to them."""
    own = (
        f"SELECT s.span_id FROM traces t CROSS JOIN spans s WHERE {traces.text} AND s.tenant_id = t.tenant_id"
    )
    return Sql(
        f"{own} AND s.span_id = t.parent_span_id UNION {own} AND s.trace_id = t.trace_id", traces.params * 2
    )


def _among(column: str, select: Sql) -> Sql:
    return Sql(f"{column} IN ({select.text})", select.params)


async def _count(tx: Transaction, tenant_id: str, table: str, test: Sql) -> int:
    query = f"SELECT COUNT(*) FROM {table} WHERE tenant_id = ? AND {test.text}"
    return int(await fetch_value(tx, query, tenant_id, *test.params))
