"""How long a batch holds its tenant's lock on PostgreSQL, and what a second writer adds.

Each writer is a process that has decoded and redacted its batches beforehand, so that two cores are enough for two.
"""

import asyncio
import multiprocessing
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from typing import NamedTuple

from benchmarks.speed.calls import BATCH, Calls
from benchmarks.speed.printing import ratio, table
from tests.support.postgres import ThrowawayPostgres, run_sql
from verdict.adapters.importers.otlp.reader import read_body
from verdict.adapters.workers import collect_garbage_rarely
from verdict.app.ingest.telemetry import batches_of
from verdict.domain.ingest.spans.sanitize import SpanSanitizer
from verdict.entrypoints.services import open_store


class Timing(NamedTuple):
    reading: float
    began: float
    ended: float
    locked: float


def run(kept, plan):
    calls, rows, sent = Calls("writers"), defaultdict(list), 0
    context = multiprocessing.get_context("spawn")
    with (
        ThrowawayPostgres(durable=True) as postgres,
        context.Manager() as manager,
        ProcessPoolExecutor(2, context, collect_garbage_rarely) as processes,
    ):
        for writers in (1, 2) * plan.rounds:
            # Each writer warms up on its first batch.
            bodies = list(calls.recent(plan.calls + writers * BATCH))
            sent += plan.calls + writers * BATCH
            start = manager.Barrier(writers, timeout=600)
            jobs = [
                processes.submit(write, postgres.url, bodies[at::writers], start) for at in range(writers)
            ]
            reading, began, ended, locked = zip(*(job.result() for job in jobs), strict=True)
            seconds = max(ended) - min(began)
            with_reading = 100 * locked[0] / (seconds + reading[0]) if writers == 1 else None
            rows[writers].append((plan.calls / seconds, 100 * sum(locked) / seconds, with_reading))
        if (stored := run_sql(postgres.url, "SELECT COUNT(*) FROM traces")[0][0]) != sent:
            sys.exit(f"{sent:,} calls were sent, and {stored:,} stored")

    one, two = (
        [each[0] and statistics.median(each) for each in zip(*own, strict=True)] for own in rows.values()
    )
    columns = "Calls a second", "Lock held, % of the time", "The same, with decoding and redaction"
    table("Batches that are ready to write", columns, {"One writer": one, "Two writers": two})
    ratio("two writers against one, on PostgreSQL and one tenant", two[0] / one[0], at_least=1)


def write(url, bodies, start):
    return asyncio.run(_write(open_store(url), bodies, start))


async def _write(store, bodies, start):
    sanitizer, holds, untimed = SpanSanitizer(store.ingest.prepare, ""), [], store.database.write

    @asynccontextmanager
    async def timed(*arguments, **options):
        async with untimed(*arguments, **options) as tx:
            taken = time.monotonic()
            yield tx
        holds.append(time.monotonic() - taken)

    def read(body):
        return list(batches_of(read_body(body, is_protobuf=True, is_logs=False), sanitizer))

    async def whole(batches):
        yield batches

    await store.telemetry.import_batches(whole(read(bodies[0])), None)
    store.database.write = timed
    reading = time.process_time()
    requests = list(map(read, bodies[1:]))
    reading = time.process_time() - reading
    start.wait()
    began = time.monotonic()
    for batches in requests:
        await store.telemetry.import_batches(whole(batches), None)
    ended = time.monotonic()
    await store.close()
    return Timing(reading, began, ended, sum(holds))
