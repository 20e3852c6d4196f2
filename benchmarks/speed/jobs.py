"""Long jobs on SQLite: their time and memory, and how pages answer meanwhile."""

import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from tempfile import TemporaryDirectory

from benchmarks.speed import servers
from benchmarks.speed.calls import Calls
from benchmarks.speed.pages import milliseconds
from benchmarks.speed.printing import growth, ratio, table

_PAUSE_SECONDS = 0.25
# A process starts with its parent's peak memory, so the parent must be a small one.
_MEASURER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def run(kept, plan):
    memory, looks = [], {}
    for size in plan.sizes:
        with (
            kept.sqlite_copy(size) as storage,
            servers.dashboard(storage) as client,
            TemporaryDirectory() as folder,
        ):
            calls, rows = Calls("jobs", plan.short), {}
            large = calls.file(min(size // 10, plan.imported_calls), folder)
            small = calls.file(plan.dashboard_calls, folder)
            by = ["report", "--by", "tags.customer", "--by", "model"]
            commands = {
                "compare, which first adds up every hour": ["compare"],
                "compare": ["compare"],
                "compare, with a filter that needs the rows": ["compare", "--where", "latency_ms>0"],
                "report --by, the first time": by,
                "report --by": by,
                "monitor start": ["monitor", "start"],
                "monitor run": ["monitor", "run"],
                "releases": ["releases"],
                "monitor backtest": ["monitor", "backtest"],
                "export": ["export", "traces"],
                "import": ["import", "file", large],
            }
            rows["no job"] = _beside_pages(client, partial(time.sleep, plan.repeats))
            for name, arguments in commands.items():
                rows[f"verdict {name}"] = _beside_pages(client, partial(_used, storage, arguments))
                memory.append(rows[f"verdict {name}"][2])
            rows["import, in the dashboard"] = _beside_pages(client, partial(_import, client, small))
            rows["cluster fit, in the dashboard"] = _beside_pages(client, partial(_fit, client))
            looks[size] = _look(client, storage, calls, plan)
        table(
            f"At {size:,} traces",
            ("Seconds", "CPU seconds", "Peak MB", "Median page, ms", "Slowest page, ms"),
            rows,
        )
    table(
        f"A monitor's look at {plan.look_calls:,} calls",
        ["ms"],
        {f"{size:,}": [ms] for size, ms in looks.items()},
    )
    growth("a look", looks, at_most=2)
    ratio(f"peak MB of a command, at up to {plan.sizes[-1]:,} calls", max(memory), at_most=400)


def _beside_pages(client, job):
    addresses, pages = cycle(("overview", "explore", "report")), []
    began = time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(job)
        while not (pages and running.done()):
            pages.append(milliseconds(lambda: client.get(f"/dashboard/{next(addresses)}").raise_for_status()))
            time.sleep(_PAUSE_SECONDS)
    return (
        time.perf_counter() - began,
        *(running.result() or (None, None)),
        statistics.median(pages),
        max(pages),
    )


def _used(storage, arguments):
    """A command's CPU seconds and peak megabytes."""
    command = [sys.executable, "-c", _MEASURER, *servers.VERDICT, *arguments, "--storage", storage]
    seconds, memory = map(float, subprocess.check_output(command).split())
    return seconds, memory / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def _import(client, path):
    mutation = "mutation ($file: FileInput!) {{ started: {}(file: $file) {{ {} }} }}"
    servers.graphql(client, mutation.format("previewFile", "path"), file={"path": path})
    _finish(client, servers.graphql(client, mutation.format("importFile", "jobId"), file={"path": path}))


def _fit(client):
    mutation = "mutation { started: fitClusters(settings: {strategy: SEMANTIC, lexical: true}) { jobId } }"
    _finish(client, servers.graphql(client, mutation))


def _finish(client, reply):
    query = "query ($id: String!) { job(jobId: $id, waitSeconds: 10) { status error } }"
    while (job := servers.graphql(client, query, id=reply["started"]["jobId"])["job"])["status"] == "RUNNING":
        pass
    if job["error"]:
        sys.exit(job["error"])


def _look(client, storage, calls, plan):
    times = []
    with servers.receiver(storage) as receiver:
        for _ in range(plan.rounds + 1):
            servers.send([receiver], calls.bodies(plan.look_calls, time.time(), 0))
            times.append(
                milliseconds(lambda: servers.graphql(client, "mutation { runMonitor { __typename } }"))
            )
    return statistics.median(times[1:])
