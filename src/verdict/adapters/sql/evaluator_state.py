"""What is known of an evaluator besides its judgments: its rubric, its sampling rate and its sentinel results."""

from verdict.adapters.sql.conditions import Sql
from verdict.adapters.sql.database import Database, Transaction
from verdict.adapters.sql.rows import RowCodec, insert_sql, to_json, upsert_sql
from verdict.domain.evaluation.health import EvaluatorHealthRecord
from verdict.domain.evaluation.rubric import Rubric
from verdict.domain.evaluation.sampling import FULL_SAMPLE

_HEALTH = RowCodec(EvaluatorHealthRecord)


class SqlEvaluatorState:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sample_rate(self, tenant_id: str, fingerprint: str) -> float:
        async with self._database.read() as tx:
            return await stored_sample_rate(tx, tenant_id, fingerprint) or FULL_SAMPLE

    async def health(
        self, tenant_id: str | None, fingerprint: str | None = None, limit: int = 100
    ) -> list[EvaluatorHealthRecord]:
        wanted = {"tenant_id": tenant_id, "evaluator_fingerprint": fingerprint}
        terms = [Sql(f"{column} = ?", (value,)) for column, value in wanted.items() if value is not None]
        matching = Sql.join(" AND ", [Sql("TRUE"), *terms])
        async with self._database.read() as tx:
            rows = await tx.fetch(
                f"SELECT {_HEALTH.select('h')} FROM evaluator_health h WHERE {matching.text} "
                "ORDER BY evaluated_at DESC, health_id LIMIT ?",
                *(*matching.params, limit),
            )
        return [_HEALTH.record(row) for row in rows]

    async def add_health(self, tenant_id: str, record: EvaluatorHealthRecord) -> None:
        async with self._database.write(tenant_id, "judging") as tx:
            query = insert_sql("evaluator_health", ("tenant_id", *_HEALTH.columns))
            await tx.execute(query, tenant_id, *_HEALTH.row(record))

    async def save_rubric(self, tenant_id: str, fingerprint: str, rubric: Rubric) -> None:
        key = "tenant_id", "evaluator_fingerprint"
        async with self._database.write(tenant_id, "judging") as tx:
            query = upsert_sql("evaluator_rubrics", (*key, "rubric"), key=key)
            await tx.execute(query, tenant_id, fingerprint, to_json(rubric))


async def stored_sample_rate(tx: Transaction, tenant_id: str, fingerprint: str) -> float | None:
    query = "SELECT sample_rate FROM evaluator_samples WHERE tenant_id = ? AND evaluator_fingerprint = ?"
    return next((rate for (rate,) in await tx.fetch(query, tenant_id, fingerprint)), None)
