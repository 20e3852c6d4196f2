"""What a look, a backtest and a comparison cost as a store grows: python -m benchmarks.rollups [CALLS ...]

Four weeks of the `rhythm` traffic go straight into a SQLite store's table of traces, without text, which neither reads.
"""

import asyncio
import json
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.normal_range import BORN, frame_of, generator
from verdict.adapters.sql.aggregates.writes import mark_stale
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift.detection import Rules, advance, first_needed, start
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.rollups import DAY
from verdict.domain.traces.filters import Filter
from verdict.entrypoints.services import open_store

TENANT, DAYS = "bench", 28
# The store's last day is a Sunday, so the look is at the Friday's busiest hour.
LOOK = BORN + 25 * DAY + 84


async def fill(store, count):
    frame = frame_of(generator().columns("rhythm", 1000, per_day=count / DAYS, days=DAYS))
    steps = frame.labels["tags.step"]
    names = ("id", "trace_id", "started_at", "unit", "tags", *frame.columns)
    fixed = "tenant_id, request_model, operation, sample_position, judge_eligible, content_parts"
    values = f"'{TENANT}', 'm', 'chat', 0, 0, 0{', ?' * len(names)}"
    insert = f"INSERT INTO traces ({fixed}, {', '.join(names)}) VALUES ({values})"
    for rows in np.array_split(frame.rows, len(frame) // 20_000 + 1):
        ids, times = rows.tolist(), frame.started_at[rows].tolist()
        tags = [json.dumps({"step": steps.values[steps.codes[row]], "request": str(row)}) for row in ids]
        columns = (column[rows].tolist() for column in frame.columns.values())
        async with store.database.write(TENANT) as tx:
            await tx.execute_many(
                insert, list(zip(ids, ids, times, frame.units[rows].tolist(), tags, *columns, strict=True))
            )
            await mark_stale(tx, TENANT, times)
    return len(frame)


async def look(store):
    """Adds up the hour that new calls made stale, reads the history, learns the range and judges one slot."""
    async with store.database.write(TENANT) as tx:
        await mark_stale(tx, TENANT, [LOOK * 600_000_000])
    state = start(BORN, LOOK)
    rollups = await store.aggregate_repository.rollups(
        TENANT, Filter().for_application(), range(first_needed(state), LOOK + 1)
    )
    advance(state, rollups, Rules(), LOOK + 1)


async def seconds(work):
    began = time.process_time()
    await work
    return time.process_time() - began


async def measure(count):
    with TemporaryDirectory() as folder:
        store = open_store(f"sqlite:///{folder}/verdict.db")
        try:
            stored = await fill(store, count)
            backtest = await seconds(store.monitors.backtests.run(TENANT, MonitorSettings()))
            compare = await seconds(store.compare.run(TENANT, CompareRequest()))
            first = await seconds(look(store))
            later = np.median([await seconds(look(store)) for _ in range(5)])
        finally:
            await store.close()
    print(
        f"{stored:,} calls, in CPU time: backtest {backtest:.1f} s, compare {compare:.1f} s, "
        f"first look {first:.1f} s, later looks {later:.2f} s"
    )


if __name__ == "__main__":
    for calls in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        asyncio.run(measure(calls))
