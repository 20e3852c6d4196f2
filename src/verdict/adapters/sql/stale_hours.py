"""The writers' part in the hourly rollups: saying which hours changed. The SDK loads this, so it has no numpy."""

from collections.abc import Iterable

from verdict.adapters.sql.database import Transaction
from verdict.domain.times import DAY_MICROS

HOUR_MICROS = DAY_MICROS // 24
# A monitor learns from four weeks, and an open incident keeps the week before it.
_KEPT_AFTER_PRUNING = 5 * 7 * DAY_MICROS


async def mark_stale(tx: Transaction, tenant_id: str, times: Iterable[int]) -> None:
    """Forgets the sums of the hours in which calls with these start times were added, changed or removed.

    Sums that outlived their calls could not be made again, so a call no newer than those leaves them be.
    """
    await tx.execute_many(
        """
        INSERT INTO hourly_rollups (tenant_id, hour, revision) VALUES (?, ?, 1)
        ON CONFLICT (tenant_id, hour) DO UPDATE
        SET revision = hourly_rollups.revision + 1, sums = NULL, pruned_through = NULL
        WHERE hourly_rollups.pruned_through IS NULL OR hourly_rollups.pruned_through < ?
        """,
        [(tenant_id, hour, newest) for hour, newest in _newest_by_hour(times).items()],
    )


async def keep_sums(tx: Transaction, tenant_id: str, rows: list[int]) -> None:
    """Lets the sums outlive these calls, which are about to be pruned."""
    found = await tx.fetch("SELECT started_at FROM traces WHERE tenant_id = ? AND id IN ?", tenant_id, rows)
    await tx.execute_many(
        """
        UPDATE hourly_rollups SET pruned_through = ?
        WHERE tenant_id = ? AND hour = ? AND sums IS NOT NULL AND (pruned_through IS NULL OR pruned_through < ?)
        """,
        [(time, tenant_id, hour, time) for hour, time in _newest_by_hour(time for (time,) in found).items()],
    )


async def expire_sums(tx: Transaction, tenant_id: str, cutoff: int) -> None:
    """Deletes the sums that no monitor needs once the calls before `cutoff` are pruned."""
    hour = (cutoff - _KEPT_AFTER_PRUNING) // HOUR_MICROS
    await tx.execute("DELETE FROM hourly_rollups WHERE tenant_id = ? AND hour < ?", tenant_id, hour)


def _newest_by_hour(times: Iterable[int]) -> dict[int, int]:
    return {time // HOUR_MICROS: time for time in sorted(times)}
