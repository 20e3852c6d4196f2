"""Calls a second from an OTLP sender until they can be read, and the disk that each takes."""

import sqlite3
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import servers
from benchmarks.speed.calls import BATCH, Calls
from benchmarks.speed.printing import growth, ratio, table
from tests.support.postgres import ThrowawayPostgres, run_sql

SENDERS = {"one sender": 1, "four senders": 4}


def run(kept, plan):
    with TemporaryDirectory() as scratch, ExitStack() as running:
        start, folder = running.enter_context, Path(scratch)
        postgres, file = start(ThrowawayPostgres(durable=True)).url, str(folder / "verdict.db")
        writers = [start(servers.serve(postgres)) for _ in range(2)]
        phoenix = start(servers.phoenix(kept.python("phoenix"), folder))
        stores = {
            "Phoenix": partial(servers.send_to_phoenix, phoenix, folder),
            "SQLite": partial(servers.send, [start(servers.serve(file))]),
            "PostgreSQL": partial(servers.send, writers[:1]),
        }
        ways = {
            (store, senders): partial(send, senders=count)
            for senders, count in SENDERS.items()
            for store, send in stores.items()
        }
        ways["PostgreSQL", "four senders, two servers"] = partial(servers.send, writers, senders=4)
        rate, sent = _rates(ways, plan)
        disk = {
            "Phoenix": _bytes_each(folder / "phoenix.db", "spans WHERE span_kind = 'LLM'", sent["Phoenix"]),
            "SQLite": _bytes_each(file, "traces", sent["SQLite"]),
            "PostgreSQL": _postgres_bytes_each(postgres, sent["PostgreSQL"]),
        }

    table("Disk", ["Bytes a call"], {name: [each] for name, each in disk.items()})
    for senders, least in zip(SENDERS, (12, 20), strict=True):
        own = rate["SQLite", senders]
        ratio(f"SQLite against Phoenix, {senders}", own / rate["Phoenix", senders], at_least=least)
        ratio(f"PostgreSQL against SQLite, {senders}", rate["PostgreSQL", senders] / own, at_least=0.8)
    two, one = rate["PostgreSQL", "four senders, two servers"], rate["PostgreSQL", "four senders"]
    ratio("two servers against one, on PostgreSQL and one tenant", two / one, at_least=1)
    ratio("disk against Phoenix", disk["SQLite"] / disk["Phoenix"], at_most=1)


def run_at_sizes(kept, plan):
    with ExitStack() as running:
        start, ways = running.enter_context, {}
        for size in plan.sizes:
            client = start(servers.serve(start(kept.sqlite_copy(size))))
            ways[f"SQLite at {size:,}", "four senders"] = partial(servers.send, [client], senders=4)
        times = [1 / rate for rate in _rates(ways, plan)[0].values()]
    growth("time to ingest", dict(zip(plan.sizes, times, strict=True)), at_most=1.3)


def _rates(ways, plan):
    """Prints the rates. Returns each way's median, and the calls that each store was sent."""
    calls, rates, sent = Calls("ingest"), defaultdict(list), Counter()
    for is_warm in [False, *[True] * plan.rounds]:
        for way, send in ways.items():
            count = plan.phoenix_calls if way[0] == "Phoenix" else plan.calls
            if not is_warm:
                count = min(plan.warm_up, BATCH) if way[0] == "Phoenix" else plan.warm_up
            bodies = list(calls.recent(count))
            began = time.perf_counter()
            send(bodies)
            rates[way] += [count / (time.perf_counter() - began)] * is_warm
            sent[way[0]] += count
    rate = {way: statistics.median(each) for way, each in rates.items()}
    rows = {", ".join(way): (rate[way], min(each), max(each)) for way, each in rates.items()}
    table("Calls stored a second", ("Median", "Slowest", "Fastest"), rows)
    return rate, sent


def _bytes_each(path, calls, sent):
    with closing(sqlite3.connect(path)) as store:
        size = "page_count * page_size FROM pragma_page_count, pragma_page_size"
        query = f"SELECT (SELECT COUNT(*) FROM {calls}), {size}"
        return _divided(*store.execute(query).fetchone(), sent)


def _postgres_bytes_each(url, sent):
    size = "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    return _divided(*run_sql(url, f"SELECT COUNT(*), ({size}) FROM traces")[0], sent)


def _divided(stored, size, sent):
    if stored != sent:
        sys.exit(f"{sent:,} calls were sent, and {stored:,} stored")
    return int(size) / stored
