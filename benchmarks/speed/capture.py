"""What capture adds to each call of the OpenAI SDK, beside OpenInference and OpenLLMetry.

Each contender is a process of its own, and they take turns at short blocks of calls. A wait is the median
of the best block. CPU is the mean of the best round, so it includes rare work such as merging the search index.
"""

import json
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryDirectory

from benchmarks.speed import contender, servers
from benchmarks.speed.calls import Calls
from benchmarks.speed.contender import BLOCKS, PEERS
from benchmarks.speed.printing import ratio, table

CONTENDERS = ("bare", "buffered", "committed", *PEERS)
TARGETS = {
    ("buffered", "chat wait"): 0.2,
    ("buffered", "stream wait"): 0.25,
    ("buffered", "history wait"): 0.2,
    ("buffered", "chat CPU"): 1.25,
    ("buffered", "stream CPU"): 1.5,
    ("buffered", "history CPU"): 1.25,
    ("committed", "chat wait"): 2.5,
    ("committed", "stream wait"): 3,
    ("committed", "history wait"): 3,
    ("committed", "set-up"): 1,
}


@contextmanager
def application(who, python, plan):
    """Yields what its start took, a function that runs a block of a scenario, and the folder of its store."""
    with TemporaryDirectory() as folder:
        command = [python, "-m", contender.__name__, who, folder, str(plan.thinning)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as process:

            def block(scenario):
                print(scenario, file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            yield json.loads(process.stdout.readline()), block, folder
    if process.returncode:
        sys.exit(f"The contender {who} failed")


def one_round(tracers_python, plan):
    runners, figures, blocks = {}, {}, defaultdict(list)
    with ExitStack() as running:
        for who in CONTENDERS:
            python = tracers_python if who in PEERS else sys.executable
            figures[who], runners[who], _ = running.enter_context(application(who, python, plan))
        for scenario in [*BLOCKS] * plan.turns:
            for who, block in runners.items():
                blocks[who, scenario].append(block(scenario))
    for (who, scenario), own in blocks.items():
        figures[who][f"{scenario} wait"] = min(block["wait"] for block in own)
        figures[who][f"{scenario} CPU"] = statistics.mean(block["CPU"] for block in own)
    return figures


def beside_an_import(plan):
    """The whole of a committed chat call, alone and while a command imports into the same SQLite store."""
    with application("committed", sys.executable, plan) as (_, block, folder):
        storage, file = f"{folder}/verdict.db", Calls("import").file(plan.imported_calls // 10, folder)
        waits = {"no import": block("paced")}
        command = [*servers.VERDICT, "import", "file", file, "--storage", storage]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as importer:
            while importer.poll() is None and not _has_imported(storage):
                time.sleep(0.05)
            waits["during an import"] = block("paced")
            has_ended = importer.poll() is not None
        if importer.returncode:
            sys.exit("The import failed")
    rows = {name: [seconds * 1000 for seconds in own.values()] for name, own in waits.items()}
    table("A call's wait, ms", ("Median", "90th percentile"), rows)
    name = "90th-percentile wait during an import, against none"
    early = " (too low: the import ended before the calls)" * has_ended
    ratio(name + early, waits["during an import"]["p90"] / waits["no import"]["p90"], at_most=2)


def _has_imported(storage):
    with closing(sqlite3.connect(storage, timeout=60)) as store:
        return store.execute("SELECT 1 FROM traces WHERE import_id IS NOT NULL LIMIT 1").fetchone()


def start_up_ms(turns, *arguments):
    def once():
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
        return (time.perf_counter() - began) * 1000

    return min(once() for _ in range(turns))


def run(kept, plan):
    results = [one_round(kept.python("tracers"), plan) for _ in range(plan.rounds)]
    names = list(results[0]["bare"])
    best = {who: {name: min(each[who][name] for each in results) for name in names} for who in CONTENDERS}
    bare = best.pop("bare")
    added = {who: {name: own[name] - bare[name] for name in names} for who, own in best.items()}

    def show(title, columns, unit):
        rows = {**added, "(the SDK alone)": bare}
        table(title, columns, {who: [own[name] * unit for name in columns] for who, own in rows.items()})

    show("Added to a call, µs", [name for name in names if not name.startswith("set-up")], 1e6)
    show("Added at the start, ms", [name for name in names if name.startswith("set-up")], 1e3)
    commands = {"verdict --help": ("-m", "verdict", "--help"), "python -c pass": ("-c", "pass")}
    table(
        "Command",
        ["ms"],
        {name: [start_up_ms(plan.turns, *arguments)] for name, arguments in commands.items()},
    )
    for (mode, name), most in TARGETS.items():
        fastest = min(added[peer][name] for peer in PEERS)
        ratio(f"{name}, {mode}, against the faster peer", added[mode][name] / fastest, at_most=most)
    beside_an_import(plan)
