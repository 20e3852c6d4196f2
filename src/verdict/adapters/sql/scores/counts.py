"""Counting the calls that have a score, by passing the scores and not the calls."""

from collections.abc import Sequence

from verdict.adapters.sql.database import Database, Row
from verdict.adapters.sql.scores.sums import in_spans
from verdict.adapters.sql.scores.table import CALL_COLUMNS
from verdict.adapters.sql.traces.filters import Sql, score_values, series_named, term_conditions
from verdict.domain.ports.scores import Kept
from verdict.domain.scores.score import Series, Target
from verdict.domain.traces.filters import SCORE_PREFIX, Filter
from verdict.domain.values import stable_id


async def count_scored(database: Database, tenant_id: str, where: Filter) -> int | None:
    """Counts the calls from the scores of the one series that the filter names. None if that cannot be done."""
    named = [term for term in where.terms if term.field.startswith(SCORE_PREFIX)]
    if len(named) != 1 or named[0].operator == "!=" or None in named[0].values or where.searches:
        return None
    async with database.read() as tx:
        keys = series_named(tenant_id, named[0])
        found = [Series(key, key, None) for (key,) in await tx.fetch(keys.text, *keys.params)]
    if len(found) != 1:
        return None

    async def fetch(columns: str, span: Filter, *more: Sql) -> Sequence[Row]:
        period = span.period()
        own = Sql(
            "o.tenant_id = ? AND o.series = ? AND o.target_at >= ? AND o.target_at < ?",
            (tenant_id, found[0].key, period.start, period.stop),
        )
        matching = Sql.join(" AND ", [own, *more])
        async with database.read() as tx:
            return await tx.fetch(f"SELECT {columns} WHERE {matching.text}", *matching.params)

    async def kinds(span: Filter) -> list[Target]:
        return [Target(each) for (each,) in await fetch("DISTINCT o.target FROM scores o", span)]

    parts = await in_spans(database, tenant_id, found[0], Filter(), kinds, Kept("targets", list[Target]))
    # With a score on a call and another on its session, the call would be counted twice.
    if len(targets := {each for part in parts for each in part}) != 1:
        return None
    target, rest = targets.pop(), Filter(tuple(term for term in where.terms if term not in named))
    always = Filter().period()
    # A request, run or session may have begun long before its calls in the period.
    spans = rest if target is Target.CALL else rest.during(range(always.start, rest.period().stop))
    rest = rest.during(always) if target is Target.CALL else rest
    values = Sql.join(" OR ", score_values(named[0]))
    own = f"t.{CALL_COLUMNS[target]} = o.target_id AND t.tenant_id = o.tenant_id AND ({values.text})"
    matching = Sql(own, values.params), *term_conditions(database.dialect, tenant_id, rest)

    async def count(span: Filter) -> int:
        ((calls,),) = await fetch("COUNT(DISTINCT t.id) FROM scores o CROSS JOIN traces t", span, *matching)
        return int(calls)

    kept = Kept(stable_id("calls", named[0], target, rest), int)
    return sum(await in_spans(database, tenant_id, found[0], spans, count, kept))
