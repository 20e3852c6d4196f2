"""How long a large request and a long session take to open, and whether lists and reports slow as a store grows.

python -m benchmarks.request_pages [STORAGE_URL]

Times are medians of whole pages, served in this process. On SQLite they are CPU time, and on PostgreSQL elapsed time.
"""

import asyncio
import statistics
import sys
import tempfile
import time

from starlette.testclient import TestClient

from tests.support.browser import local_dashboard
from tests.support.records import TENANT
from tests.support.requests import call, chat, span, support_request, wide
from verdict.entrypoints.services import open_store

REPEATS = 15
SIZES = (3_000, 30_000)
OPENED = {
    "request of 4 spans": "explore/requests/request?id=req",
    "request of 5,000 spans and 2,500 calls": "explore/requests/request?id=big",
    "session of 3 turns": "explore/sessions/session?id=short",
    "session of 1,000 turns": "explore/sessions/session?id=long",
    "its last page": "explore/sessions/session?id=long&start=980",
}
LISTS = {
    "requests": "explore/requests",
    "sessions": "explore/sessions",
    "a user's sessions": "explore/sessions/user?id=user-7",
    "report by model": "report?period=all&by=model",
    "report by a tag": "report?period=all&by=tags.customer",
}


def traffic(numbers):
    """Requests of one span and two calls, five to a session."""
    for n in numbers:
        who = {"session_id": f"s{n // 5}", "user_id_hash": f"user-{n // 20}"}
        start, tags = 2_000_000 + 1000 * n, {"customer": f"c{n % 30}"}
        yield span(f"r{n}", None, start, 900, f"r{n}", name="support", **who)
        for m in range(2):
            yield call(
                f"t{n}-{m}", f"r{n}", start + m, 400, f"r{n}", step="support", cost_usd=0.01, tags=tags, **who
            )


async def add(url, records):
    store, records = open_store(url), list(records)
    for first in range(0, len(records), 200):
        await store.ingest.store(records[first : first + 200], TENANT)
    await store.close()


def measure(url, pages):
    clock = time.process_time if url.startswith("sqlite") else time.perf_counter
    with TestClient(local_dashboard(url, TENANT)) as web:
        for name, path in pages.items():
            times = []
            for _ in range(REPEATS):
                before = clock()
                web.get(f"/dashboard/{path}").raise_for_status()
                times.append(1000 * (clock() - before))
            print(f"  {name}: {statistics.median(times):.0f} ms", flush=True)


def main(url):
    asyncio.run(add(url, [*support_request(), *wide("big", 5000), *chat("short", 3), *chat("long", 1000)]))
    print("Opening")
    measure(url, OPENED)
    for stored, calls in zip((0, *SIZES), SIZES, strict=False):
        asyncio.run(add(url, traffic(range(stored // 2, calls // 2))))
        print(f"With {calls:,} more calls")
        measure(url, LISTS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/verdict.db")
