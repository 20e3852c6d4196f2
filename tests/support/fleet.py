"""A fleet on loopback: 4 producers, their shippers, a gateway, 2 collectors and PostgreSQL, and faults for them.

The seed fixes the records and the order of the faults. Where exactly each lands is up to the scheduler.
"""

import itertools
import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.support.fleet_producer import CANARY, REQUESTS_PER_RUN, planted_secrets
from tests.support.gateway import gateway
from tests.support.postgres import ThrowawayPostgres, free_port, run_sql
from verdict.adapters.spool.directory import SpoolDirectory
from verdict.app.ingest.shipper import spool_status

PRODUCERS = 4
COLLECTORS = 2
FAULTS = ("kill_shipper", "kill_collector", "drop_reply", "restart_database")

_KEY = "a-key-for-the-fault-test"
_PATIENCE_SECONDS = 300


def run_fleet(folder, *, requests, faults, seed, durable=False):
    """Each producer handles `requests` for each fault. Asserts that nothing was lost, doubled or leaked."""
    with ExitStack() as stack:
        fleet = Fleet(stack, folder, seed, stack.enter_context(ThrowawayPostgres(durable)))
        plan = list(itertools.islice(itertools.cycle(FAULTS), faults))
        fleet.chance.shuffle(plan)
        for fault in plan:
            fleet.work(requests, fault)
        fleet.finish()
        return {**fleet.audit(requests * faults), "faults": dict(Counter(plan))}


class Process:
    def __init__(self, log, *arguments):
        self._log, self._arguments = log, [sys.executable, "-m", *map(str, arguments)]
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.running = subprocess.Popen(
                self._arguments,
                cwd=Path(__file__).parents[2],
                env={**os.environ, "VERDICT_COLLECTOR_API_KEY": _KEY},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def kill(self):
        self.running.kill()
        self.running.communicate()


class Fleet:
    def __init__(self, stack, folder, seed, database):
        self.chance = random.Random(seed)
        self._stack, self._folder, self._database = stack, folder, database
        self._secrets = "|".join(re.escape(each[-12:]) for each in [*planted_secrets(seed), _KEY])
        self._leaks, self._sent, self._reports = [], Counter(), []
        self._turns = itertools.count()
        self._trap = None
        self._client = stack.enter_context(httpx.Client(timeout=60, trust_env=False))
        self._ports = [free_port() for _ in range(COLLECTORS)]
        self._spools = [folder / f"spool{number}" for number in range(PRODUCERS)]
        url = stack.enter_context(gateway(self._forward))
        # Together and on an empty database, so that they race to migrate it.
        self._collectors = [
            self._start(
                "verdict", "collector", "--port", port, "--storage", database.url, "--tenant-id", "fleet"
            )
            for port in self._ports
        ]
        self._producers = [
            self._start("tests.support.fleet_producer", spool, spool.name, seed) for spool in self._spools
        ]
        self._shippers = [
            self._start(
                "verdict",
                "shipper",
                "--spool-directory",
                spool,
                "--collector-url",
                url,
                "--poll-seconds",
                0.2,
            )
            for spool in self._spools
        ]

    def work(self, requests, fault):
        """The fault strikes a batch that is on its way."""
        _wait_until(self._is_ready, "the collectors did not come up")
        sprung = threading.Event()
        self._trap = [(fault, self.chance.uniform(0, 0.03), sprung)]
        for producer in self._producers:
            print(requests, file=producer.running.stdin, flush=True)
        assert sprung.wait(_PATIENCE_SECONDS), f"no batch came for {fault}"
        self._reports = [json.loads(producer.running.stdout.readline()) for producer in self._producers]

    def finish(self):
        """Half of the producers exit, and half are killed with a segment open."""
        for producer in self._producers[::2]:
            producer.running.stdin.close()
            producer.running.stdin = None
            producer.running.wait(_PATIENCE_SECONDS)
        for producer in self._producers[1::2]:
            producer.kill()

        def is_shipped():
            statuses = [spool_status(SpoolDirectory(spool)) for spool in self._spools]
            return all(each.status == "idle" and not each.sealed_segments for each in statuses)

        _wait_until(is_shipped, "the spools did not empty")

    def audit(self, requests):
        def column(sql):
            return sorted(value for (value,) in run_sql(self._database.url, sql))

        def named(step):
            return sorted(f"{spool.name}-{n}" for spool in self._spools for n in range(0, requests, step))

        spooled = sum(report["attempts"] for report in self._reports)
        assert [report["dropped_records"] for report in self._reports] == [0] * PRODUCERS
        assert column("SELECT trace_id FROM traces") == column("SELECT name FROM spans") == named(1)
        runs = "SELECT agent_name FROM agent_runs r JOIN agent_{} USING (run_id) WHERE r.status = 'completed'"
        assert column(runs.format("turns")) == column(runs.format("events")) == named(REQUESTS_PER_RUN)
        assert column("SELECT SUM(calls) FROM daily_totals") == [PRODUCERS * requests]
        # Keys would hide a record that was committed twice, and receipts do not.
        assert column("SELECT SUM((receipt::json ->> 'accepted')::int) FROM ingest_receipts") == [spooled]

        holding = "SELECT COUNT(*) FROM {} t WHERE t::text ~* '{}'"
        assert column(holding.format("messages", CANARY)) != [0]
        for table in column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
            assert column(holding.format(table, self._secrets)) == [0], table
        for path in [self._database.log, *filter(Path.is_file, self._folder.rglob("*"))]:
            self._look_for_secrets(path.read_bytes())
        assert self._leaks == []
        assert "Traceback" not in (log := (self._folder / "log").read_text()), log
        return {
            "records": spooled,
            "batches": len(self._sent),
            "resent": self._sent.total() - len(self._sent),
        }

    def _start(self, *arguments):
        process = Process(self._folder / "log", *arguments)
        self._stack.callback(process.kill)
        return process

    def _is_ready(self):
        assert all(each.running.poll() is None for each in self._collectors), (
            self._folder / "log"
        ).read_text()
        with suppress(httpx.TransportError):
            return all(self._client.get(f"http://127.0.0.1:{port}/readyz").is_success for port in self._ports)

    def _look_for_secrets(self, data):
        self._leaks += re.findall(self._secrets.encode(), data)

    def _forward(self, headers, body):
        """Every byte of every spool passes here before it is deleted."""
        self._look_for_secrets(body)
        self._sent[headers["X-Verdict-Batch-Id"]] += 1
        collector = next(self._turns) % COLLECTORS
        try:
            fault, delay, sprung = self._trap.pop()
        except IndexError:
            return self._post(collector, headers, body)
        strike = threading.Timer(delay, self._strike, [fault, collector, body])
        strike.start()
        response = self._post(collector, headers, body)
        strike.join()
        sprung.set()
        return None if fault == "drop_reply" else response

    def _post(self, collector, headers, body):
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{self._ports[collector]}/v1/ingest"
            return self._client.post(url, content=body, headers=headers)

    def _strike(self, fault, collector, body):
        if fault == "restart_database":
            self._database.stop()
            self._database.start()
        elif fault != "drop_reply":
            sender = int(re.search(rb"spool(\d)-", body)[1])
            victim = self._shippers[sender] if fault == "kill_shipper" else self._collectors[collector]
            victim.kill()
            victim.start()


def _wait_until(holds, failure):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, failure
        time.sleep(0.1)
