"""What writers keep current: the daily totals, and the list of hours whose rollups are stale.

The SDK loads this module, so it must not import numpy.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from verdict.adapters.sql.database import Transaction, insert_sql
from verdict.domain.aggregates import bucket_of
from verdict.domain.ingest.records import CheckedTrace
from verdict.domain.traces.model import INTERNAL_WORKLOADS, RELEASE_TAG
from verdict.domain.values import DAY_MICROS, to_micros

_KEY = ("tenant_id", "day", "workload", "service_name", "environment", "provider", "model", "release_tag")
# Tags can be long, and an index key cannot.
TAG_CHARACTERS = 128

HOUR_MICROS = DAY_MICROS // 24
# A monitor learns from four weeks, and an open incident keeps the week before it.
_KEPT_AFTER_PRUNING = 5 * 7 * DAY_MICROS


async def update_rollups(
    tx: Transaction, tenant_id: str, added: Iterable[CheckedTrace], removed: Iterable[CheckedTrace]
) -> None:
    totals: dict[tuple[Any, ...], dict[str, float]] = {}
    latencies: Counter[tuple[Any, ...]] = Counter()
    thinned_days = set()
    for sign, group in ((1, added), (-1, removed)):
        for checked in group:
            trace = checked.trace
            day = to_micros(trace.started_at) // DAY_MICROS
            release = trace.tags.get(RELEASE_TAG, "")[:TAG_CHARACTERS]
            workload = (trace.workload or "")[:TAG_CHARACTERS]
            labels = (workload, trace.service_name, trace.environment, trace.provider, trace.model, release)
            sums = totals.setdefault((tenant_id, day, *(label or "" for label in labels)), {})
            for name, amount in _amounts(checked).items():
                sums[name] = sums.get(name, 0) + sign * amount
            if trace.latency_ms is not None and workload not in INTERNAL_WORKLOADS:
                latencies[tenant_id, day, bucket_of(trace.latency_ms)] += sign
            if sign < 0:
                thinned_days.add(day)
    await _add(tx, "daily_totals", _KEY, totals)
    await _add(
        tx, "daily_latencies", (*_KEY[:2], "bucket"), {key: {"calls": n} for key, n in latencies.items()}
    )
    if thinned_days:
        for table in ("daily_totals", "daily_latencies"):
            emptied = f"DELETE FROM {table} WHERE tenant_id = ? AND day IN ? AND calls = 0"
            await tx.execute(emptied, tenant_id, list(thinned_days))


async def mark_stale(tx: Transaction, tenant_id: str, times: Iterable[int]) -> None:
    """Drops the stored sums of the hours in which calls with these start times were added, changed or removed.

    Sums that outlived pruned calls could not be made again, so only a call newer than those drops them.
    """
    await tx.execute_many(
        """
        INSERT INTO hourly_rollups (tenant_id, hour, revision) VALUES (?, ?, 1)
        ON CONFLICT (tenant_id, hour) DO UPDATE
        SET revision = hourly_rollups.revision + 1, sums = NULL, usage = NULL, calls = NULL, pruned_through = NULL
        WHERE hourly_rollups.pruned_through IS NULL OR hourly_rollups.pruned_through < ?
        """,
        [(tenant_id, hour, newest) for hour, newest in _newest_by_hour(times).items()],
    )


async def keep_sums(tx: Transaction, tenant_id: str, rows: list[int]) -> None:
    """Lets a monitor's sums, and nothing else of their hours, outlive these calls, which are about to be pruned."""
    found = await tx.fetch("SELECT started_at FROM traces WHERE tenant_id = ? AND id IN ?", tenant_id, rows)
    await tx.execute_many(
        """
        UPDATE hourly_rollups SET pruned_through = ?, usage = NULL, calls = NULL
        WHERE tenant_id = ? AND hour = ? AND sums IS NOT NULL AND (pruned_through IS NULL OR pruned_through < ?)
        """,
        [(time, tenant_id, hour, time) for hour, time in _newest_by_hour(time for (time,) in found).items()],
    )


async def expire_sums(tx: Transaction, tenant_id: str, cutoff: int) -> None:
    """Deletes the sums that no monitor needs once the calls before `cutoff` are pruned."""
    hour = (cutoff - _KEPT_AFTER_PRUNING) // HOUR_MICROS
    await tx.execute("DELETE FROM hourly_rollups WHERE tenant_id = ? AND hour < ?", tenant_id, hour)


def _amounts(checked: CheckedTrace) -> dict[str, float]:
    trace, failed = checked.trace, checked.checks.provider_error
    sent, cached = trace.input_tokens, trace.cached_input_tokens
    split = (cached, sent - cached) if sent is not None and cached is not None and cached <= sent else None
    return {
        "calls": 1,
        "ended_calls": failed is not None,
        "failed_calls": bool(failed),
        "input_tokens": sent or 0,
        "input_known_calls": sent is not None,
        "output_tokens": trace.output_tokens or 0,
        "output_known_calls": trace.output_tokens is not None,
        "token_complete_calls": sent is not None and trace.output_tokens is not None,
        "cached_input_tokens": split[0] if split else 0,
        "uncached_input_tokens": split[1] if split else 0,
        "input_breakdown_known_calls": split is not None,
        "latency_ms": trace.latency_ms or 0,
        "latency_known_calls": trace.latency_ms is not None,
        "cost_usd": trace.cost_usd or 0,
        "cost_known_calls": trace.cost_usd is not None,
        "cost_estimated_calls": trace.cost_usd is not None and trace.cost_source is not None,
    }


async def _add(
    tx: Transaction, table: str, key: tuple[str, ...], changes: dict[tuple[Any, ...], dict[str, float]]
) -> None:
    if changes:
        rows = [(*labels, *amounts.values()) for labels, amounts in changes.items()]
        await tx.execute_many(_adding_sql(table, key, tuple(next(iter(changes.values())))), rows)


@cache
def _adding_sql(table: str, key: tuple[str, ...], names: tuple[str, ...]) -> str:
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in names)
    return f"{insert_sql(table, (*key, *names))} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {sums}"


def _newest_by_hour(times: Iterable[int]) -> dict[int, int]:
    return {time // HOUR_MICROS: time for time in sorted(times)}
