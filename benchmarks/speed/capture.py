"""What capture adds to each call of the OpenAI SDK, beside OpenInference and OpenLLMetry.

Each contender is a process of its own, and they take turns at short blocks of calls. A wait is the median
of the best block. CPU is the mean of the best round, so it includes rare work such as merging the search index.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from benchmarks.speed import contender
from benchmarks.speed.contender import BLOCKS, PEERS
from benchmarks.speed.printing import ratio, table

CONTENDERS = ("bare", "buffered", "committed", *PEERS)
TURNS = 10
TARGETS = {
    ("buffered", "chat wait"): 0.5,
    ("buffered", "stream wait"): 0.25,
    ("buffered", "history wait"): 1,
    ("buffered", "chat CPU"): 1.5,
    ("buffered", "stream CPU"): 1.5,
    ("buffered", "history CPU"): 1,
    ("committed", "chat wait"): 3,
    ("committed", "stream wait"): 3,
    ("committed", "history wait"): 3,
    ("committed", "set-up"): 1,
}


def as_installed():
    """An installed package has its bytecode, so a checkout must be allowed to write it."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def one_round(tracers_python):
    processes, figures, blocks = {}, {}, defaultdict(list)
    with ExitStack() as running:
        for who in CONTENDERS:
            command = [tracers_python if who in PEERS else sys.executable, "-m", contender.__name__, who]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[who] = running.enter_context(subprocess.Popen(command, env=as_installed(), **pipes))
            figures[who] = json.loads(processes[who].stdout.readline())
        for scenario in [*BLOCKS] * TURNS:
            for who, process in processes.items():
                print(scenario, file=process.stdin, flush=True)
                blocks[who, scenario].append(json.loads(process.stdout.readline()))
    if any(process.returncode for process in processes.values()):
        sys.exit("A contender failed")
    for (who, scenario), own in blocks.items():
        figures[who][f"{scenario} wait"] = min(block["wait"] for block in own)
        figures[who][f"{scenario} CPU"] = statistics.mean(block["CPU"] for block in own)
    return figures


def start_up_ms(*arguments):
    def once():
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments], stdout=subprocess.DEVNULL, env=as_installed(), check=True
        )
        return (time.perf_counter() - began) * 1000

    return min(once() for _ in range(TURNS))


def run(tracers_python, rounds):
    results = [one_round(tracers_python) for _ in range(rounds)]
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
    table("Command", ["ms"], {name: [start_up_ms(*arguments)] for name, arguments in commands.items()})
    for (mode, name), most in TARGETS.items():
        fastest = min(added[peer][name] for peer in PEERS)
        ratio(f"{name}, {mode}, against the faster peer", added[mode][name] / fastest, at_most=most)
