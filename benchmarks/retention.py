"""`verdict prune` on half of a store, while an application keeps writing to it from another process.

python -m benchmarks.retention [TRACES] [STORAGE_URL]
"""

import asyncio
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import verdict
from verdict.entrypoints.services import open_store

START = datetime(2026, 1, 1, tzinfo=UTC)
WORDS = [f"word{number}" for number in range(20_000)]


async def fill(url, traces):
    chance, store = random.Random(1), open_store(url)
    ingest = store.ingest
    for first in range(0, traces, 1000):
        await ingest.store(
            verdict.Trace(
                started_at=START + timedelta(seconds=number),
                latency_ms=500,
                prompt_redacted=" ".join(chance.choices(WORDS, k=20)),
                response_redacted=" ".join(chance.choices(WORDS, k=40)),
            )
            for number in range(first, first + 1000)
        )
    await store.close()


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int((status.partition("VmHWM:")[2] or "0").split()[0]) / 1024


def prune_beside_a_writer(url, traces):
    client = verdict.init(storage=url, instrumentors=[])
    cutoff = START + timedelta(seconds=traces // 2)
    command = [sys.executable, "-m", "verdict", "prune", "--before", cutoff.isoformat(), "--storage", url]
    waits, peak, started = [], 0, time.perf_counter()
    with subprocess.Popen(command) as pruning:
        while pruning.poll() is None:
            peak, before = max(peak, peak_megabytes(pruning)), time.perf_counter()
            with verdict.span("live"):
                pass
            waits.append(time.perf_counter() - before)
            time.sleep(0.02)
    print(f"{time.perf_counter() - started:.1f} s, at most {peak:.0f} MB of memory")
    kept, median = len(client.storage.list_spans(limit=10**6)), sorted(waits)[len(waits) // 2]
    print(
        f"live writes: {kept} of {len(waits)} kept, median {median * 1000:.0f} ms, longest {max(waits):.2f} s"
    )
    verdict.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        count = int(sys.argv[1]) if sys.argv[1:] else 100_000
        storage = sys.argv[2] if sys.argv[2:] else f"sqlite:///{folder}/verdict.db"
        asyncio.run(fill(storage, count))
        print(
            f"{count:,} traces, {sum(each.stat().st_size for each in Path(folder).iterdir()) / 2**20:.0f} MB of files"
        )
        prune_beside_a_writer(storage, count)
