"""Calls a second from an OTLP sender until they can be read, and the disk that each takes."""

import sqlite3
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import servers
from benchmarks.speed.calls import BATCH, Calls
from benchmarks.speed.printing import ratio, table
from tests.support.postgres import ThrowawayPostgres, run_sql

CALLS, PHOENIX_CALLS, WARM_UP = 10_000, 2000, 1000


def run(kept, sizes, rounds):
    with TemporaryDirectory() as scratch, ExitStack() as running:
        start, folder = running.enter_context, Path(scratch)
        postgres = start(ThrowawayPostgres(durable=True)).url
        collectors = [start(servers.collector(postgres)) for _ in range(2)]
        phoenix = start(servers.phoenix(kept.python("phoenix"), folder))
        files = {"SQLite": str(folder / "verdict.db")}
        files |= {f"SQLite at {size:,}": start(kept.sqlite_copy(size)) for size in sizes}
        senders = {
            "Phoenix": partial(servers.send_to_phoenix, phoenix, folder),
            **{name: partial(servers.send, [start(servers.receiver(path))]) for name, path in files.items()},
            "PostgreSQL, one collector": partial(servers.send, collectors[:1]),
            "PostgreSQL, two collectors": partial(servers.send, collectors),
        }
        rates = _rates(senders, rounds)
        sent = WARM_UP + rounds * CALLS
        disk = {
            "Phoenix": _bytes_each(folder / "phoenix.db", WARM_UP + rounds * PHOENIX_CALLS),
            "SQLite": _bytes_each(files["SQLite"], sent),
            "PostgreSQL": _postgres_bytes_each(postgres, 2 * sent),
        }

    rate = {name: statistics.median(each) for name, each in rates.items()}
    rows = {name: (rate[name], min(each), max(each)) for name, each in rates.items()}
    table("Calls stored a second", ("Median", "Slowest", "Fastest"), rows)
    table("Disk", ["Bytes a call"], {name: [each] for name, each in disk.items()})
    ratio("ingest on SQLite against Phoenix", rate["SQLite"] / rate["Phoenix"], at_least=15)
    ratio("disk against Phoenix", disk["SQLite"] / disk["Phoenix"], at_most=1)
    smallest, largest = (rate[f"SQLite at {size:,}"] for size in (sizes[0], sizes[-1]))
    ratio("time to ingest, largest store against smallest", smallest / largest, at_most=1.3)


def _rates(senders, rounds):
    calls, rates = Calls("ingest"), defaultdict(list)
    for send in senders.values():
        send(list(calls.recent(WARM_UP)))
    for _ in range(rounds):
        for name, send in senders.items():
            bodies = list(calls.recent(PHOENIX_CALLS if name == "Phoenix" else CALLS))
            began = time.perf_counter()
            send(bodies)
            rates[name].append(len(bodies) * BATCH / (time.perf_counter() - began))
    return rates


def _bytes_each(path, sent):
    with closing(sqlite3.connect(path)) as store:
        query = "SELECT (SELECT COUNT(*) FROM traces), page_count * page_size FROM pragma_page_count, pragma_page_size"
        return _divided(*store.execute(query).fetchone(), sent)


def _postgres_bytes_each(url, sent):
    size = "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
    return _divided(*run_sql(url, f"SELECT COUNT(*), ({size}) FROM traces")[0], sent)


def _divided(stored, size, sent):
    if stored != sent:
        sys.exit(f"{sent:,} calls were sent, and {stored:,} stored")
    return int(size) / stored
