"""A filter as a SQL condition on the traces table `t`. Users' text only ever travels as a parameter."""

from typing import Any

from msgspec import Struct

from verdict.adapters.sql.aggregates.writes import TAG_CHARACTERS
from verdict.adapters.sql.clusters.labels import ACTIVE_CLUSTER, NAMED_CLUSTERS, PINNED_CLUSTER
from verdict.adapters.sql.database import Dialect
from verdict.adapters.sql.scores.table import CALL_COLUMNS, WORD
from verdict.adapters.sql.traces.rows import Part
from verdict.domain.traces.filters import (
    EVALUATOR_FIELD,
    FIELDS,
    JUDGE_PREFIX,
    NUMBER_FIELDS,
    PINNED_CLUSTER_PREFIX,
    PROVIDER_MODEL,
    ROWS_FIELD,
    SCORE_PREFIX,
    TAG_PREFIX,
    WORDS_FIELD,
    Filter,
    Term,
    score_number,
)
from verdict.domain.traces.model import RELEASE_TAG
from verdict.domain.traces.search import phrase_pattern, query_words
from verdict.domain.values import DAY_MICROS

_MODEL = "COALESCE(NULLIF(t.response_model, ''), t.request_model)"
# A failed call has no response model, and must stay in the group of the calls that succeeded.
_ASKED_MODEL = "COALESCE(NULLIF(t.request_model, ''), t.response_model)"
# One evaluator's standing failure is not hidden by another's verdict.
_EVALUATION = f"""(
    SELECT CASE MAX(CASE WHEN {WORD.format("v")} = 'error' THEN 1 ELSE 0 END)
        WHEN 1 THEN 'judge_error' WHEN 0 THEN 'judged' ELSE 'not_evaluated' END
    FROM scores v WHERE v.tenant_id = t.tenant_id AND v.judged_row = t.id
)"""
_TEXT_PARTS = ~(Part.ERROR | Part.MODEL_SETTINGS)
_EXPRESSIONS = {
    **{field: f"t.{field}" for field in FIELDS},
    "model": _MODEL,
    "cluster_id": ACTIVE_CLUSTER,
    "content": f"(CASE WHEN t.content_parts & {_TEXT_PARTS:d} = 0 THEN 'metadata_only' ELSE 'captured' END)",
    "evaluation": _EVALUATION,
    PROVIDER_MODEL: f"(COALESCE(t.provider || '/', '') || {_ASKED_MODEL})",
}

ROLLED_UP = {
    **{field: f"t.{field}" for field in ("workload", "service_name", "environment", "provider", "model")},
    TAG_PREFIX + RELEASE_TAG: "t.release_tag",
}


class Sql(Struct, frozen=True):
    """A piece of SQL with its parameters."""

    text: str
    params: tuple[Any, ...] = ()

    @staticmethod
    def join(separator: str, pieces: "list[Sql]") -> "Sql":
        params = tuple(param for piece in pieces for param in piece.params)
        return Sql(separator.join(piece.text for piece in pieces), params)


def field_sql(dialect: Dialect, field: str) -> Sql:
    if field.startswith(TAG_PREFIX):
        return Sql(dialect.json_text.format(column="t.tags"), (field.removeprefix(TAG_PREFIX),))
    if field.startswith(PINNED_CLUSTER_PREFIX):
        return Sql(PINNED_CLUSTER, (field.removeprefix(PINNED_CLUSTER_PREFIX),))
    return Sql(_EXPRESSIONS[field])


def condition(dialect: Dialect, tenant_id: str, where: Filter) -> Sql:
    return Sql.join(
        " AND ", [Sql("t.tenant_id = ?", (tenant_id,)), *term_conditions(dialect, tenant_id, where)]
    )


def term_conditions(dialect: Dialect, tenant_id: str, where: Filter) -> list[Sql]:
    """One condition for each term and search, for a query that is already scoped to the tenant."""
    evaluators = [term for term in where.terms if term.field == EVALUATOR_FIELD and term.operator == "="]
    pieces = []
    for term in where.terms:
        if term.field == EVALUATOR_FIELD or term.field.startswith(JUDGE_PREFIX):
            pieces.append(_judged(term, evaluators))
        elif term.field.startswith(SCORE_PREFIX):
            pieces.append(_scored(tenant_id, term))
        elif term.field == ROWS_FIELD:
            pieces.append(Sql("t.id IN ?", (list(term.values),)))
        elif term.field == WORDS_FIELD:
            either = Sql.join(" OR ", [_holding(dialect, tenant_id, str(text)) for text in term.values])
            # A trace without text holds no word.
            pieces.append(
                Sql(f"({either.text}){'' if term.operator == '=' else ' IS NOT TRUE'}", either.params)
            )
        else:
            pieces.append(compared(field_sql(dialect, term.field), term, tenant_id))
    return pieces + [_holding(dialect, tenant_id, text) for text in where.searches]


def compared(column: Sql, term: Term, tenant_id: str) -> Sql:
    mark = "CAST(? AS DOUBLE PRECISION)" if term.field in NUMBER_FIELDS else "?"
    if term.operator not in ("=", "!="):
        return Sql(f"{column.text} {term.operator} {mark}", column.params + term.values)
    known = tuple(value for value in term.values if value is not None)
    among = Sql(f"IN ({', '.join([mark] * len(known))})", known)
    if term.field == "cluster_id":
        # By ID or display name. IS TRUE keeps PostgreSQL from making a join, which no LIMIT could cut short.
        as_ids = " UNION SELECT ?" * len(known)
        among = Sql(f"IN ({NAMED_CLUSTERS}{as_ids}) IS TRUE", (tenant_id, list(known), *known))
    choices = [Sql(f"{column.text} {among.text}", column.params + among.params)] if known else []
    if None in term.values:
        choices.append(Sql(f"{column.text} IS NULL", column.params))
    either = Sql.join(" OR ", choices)
    # An unknown value is not the one that was named, so `!=` keeps it.
    return Sql(f"({either.text})" if term.operator == "=" else f"({either.text}) IS NOT TRUE", either.params)


def messages_with_words(dialect: Dialect, tenant_id: str, text: str) -> Sql:
    return Sql(dialect.messages_with_words, (tenant_id, " ".join(query_words(text))))


def messages_holding(dialect: Dialect, tenant_id: str, text: str, among: list[int] | None = None) -> Sql:
    """Selects the messages that have the text's words together and in order."""
    found = messages_with_words(dialect, tenant_id, text)
    if among is not None:
        bounds = min(among, default=0), max(among, default=0)
        found = Sql(f"{found.text} AND {dialect.among_messages}", (*found.params, *bounds, among))
    if pattern := phrase_pattern(text):
        found = Sql(
            f"SELECT m.id FROM ({found.text}) w CROSS JOIN messages m "
            f"WHERE m.id = w.id AND m.tenant_id = ? AND {dialect.matches.format(column='m.body')}",
            (*found.params, tenant_id, pattern),
        )
    return found


def lists_with(tenant_id: str, messages: Sql, limit: int | None = None) -> Sql:
    """Selects every list of messages that includes one of these messages."""
    most = "" if limit is None else f"LIMIT {limit:d}"
    return Sql(
        f"""
        WITH RECURSIVE hit (id) AS (
            SELECT id FROM (
                SELECT l.id FROM ({messages.text}) found CROSS JOIN message_links l
                WHERE l.tenant_id = ? AND l.message_id = found.id {most}
            ) ends
            UNION
            SELECT l.id FROM hit CROSS JOIN message_links l WHERE l.tenant_id = ? AND l.parent_id = hit.id
        )
        SELECT id FROM hit {most}
        """,
        (*messages.params, tenant_id, tenant_id),
    )


def rollup_condition(tenant_id: str, where: Filter) -> Sql | None:
    """The filter as a condition on daily_totals `t`, or None if it needs more than they record."""
    pieces = [piece for term in where.terms if (piece := _rollup_term(term))]
    if where.searches or len(pieces) < len(where.terms):
        return None
    return Sql.join(" AND ", [Sql("t.tenant_id = ?", (tenant_id,)), *pieces])


def _judged(term: Term, evaluators: list[Term]) -> Sql:
    """The condition for `evaluator` or `judge.NAME`. The latter looks at the evaluators named, or else at all."""
    if term.field == EVALUATOR_FIELD:
        scope = []
        matches = [_by_evaluator(term)]
    else:
        scope = [
            Sql("v.name = ?", (term.field.removeprefix(JUDGE_PREFIX),)),
            *map(_by_evaluator, evaluators),
        ]
        matches = [Sql(f"{WORD.format('v')} IN ?", ([value for value in term.values if value],))]
    choices = [_has_verdict("EXISTS", scope + matches)] if any(term.values) else []
    if None in term.values or not choices:
        choices.append(_has_verdict("NOT EXISTS", scope))
    either = Sql.join(" OR ", choices)
    return Sql(f"{'' if term.operator == '=' else 'NOT '}({either.text})", either.params)


def score_values(term: Term) -> list[Sql]:
    """Conditions on a score `o`, one of which holds if it has a value that the term names. Each suits an index."""
    if term.operator not in ("=", "!="):
        return [Sql(f"o.category IS NULL AND o.number {term.operator} ?", term.values)]
    texts = [str(value) for value in term.values if value is not None]
    numbers = [number for number in map(score_number, texts) if number is not None]
    return [Sql("o.category IN ?", (texts,)), Sql("o.category IS NULL AND o.number IN ?", (numbers,))]


def series_named(tenant_id: str, term: Term) -> Sql:
    """Selects the key that a term names. A plain name that only judges, labels or runs use stands for them all."""
    key = term.field.removeprefix(SCORE_PREFIX)
    return Sql(
        "SELECT key FROM score_series WHERE tenant_id = ? AND (key = ? OR (name = ? "
        "AND NOT EXISTS (SELECT 1 FROM scores WHERE tenant_id = ? AND series = ?)))",
        (tenant_id, key, key, tenant_id, key),
    )


def _scored(tenant_id: str, term: Term) -> Sql:
    """`score.NAME` looks at the scores of the call, and of its request, run and session."""
    series = series_named(tenant_id, term)
    ids = ", ".join(f"t.{column}" for column in CALL_COLUMNS.values())
    by_target = " ".join(f"WHEN '{target}' THEN t.{column}" for target, column in CALL_COLUMNS.items())
    named = Sql(
        f"SELECT 1 FROM scores o WHERE o.tenant_id = t.tenant_id AND o.target_id IN ({ids}) "
        f"AND o.target_id = CASE o.target {by_target} END AND o.series IN ({series.text})",
        series.params,
    )
    values = Sql.join(" OR ", score_values(term))
    # IS TRUE keeps PostgreSQL from making a join, which no LIMIT could cut short.
    choices = [Sql(f"EXISTS ({named.text} AND ({values.text})) IS TRUE", named.params + values.params)]
    if None in term.values:
        choices.append(Sql(f"NOT EXISTS ({named.text})", named.params))
    either = Sql.join(" OR ", choices)
    return Sql(f"{'NOT ' * (term.operator == '!=')}({either.text})", either.params)


def _has_verdict(test: str, conditions: list[Sql]) -> Sql:
    own = Sql.join(" AND ", [Sql("v.tenant_id = t.tenant_id AND v.judged_row = t.id"), *conditions])
    return Sql(f"{test} (SELECT 1 FROM scores v WHERE {own.text})", own.params)


def _by_evaluator(term: Term) -> Sql:
    named = "e.name = ? OR substr(e.fingerprint, 1, ?) = ?"
    either = Sql.join(" OR ", [Sql(named, (each, len(str(each)), each)) for each in term.values])
    return Sql(
        "v.evaluator IN "
        f"(SELECT e.fingerprint FROM evaluators e WHERE e.tenant_id = v.tenant_id AND ({either.text}))",
        either.params,
    )


def _holding(dialect: Dialect, tenant_id: str, text: str) -> Sql:
    lists = lists_with(tenant_id, messages_holding(dialect, tenant_id, text))
    return Sql(f"t.content_id IN ({lists.text})", lists.params)


def _rollup_term(term: Term) -> Sql | None:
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
