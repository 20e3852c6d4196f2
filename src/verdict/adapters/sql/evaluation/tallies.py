"""An evaluator's verdicts, summed in SQL: first within each conversation, and then over them."""

from collections.abc import Mapping

from verdict.adapters.sql.conditions import Sql, condition, field_sql
from verdict.adapters.sql.database import Database
from verdict.domain.cohorts.statistics import UnitSums
from verdict.domain.evaluation.pass_rates import Tally
from verdict.domain.evaluation.sampling import uniform_sample
from verdict.domain.filters import Filter
from verdict.domain.judgment import Evaluator

_DECIDED = "s.verdict IN ('pass', 'fail')"


class SqlTallies:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def tallies(
        self,
        tenant_id: str,
        evaluator: Evaluator,
        where: Filter,
        sample_rate: float,
        newest_labelled: Mapping[str, int],
        *,
        by_cluster: bool,
    ) -> dict[tuple[str | None, str], Tally]:
        dialect = self._database.dialect
        group = field_sql(dialect, "cluster_id") if by_cluster else Sql("CAST(NULL AS TEXT)")
        matching = condition(dialect, tenant_id, where)
        in_sample = condition(dialect, tenant_id, uniform_sample(sample_rate))
        newer = [Sql("(s.dimension = ? AND t.id > ?)", pair) for pair in newest_labelled.items()]
        is_newer = Sql.join(" OR ", [Sql("FALSE"), *newer])
        async with self._database.read() as tx:
            due = await tx.fetch(
                f"SELECT {group.text}, COUNT(*) FROM traces t WHERE {matching.text} AND {in_sample.text} GROUP BY 1",
                *(*group.params, *matching.params, *in_sample.params),
            )
            rows = await tx.fetch(
                f"""
                SELECT grouped, dimension, COUNT(*) FILTER (WHERE m > 0), SUM(m), SUM(x), SUM(m * m), SUM(x * x),
                    SUM(x * m), SUM(unclear), SUM(errors), SUM(reached), SUM(top_ups), SUM(newer)
                FROM (
                    SELECT {group.text} AS grouped, s.dimension,
                        COUNT(*) FILTER (WHERE {_DECIDED}) AS m,
                        COUNT(*) FILTER (WHERE s.verdict = 'pass') AS x,
                        COUNT(*) FILTER (WHERE s.verdict = 'unclear') AS unclear,
                        COUNT(*) FILTER (WHERE s.verdict = 'error') AS errors,
                        COUNT(*) FILTER (WHERE {in_sample.text}) AS reached,
                        SUM(s.top_up) AS top_ups,
                        COUNT(*) FILTER (WHERE {_DECIDED} AND ({is_newer.text})) AS newer
                    FROM verdicts s CROSS JOIN traces t
                    WHERE s.tenant_id = ? AND s.evaluator_fingerprint = ? AND s.top_up <= ?
                        AND t.id = s.trace_row AND {matching.text}
                    GROUP BY 1, 2, t.unit
                ) units GROUP BY 1, 2
                """,
                *(*group.params, *in_sample.params, *is_newer.params),
                *(tenant_id, evaluator.fingerprint, int(by_cluster), *matching.params),
            )
        sampled = {row[0]: row[1] for row in due}
        tallies = {(key, name): Tally(missing=traces) for key, traces in due for name in evaluator.dimensions}
        for grouped, dimension, *numbers in rows:
            *sums, unclear, errors, reached, top_ups, after_labels = map(int, numbers)
            missing = sampled.get(grouped, 0) - reached
            tallies[grouped, dimension] = Tally(
                UnitSums(*sums), unclear, errors, missing, top_ups, after_labels
            )
        return tallies
