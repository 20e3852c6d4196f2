"""How `verdict serve` answers pages and uploads while it does long work.

python -m benchmarks.busy_server [CALLS] [POSTGRESQL_URL]
"""

import asyncio
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import count, cycle
from tempfile import TemporaryDirectory

from benchmarks.speed import servers
from benchmarks.speed.printing import table
from benchmarks.speed.prose import Prose
from verdict.adapters.spool.files import encode_line
from verdict.domain.traces.model import Trace
from verdict.domain.values import LOCAL_TENANT, utc_now
from verdict.entrypoints.services import open_store

TENANTS = [f"tenant-{number}" for number in range(6)]
UPLOAD_CALLS = 20
_PAUSE_SECONDS = 0.2
_prose, _numbers = Prose("busy"), count()


def calls(size, tenant_id, days):
    start, step = utc_now() - timedelta(days), timedelta(days) / size
    return [
        Trace(
            trace_id=f"t{next(_numbers)}",
            started_at=start + n * step,
            tenant_id=tenant_id,
            request_model="gpt-4o",
            latency_ms=400.0 + n % 300,
            prompt_redacted=_prose(300),
            response_redacted=_prose(300),
        )
        for n in range(size)
    ]


async def fill(storage, size):
    store = open_store(storage)
    for tenant_id in LOCAL_TENANT, *TENANTS:
        stored = calls(size if tenant_id == LOCAL_TENANT else size // 10, tenant_id, 28)
        for first in range(0, len(stored), 1000):
            await store.ingest.store(stored[first : first + 1000])
        await store.scheduling.update(tenant_id, run_monitor=False)
    key = (await store.keys.create(LOCAL_TENANT, "admin")).key
    await store.close()
    return key


async def start_every_monitor(storage):
    store = open_store(storage)
    waiting = [LOCAL_TENANT, *TENANTS]
    for tenant_id in waiting:
        await store.scheduling.update(tenant_id, run_monitor=True)
    while waiting:
        await asyncio.sleep(0.5)
        waiting = [
            each for each in waiting if not (await store.scheduling.status(each)).steps["monitor"].counts
        ]
    await store.close()


def job(client, call):
    started = servers.graphql(client, f"mutation {{ started: {call} {{ jobId }} }}")["started"]
    query = "query ($id: String!) { job(jobId: $id, waitSeconds: 10) { status error } }"
    while (found := servers.graphql(client, query, id=started["jobId"])["job"])["status"] == "RUNNING":
        pass
    if found["error"]:
        sys.exit(found["error"])


def prune(client):
    servers.graphql(client, "mutation { previewPrune(days: 14) { previewId } }")
    job(client, "prune(days: 14)")


def beside(client, work):
    addresses, pages, uploads = cycle(("overview", "explore", "report")), [], []
    began = time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        while not running.done():
            body = b"".join(map(encode_line, calls(UPLOAD_CALLS, None, 0.0001)))
            headers = {"X-Verdict-Batch-Id": f"b{next(_numbers)}", "X-Verdict-Producer-Id": "bench"}
            for times, answer in (
                (pages, client.get(f"/dashboard/{next(addresses)}")),
                (uploads, client.post("/v1/ingest", content=body, headers=headers)),
            ):
                times.append(1000 * answer.raise_for_status().elapsed.total_seconds())
            time.sleep(_PAUSE_SECONDS)
        running.result()
    figures = (figure(times) for times in (pages, uploads) for figure in (statistics.median, max))
    return time.perf_counter() - began, *figures


def main(size=30_000, storage=None):
    with TemporaryDirectory() as folder:
        os.environ["TMPDIR"], storage = folder, storage or f"{folder}/verdict.db"
        key = asyncio.run(fill(storage, int(size)))
        with servers.verdict("serve", "--storage", storage, "--poll-seconds", "2") as client:
            client.headers["Authorization"] = f"Bearer {key}"
            works = {
                "Nothing": lambda: time.sleep(5),
                "Starting seven tenants' monitors": lambda: asyncio.run(start_every_monitor(storage)),
                "A backtest": lambda: servers.graphql(client, "{ backtest { alertsPerWeek } }"),
                "A lexical cluster fit": lambda: job(
                    client, "fitClusters(settings: {strategy: SEMANTIC, lexical: true})"
                ),
                "Pruning half of the calls": lambda: prune(client),
            }
            beside(client, works["Nothing"])
            rows = {name: beside(client, work) for name, work in works.items()}
    table("Meanwhile", ("Seconds", "Median page, ms", "Slowest", "Median upload, ms", "Slowest"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
