"""Reading requests and sessions. Neither has a table: each is the spans and calls that share an ID.

A list walks the calls from the newest, keeps each request's or session's last match, and stops when its page is full.
"""

import json
from collections.abc import Sequence

from msgspec import Struct

from verdict.adapters.sql.aggregates.sums import CALL_SUMS, usage_sums
from verdict.adapters.sql.database import Row, SqlRepository, Transaction, fetch_column, fetch_value
from verdict.adapters.sql.prompts.finding import reading
from verdict.adapters.sql.scores.filters import check_filter
from verdict.adapters.sql.traces.filters import Sql, compared, condition
from verdict.adapters.sql.traces.messages import inflated, load_messages
from verdict.adapters.sql.traces.rows import SELECT_SPANS, SPAN, traces_at, with_text
from verdict.domain.aggregates import Usage, UsageSums
from verdict.domain.paging import Cursor, Page
from verdict.domain.ports.traces import PREVIEW_CHARACTERS, CallGroup
from verdict.domain.requests.views import RequestRow, SessionRow
from verdict.domain.requests.waterfall import CALL, MAX_ROWS, WorkItem
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.messages import message_text
from verdict.domain.traces.model import SpanRecord, Trace
from verdict.domain.values import from_micros

_CALL_END = "COALESCE(t.ended_at, t.started_at + CAST(t.latency_ms * 1000 AS BIGINT))"
_SPAN_END = "COALESCE(s.ended_at, s.started_at + CAST(s.duration_ms * 1000 AS BIGINT))"
_OF_REQUEST = "FROM spans o WHERE o.tenant_id = s.tenant_id AND o.request_id = s.request_id"
_OUTERMOST = f"""COALESCE(
    (SELECT o.span_id {_OF_REQUEST} AND o.parent_span_id IS NULL ORDER BY o.started_at LIMIT 1),
    (SELECT o.span_id {_OF_REQUEST} ORDER BY o.started_at, COALESCE(o.duration_ms, 0) DESC LIMIT 1)
)"""
_LENGTH_MS = "CAST(ended_at - started_at AS DOUBLE PRECISION) / 1000"


class _Calls(Struct, frozen=True):
    """The totals of one request's or session's calls. `more` are the further columns that were asked for."""

    usage: Usage
    question: str | None
    answer: str | None
    more: Row
    tags: dict[str, str] = {}


class RequestReads(SqlRepository):
    """The part of the trace repository that reads requests and sessions."""

    async def newest_ids(
        self, tenant_id: str, field: CallGroup, where: Filter, size: int, after: Cursor | None
    ) -> Page[str]:
        place = after or Cursor(2**62, 0)
        wanted = place.row + size + 1
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            query = _last_calls(tx, tenant_id, field, where, place.key)
            found = list(
                await tx.fetch(f"{query.text} ORDER BY 2 DESC, c.id DESC LIMIT ?", *query.params, wanted)
            )
            oldest = found[-1][1] if len(found) == wanted else -(2**62)
            if field == "request_id" and (bare := _bare_requests(tenant_id, where, oldest, place.key)):
                found += await tx.fetch(f"{bare.text} ORDER BY 2 DESC, 1 LIMIT ?", *bare.params, wanted)
        found.sort(key=lambda row: -row[1])
        del found[: min(place.row, sum(time == place.key for _, time in found))]
        cursors = place.following(time for _, time in found[:size])
        return Page([each for each, _ in found[:size]], cursors, has_more=len(found) > size)

    async def count_ids(self, tenant_id: str, field: CallGroup, where: Filter) -> int:
        async with reading(self._database, tenant_id, where) as tx:
            await check_filter(tx, tenant_id, where)
            matching = condition(tx.dialect, tenant_id, where)
            query = f"SELECT COUNT(DISTINCT t.{field}) FROM traces t WHERE {matching.text}"
            total = await fetch_value(tx, f"{query} AND t.{field} IS NOT NULL", *matching.params)
            if field == "request_id" and (bare := _bare_requests(tenant_id, where, -(2**62), 2**62)):
                total += await fetch_value(tx, f"SELECT COUNT(*) FROM ({bare.text}) bare", *bare.params)
        return int(total)

    async def requests(self, tenant_id: str, request_ids: Sequence[str]) -> dict[str, RequestRow]:
        async with self._database.read() as tx:
            facts = f"MIN(t.started_at), MAX({_CALL_END}), MIN(t.session_id), MIN(t.user_id_hash), MIN(t.agent_run_id)"
            calls = await _calls(tx, tenant_id, "request_id", request_ids, facts)
            rows = await tx.fetch(
                f"""
                SELECT s.request_id, COUNT(*), COUNT(s.error), {_OUTERMOST},
                    MIN(s.started_at), MAX({_SPAN_END}), MIN(s.session_id), MIN(s.user_id_hash)
                FROM spans s WHERE s.tenant_id = ? AND s.request_id IN ? GROUP BY s.tenant_id, s.request_id
                """,
                *(tenant_id, list(request_ids)),
            )
            heads = await tx.fetch(
                "SELECT request_id, name, input_redacted FROM spans WHERE tenant_id = ? AND span_id IN ?",
                *(tenant_id, [row[3] for row in rows]),
            )
        spans = {row[0]: tuple(row[1:]) for row in rows}
        outermost = {each: (name, text and inflated(text)[:PREVIEW_CHARACTERS]) for each, name, text in heads}
        return {
            each: _request(each, calls.get(each), spans.get(each), *outermost.get(each, (None, None)))
            for each in calls.keys() | spans.keys()
        }

    async def works(self, tenant_id: str, request_id: str) -> list[WorkItem]:
        own = f"WHERE tenant_id = ? AND request_id = ? ORDER BY started_at LIMIT {MAX_ROWS}"
        async with self._database.read() as tx:
            spans = await tx.fetch(
                "SELECT span_id, parent_span_id, kind, name, started_at, "
                f"COALESCE(duration_ms, {_LENGTH_MS}), error IS NOT NULL FROM spans {own}",
                *(tenant_id, request_id),
            )
            calls = await tx.fetch(
                f"SELECT trace_id, parent_span_id, '{CALL}', COALESCE(NULLIF(response_model, ''), request_model), "
                f"started_at, COALESCE(latency_ms, {_LENGTH_MS}), "
                f"provider_error = 1, cost_usd, step FROM traces {own}",
                *(tenant_id, request_id),
            )
        return [WorkItem(*row) for row in (*spans, *calls)]

    async def span(self, tenant_id: str, span_id: str) -> SpanRecord | None:
        rows = await self._fetch(f"{SELECT_SPANS} AND span_id = ?", tenant_id, span_id)
        return SPAN.record(rows[0]) if rows else None

    async def sessions(self, tenant_id: str, session_ids: Sequence[str]) -> dict[str, SessionRow]:
        distinct = ", ".join(
            f"COUNT(DISTINCT t.{each})" for each in ("request_id", "agent_run_id", "user_id_hash")
        )
        async with self._database.read() as tx:
            facts = f"MIN(t.started_at), MAX(t.started_at), MAX({_CALL_END}), MIN(t.user_id_hash), {distinct}"
            calls = await _calls(tx, tenant_id, "session_id", session_ids, facts)
        return {session_id: _session(session_id, each) for session_id, each in calls.items()}

    async def session_calls(self, tenant_id: str, session_id: str, start: int, count: int) -> list[Trace]:
        query = "SELECT id FROM traces WHERE tenant_id = ? AND session_id = ? ORDER BY started_at, id LIMIT ? OFFSET ?"
        async with self._database.read() as tx:
            rows = await fetch_column(tx, query, tenant_id, session_id, count, start)
            found = await traces_at(tx, tenant_id, rows, "ORDER BY +t.started_at, t.id")
            return await with_text(tx, tenant_id, found)

    async def calls_before(self, tenant_id: str, session_id: str, trace_id: str) -> int:
        query = """
            SELECT COUNT(*) FROM traces c CROSS JOIN traces t
            WHERE c.trace_id = ? AND c.tenant_id = ? AND c.session_id = ? AND t.tenant_id = c.tenant_id
                AND t.session_id = c.session_id AND (t.started_at, t.id) < (c.started_at, c.id)
        """
        return int((await self._fetch(query, trace_id, tenant_id, session_id))[0][0])


def _last_calls(tx: Transaction, tenant_id: str, field: CallGroup, where: Filter, newest: int) -> Sql:
    """Selects each request's or session's ID, with the time of its last matching call `c`.

    IS TRUE and IS NOT TRUE keep PostgreSQL from making a join, which no LIMIT could cut short.
    """
    matching = condition(tx.dialect, tenant_id, where)
    # The plus hides the time index, so that a search starts from its hits instead of passing every trace.
    time = "+t.started_at" if where.searches else "t.started_at"
    return Sql(
        f"""
        SELECT c.shared, c.started_at FROM (
            SELECT t.{field} AS shared, {time} AS started_at, t.id FROM traces t
            WHERE {matching.text} AND t.{field} IS NOT NULL AND {time} <= ?
        ) c WHERE EXISTS (
            SELECT 1 FROM traces t WHERE t.{field} = c.shared AND t.started_at >= c.started_at
                AND (+t.started_at > c.started_at OR +t.id > c.id) AND t.tenant_id = ? AND ({matching.text}) IS TRUE
        ) IS NOT TRUE
        """,
        (*matching.params, newest, tenant_id, *matching.params),
    )


def _bare_requests(tenant_id: str, where: Filter, oldest: int, newest: int) -> Sql | None:
    """Selects the requests that made no call, or is None if the filter asks for more than a span can say."""
    terms = [term for term in where.terms if (term.field, term.operator) != ("workload", "!=")]
    if where.searches or any(
        term.field not in ("started_at", "request_id", "session_id", "user_id_hash") for term in terms
    ):
        return None
    own, other = (
        Sql.join(
            " AND ",
            [Sql("TRUE"), *(compared(Sql(f"{alias}.{term.field}"), term, tenant_id) for term in terms)],
        )
        for alias in "so"
    )
    return Sql(
        f"""
        SELECT s.request_id, s.started_at FROM spans s
        WHERE s.tenant_id = ? AND s.started_at BETWEEN ? AND ? AND s.request_id IS NOT NULL AND {own.text}
            AND EXISTS (
                SELECT 1 FROM traces t WHERE t.tenant_id = s.tenant_id AND t.request_id = s.request_id
            ) IS NOT TRUE
            AND EXISTS (
                SELECT 1 {_OF_REQUEST} AND o.started_at >= s.started_at
                    AND (+o.started_at > s.started_at OR o.span_id > s.span_id) AND ({other.text}) IS TRUE
            ) IS NOT TRUE
        """,
        (tenant_id, oldest, newest, *own.params, *other.params),
    )


async def _calls(
    tx: Transaction, tenant_id: str, field: CallGroup, ids: Sequence[str], facts: str
) -> dict[str, _Calls]:
    ends = ", ".join(
        f"(SELECT e.{column} FROM traces e WHERE e.tenant_id = t.tenant_id AND e.{field} = t.{field} "
        f"AND e.{column} IS NOT NULL ORDER BY e.started_at {order}, e.id {order} LIMIT 1)"
        for column, order in (("question_id", "ASC"), ("answer_id", "DESC"))
    )
    rows = await tx.fetch(
        f"SELECT t.{field}, {ends}, {facts}, {CALL_SUMS} FROM traces t "
        f"WHERE t.tenant_id = ? AND t.{field} IN ? GROUP BY t.tenant_id, t.{field}",
        *(tenant_id, list(ids)),
    )
    messages = await load_messages(tx, tenant_id, (at for row in rows for at in row[1:3] if at))
    texts = {at: message_text(message)[:PREVIEW_CHARACTERS] for at, message in messages.items()}
    sums = -len(UsageSums.__struct_fields__)
    tags = await _shared_tags(tx, tenant_id, field, ids)
    return {
        row[0]: _Calls(
            Usage.of([usage_sums(row[sums:])]),
            texts.get(row[1]),
            texts.get(row[2]),
            row[3:sums],
            tags.get(row[0], {}),
        )
        for row in rows
    }


async def _shared_tags(
    tx: Transaction, tenant_id: str, field: CallGroup, ids: Sequence[str]
) -> dict[str, dict[str, str]]:
    """The user's own tags that every call of each request or session has."""
    shared: dict[str, dict[str, str]] = {}
    query = f"SELECT DISTINCT t.{field}, t.tags FROM traces t WHERE t.tenant_id = ? AND t.{field} IN ?"
    for each, document in await tx.fetch(query, tenant_id, list(ids)):
        tags = json.loads(document)
        shared[each] = {
            name: value
            for name, value in sorted(shared.get(each, tags).items())
            if tags.get(name) == value and not name.startswith("verdict.")
        }
    return shared


def _request(
    request_id: str, calls: _Calls | None, spans: Row | None, name: str | None, asked: str | None
) -> RequestRow:
    calls = calls or _Calls(Usage.of(()), asked, None, [None] * 5)
    count, failed, _, *of_spans = spans or (0, 0, *[None] * 5)
    starts, ends, sessions, users = (
        [value for value in pair if value is not None] for pair in zip(calls.more, of_spans, strict=False)
    )
    return RequestRow(
        request_id=request_id,
        name=name,
        started_at=from_micros(min(starts)),
        duration_ms=max(max(ends) - min(starts), 0) / 1000 if ends else None,
        usage=calls.usage,
        spans=count,
        failed_spans=failed,
        session_id=next(iter(sessions), None),
        user_id_hash=next(iter(users), None),
        agent_run_id=calls.more[-1],
        prompt_preview=calls.question or asked,
        response_preview=calls.answer,
        tags=calls.tags,
    )


def _session(session_id: str, calls: _Calls) -> SessionRow:
    first, last, end, user, requests, runs, users = calls.more
    return SessionRow(
        session_id=session_id,
        started_at=from_micros(first),
        last_call_at=from_micros(last),
        duration=None if end is None else from_micros(max(end, last)) - from_micros(first),
        usage=calls.usage,
        requests=requests,
        agent_runs=runs,
        users=users,
        user_id_hash=user if users == 1 else None,
        prompt_preview=calls.question,
        response_preview=calls.answer,
        tags=calls.tags,
    )
