"""The pipeline against a judge that takes 200 ms: python -m benchmarks.judging [TRACES]

It runs the command through the OpenAI SDK and a loopback server, and times it whole and from its first call.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.judges import passing
from tests.support.providers import DUMMY_KEY, ProviderServer
from tests.support.records import TENANT, trace
from verdict.storage import SQLiteStorage

JUDGE_SECONDS = 0.2


def seconds_to_judge(traces, *flags):
    calls = []

    def slow_judge(request):
        calls.append(time.perf_counter())
        time.sleep(JUDGE_SECONDS)
        return passing(request)

    with tempfile.TemporaryDirectory() as folder, ProviderServer(slow_judge) as server:
        path = Path(folder) / "verdict.db"
        with SQLiteStorage(path) as storage:
            for number in range(traces):
                storage.insert_trace(trace(number))
        command = [
            sys.executable,
            "-m",
            "verdict",
            "pipeline",
            "--json",
            "--storage",
            path,
            "--tenant-id",
            TENANT,
        ]
        judge = [
            "--judge-provider",
            "openai",
            "--judge-model",
            "gpt-4o-mini",
            "--judge-base-url",
            f"{server.url}/v1",
        ]
        started = time.perf_counter()
        done = subprocess.run(
            [*command, *judge, *flags],
            env={**os.environ, "OPENAI_API_KEY": DUMMY_KEY},
            capture_output=True,
            check=True,
        )
        ended = time.perf_counter()
        assert json.loads(done.stdout)["run"]["judged"] == len(server.requests) == traces
        return {"whole command": ended - started, "from the first call": ended - calls[0]}


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    together, in_turn = seconds_to_judge(count), seconds_to_judge(count, "--concurrency", "1")
    for span, fast in together.items():
        slow = in_turn[span]
        print(f"{span}: {fast:.1f} s by default, {slow:.1f} s one at a time, {slow / fast:.1f} times faster")
    print(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
