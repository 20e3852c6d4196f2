import os
import subprocess
import sys
from operator import call

import pytest

from verdict.adapters.workers import Workers
from verdict.domain.errors import MissingExtraError, StoreUnavailableError


async def test_a_killed_worker_asks_for_a_retry_and_is_replaced():
    workers = Workers(call, 1)
    try:
        first = await workers.run(os.getpid)
        with pytest.raises(StoreUnavailableError, match="killed"):
            await workers.run(os._exit, 1)
        assert await workers.run(os.getpid) not in (first, os.getpid())
        error = await workers.run(MissingExtraError, "Parquet", "telemetry")
        assert str(error).startswith("Parquet needs the telemetry extra")
    finally:
        await workers.close()


def test_workers_end_with_a_parent_that_is_killed():
    script = (
        "import asyncio, os; from verdict.adapters.workers import Workers; workers = Workers(abs, 1);"
        "print(asyncio.run(workers.run(-7)), flush=True); os._exit(0)"
    )
    # The worker shares the pipe, which is read to its end.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).stdout == b"7\n"
