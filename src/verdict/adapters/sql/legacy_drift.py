"""Fixed-window drift results that were copied from an older store."""

from collections.abc import Sequence

from verdict.adapters.sql.database import Database
from verdict.adapters.sql.rows import RowCodec, upsert_sql
from verdict.domain.ids import LOCAL_TENANT
from verdict.domain.legacy_drift import DriftRun, DriftSignal

_RUN = RowCodec(DriftRun)
_SIGNAL = RowCodec(DriftSignal)
_SIGNALS = f"SELECT {_SIGNAL.select('s')} FROM legacy_drift_signals s"


class SqlLegacyDrift:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def save(self, runs: Sequence[DriftRun], signals: Sequence[DriftSignal]) -> None:
        async with self._database.write(LOCAL_TENANT, "legacy_drift") as tx:
            await tx.execute_many(
                upsert_sql("legacy_drift_runs", _RUN.columns, key=("run_id",)), list(map(_RUN.row, runs))
            )
            await tx.execute_many(
                upsert_sql("legacy_drift_signals", _SIGNAL.columns, key=("signal_id",)),
                list(map(_SIGNAL.row, signals)),
            )

    async def signals(self, limit: int) -> list[DriftSignal]:
        async with self._database.read() as tx:
            rows = await tx.fetch(f"{_SIGNALS} ORDER BY detected_at DESC, signal_id LIMIT ?", limit)
        return list(map(_SIGNAL.record, rows))

    async def latest_snapshot(self, evaluator_fingerprint: str) -> tuple[DriftRun, list[DriftSignal]] | None:
        async with self._database.read() as tx:
            runs = await tx.fetch(
                f"""
                SELECT {_RUN.select("r")} FROM legacy_drift_runs r WHERE evaluator_fingerprint = ?
                ORDER BY analysis_time DESC, completed_at DESC, run_id DESC LIMIT 1
                """,
                evaluator_fingerprint,
            )
            if not runs:
                return None
            run = _RUN.record(runs[0])
            rows = await tx.fetch(f"{_SIGNALS} WHERE run_id = ? ORDER BY signal_id", run.run_id)
        return run, list(map(_SIGNAL.record, rows))
