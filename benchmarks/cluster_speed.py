"""The time that the registry's steps take: python -m benchmarks.cluster_speed EMPTY_STORE [TRACES]"""

import asyncio
import sys
import time
from datetime import timedelta

from verdict.app.clusters.fitting import FitRequest
from verdict.app.drift.compare import CompareRequest
from verdict.domain.clusters.model import Strategy
from verdict.domain.traces.model import INTENT_TAG, Trace
from verdict.domain.values import utc_now
from verdict.entrypoints.services import open_store

TENANT = "bench"
INTENTS = 40
BATCH = 1000


async def timed(name, work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = await work
    print(
        f"{name:<34}{time.perf_counter() - wall:>8.3f} s{time.process_time() - cpu:>8.3f} s of CPU here",
        flush=True,
    )
    return result


async def add(store, numbers, start):
    await store.ingest.store(
        Trace(
            f"t{number}",
            start + timedelta(seconds=number),
            tenant_id=TENANT,
            session_id=f"s{number // 3}",
            request_model="gpt-4o",
            prompt_redacted=f"Question {number % 500}",
            tags={INTENT_TAG: f"intent{number // 3 % INTENTS}"},
        )
        for number in numbers
    )


async def main(url, traces=100_000):
    store, traces = open_store(url), int(traces)
    start = utc_now() - timedelta(seconds=traces + BATCH)
    for first in range(0, traces, BATCH):
        await add(store, range(first, first + BATCH), start)
    clusters, explore = store.clusters, store.explore
    fitted = await timed("explicit fit", clusters.fitting.fit(TENANT, "bench", FitRequest(Strategy.EXPLICIT)))
    await timed("activate", clusters.lifecycle.switch(TENANT, "bench", "activate", fitted.version_id, 0))
    await add(store, range(traces, traces + BATCH), start)
    await timed(f"project {BATCH:,} new traces", store.projection.run(TENANT, None))
    await timed("project none", store.projection.run(TENANT, None))
    await timed("a page of one cluster", explore.page(TENANT, "cluster=intent7"))
    await timed("count one cluster", explore.count(TENANT, "cluster=intent7"))
    await timed("compare by cluster", store.compare.run(TENANT, CompareRequest(group_by="cluster")))
    await timed("report of a version", clusters.queries.report(TENANT, None))
    await store.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
