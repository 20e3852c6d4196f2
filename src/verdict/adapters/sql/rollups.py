"""Daily totals, kept equal to a recount of the traces so that pages never have to make one."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from verdict.adapters.sql.database import Transaction
from verdict.adapters.sql.rows import insert_sql
from verdict.domain.histogram import bucket_of
from verdict.domain.records import CheckedTrace
from verdict.domain.times import DAY_MICROS, to_micros
from verdict.domain.trace import INTERNAL_WORKLOADS, RELEASE_TAG

_KEY = ("tenant_id", "day", "workload", "service_name", "environment", "provider", "model", "release_tag")
# Tags can be long, and an index key cannot.
TAG_CHARACTERS = 128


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
