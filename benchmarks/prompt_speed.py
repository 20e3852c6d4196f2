"""What prompt versions cost, in CPU time: python -m benchmarks.prompt_speed [STORED_CALLS [UNIQUE_PROMPTS]]"""

import argparse
import asyncio
import tempfile
import time
from contextlib import ExitStack
from unittest import mock

from benchmarks.prompt_traffic import week
from benchmarks.speed.prose import Prose
from verdict.domain.prompts.families import PromptCall
from verdict.domain.prompts.finder import BLOCK_CALLS, find
from verdict.entrypoints.services import open_store

BATCH = 200
TENANT = "acme"


async def in_a_store(calls):
    """Two SQLite stores take each batch in turn. One has neither the indexes nor the backlog of prompt versions."""
    traces = week(1, "reword", "staged", calls).traces
    spent = {"with": 0.0, "without": 0.0}
    with tempfile.TemporaryDirectory() as folder:
        stores = {name: open_store(f"sqlite:///{folder}/{name}.db") for name in spent}
        await stores["with"].open()
        async with stores["without"].database.write(TENANT) as tx:
            for index in ("traces_by_step", "traces_by_template"):
                await tx.execute(f"DROP INDEX {index}")
        for first in range(0, len(traces), BATCH):
            for name in sorted(stores, reverse=bool(first // BATCH % 2)):
                with ExitStack() as patches:
                    if name == "without":
                        patches.enter_context(
                            mock.patch("verdict.adapters.sql.traces.writes.note_changes", _nothing)
                        )
                    started = time.process_time()
                    await stores[name].ingest.store(traces[first : first + BATCH], TENANT)
                    spent[name] += time.process_time() - started
        print(
            f"ingest of {len(traces):,} calls: {spent['with']:.2f} s, and {spent['without']:.2f} s without versions"
        )
        for asking in ("first", "second"):
            started = time.process_time()
            await stores["with"].prompts.list(TENANT)
            print(f"{asking} listing: {time.process_time() - started:.2f} s")
        for store in stores.values():
            await store.close()


async def _nothing(*_):
    pass


def unique_prompts(calls):
    """In one step. Nine in ten are one template around a passage that never repeats, and the rest share nothing."""
    prose, known, waiting = Prose(1), [], []
    started = time.process_time()
    for first in range(0, calls + 1, BLOCK_CALLS):
        block = [
            PromptCall(
                at,
                at,
                str(at),
                f"You answer for a shop.\nContext:\n{prose(120)} {at}" if at % 10 else prose(160),
            )
            for at in range(first, min(first + BLOCK_CALLS, calls))
        ]
        found = find(("", ""), known, waiting + block, is_last=len(block) < BLOCK_CALLS)
        known, waiting = known + found.templates, found.waiting
    versions = len({each.version_id for each in known})
    print(f"{calls:,} unique prompts: {versions} versions in {time.process_time() - started:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stored_calls", nargs="?", type=int, default=20_000)
    parser.add_argument("unique_prompts", nargs="?", type=int, default=1_000_000)
    arguments = parser.parse_args()
    asyncio.run(in_a_store(arguments.stored_calls))
    unique_prompts(arguments.unique_prompts)
