"""What recording an agent's step costs, and how a very long run reads.

python -m benchmarks.agent_runs [STORAGE_URL]
"""

import asyncio
import statistics
import sys
import tempfile
import time

import verdict
from verdict.entrypoints.services import open_store

TURNS = 20
TOOLS_PER_TURN = 500


def record(url, buffered):
    verdict.init(storage=url, buffered_writes=buffered, instrumentors=[])
    steps, started = [], time.perf_counter()
    with verdict.agent_run(name="benchmark") as run:
        for _ in range(TURNS):
            with run.turn(user_input="Find the orders") as turn:
                for number in range(TOOLS_PER_TURN):
                    before = time.perf_counter()
                    with turn.tool("lookup", arguments={"order": number}) as tool:
                        tool.set_output({"found": True})
                    steps.append((time.perf_counter() - before) * 1000)
    verdict.shutdown()
    first, last = (statistics.median(part) for part in (steps[:1000], steps[-1000:]))
    print(
        f"{'buffered' if buffered else 'committed'}: a tool adds {first:.2f} ms early in the run and "
        f"{last:.2f} ms late (medians); all stored in {time.perf_counter() - started:.1f} s"
    )
    return run


async def read(url, run):
    store = open_store(url)
    runs, key = store.runs, (run.tenant_id, run.run_id)
    last_turn = (await runs.turns(*key)).items[-1].turn.turn_id
    for name, query in {
        "list of runs": lambda: runs.page(run.tenant_id),
        "one run with findings": lambda: runs.run(*key),
        "its turns": lambda: runs.turns(*key),
        "its last 100 events": lambda: runs.events(*key, last_turn, after="900_0"),
    }.items():
        before = time.perf_counter()
        await query()
        print(f"{name}: {(time.perf_counter() - before) * 1000:.0f} ms")
    print(f"events: {(await runs.run(*key)).row.analysis.metrics.events:,}")
    await store.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        storage = sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/verdict.db"
        record(storage, buffered=True)
        asyncio.run(read(storage, record(storage, buffered=False)))
