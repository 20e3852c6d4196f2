"""What a look, a backtest, a comparison and a report cost as a store grows: python -m benchmarks.rollups [CALLS ...]

Four weeks of the `rhythm` traffic go straight into a SQLite store's table of traces, without text, which neither reads.
"""

import asyncio
import json
import sys
import time
import tracemalloc
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.normal_range import BORN, frame_of, generator
from verdict.adapters.sql.aggregates.writes import mark_stale
from verdict.app.drift.compare import CompareRequest
from verdict.app.reports import ReportRequest
from verdict.domain.drift.detection import Rules, advance, first_needed, start
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.rollups import DAY
from verdict.domain.traces.filters import Filter
from verdict.entrypoints.services import open_store

TENANT, DAYS = "bench", 28
TAGGED = "tags.step=answer"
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


READS = {
    "later looks": look,
    "compare": lambda store: store.compare.run(TENANT, CompareRequest()),
    "report by a tag": lambda store: store.reports.report(TENANT, None, ReportRequest(by=["tags.step"])),
    "report of a tag": lambda store: store.reports.report(TENANT, None, ReportRequest(where=TAGGED)),
    "list of a value that no call has": lambda store: store.explore.page(TENANT, "tags.step=none"),
    "totals of a tag": lambda store: store.explore.usage(TENANT, TAGGED),
}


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
            first = await seconds(look(store))
            await store.aggregate_repository.rollups(TENANT, Filter())
            later = {
                name: np.median([await seconds(work(store)) for _ in range(5)])
                for name, work in READS.items()
            }
            tracemalloc.start()
            await READS["compare"](store)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        finally:
            await store.close()
    print(f"{stored:,} calls, in CPU seconds: backtest {backtest:.1f}, first look {first:.1f}")
    print(*(f"  {name} {took:.2f}" for name, took in later.items()), sep="\n")
    print(f"  the comparison allocates at most {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    for calls in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        asyncio.run(measure(calls))
