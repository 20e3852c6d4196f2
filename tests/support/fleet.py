"""A fleet on loopback, and faults for it: applications, a gateway, 2 servers and a database.

There are 4 spools. Either each has an application and a shipper, and the servers are collectors; or each is shared
by 2 applications that use `init(endpoint=)`, and the servers are `verdict serve`.
The seed fixes the records and the order of the faults. Where exactly each lands is up to the scheduler.
"""

import itertools
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.support.fleet_producer import CANARY, SPANS_PER_RUN, planted_secrets
from tests.support.gateway import gateway
from tests.support.postgres import free_port, run_sql
from verdict.adapters.spool.directory import SpoolDirectory
from verdict.app.ingest.shipper import spool_status

SPOOLS = 4
SERVERS = 2
SHIPPER_FAULTS = ("kill_shipper", "kill_server", "drop_reply", "restart_database")
ENDPOINT_FAULTS = ("kill_server",)
TENANT = "fleet"

_KEY = "a-key-for-the-fault-test"
_PATIENCE_SECONDS = 900


def run_fleet(folder, database, *, requests, plan, seed, shippers=False):
    """Each producer handles `requests` for each fault. Asserts that nothing was lost, doubled or leaked."""
    with ExitStack() as stack:
        fleet = Fleet(stack, folder, seed, database, shippers)
        plan = list(plan)
        fleet.chance.shuffle(plan)
        for fault in plan:
            fleet.work(requests, fault)
        fleet.finish()
        return {**fleet.audit(requests * len(plan)), "faults": dict(Counter(plan))}


class Process:
    def __init__(self, log, environment, *arguments):
        self._environment = environment
        self._log, self._arguments = log, [sys.executable, "-m", *map(str, arguments)]
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.running = subprocess.Popen(
                self._arguments,
                cwd=Path(__file__).parents[2],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def kill(self):
        self.running.kill()
        self.running.communicate()


class Fleet:
    def __init__(self, stack, folder, seed, database, shippers):
        self.chance = random.Random(seed)
        self._stack, self._folder, self._database = stack, folder, database
        self._leaks, self._sent, self._reports = [], Counter(), []
        self._turns, self._victims = itertools.count(), itertools.cycle(range(SERVERS))
        self._trap = None
        self._calls_per_span = 1 if shippers else 10
        self._client = stack.enter_context(httpx.Client(timeout=60, trust_env=False))
        self._ports = [free_port() for _ in range(SERVERS)]
        self._spools = [folder / f"spool{number}" for number in range(SPOOLS)]
        self._names = [
            f"spool{number % SPOOLS}-{number}" for number in range(SPOOLS * (1 if shippers else 2))
        ]
        url = stack.enter_context(gateway(self._forward))
        store = "--storage", database.url, "--tenant-id", TENANT
        self._environment = {**os.environ, "HOME": str(folder)}
        if shippers:
            self._environment["VERDICT_COLLECTOR_API_KEY"] = key = _KEY
        else:
            command = [sys.executable, "-m", "verdict", "key", "create", "--role", "ingest", *store]
            key = json.loads(subprocess.check_output(command, env=self._environment))["key"]
            self._environment |= {"VERDICT_ENDPOINT": url, "VERDICT_API_KEY": key}
        self._secrets = "|".join(re.escape(each[-12:]) for each in [*planted_secrets(seed), key])
        # Collectors start together on an empty database, and race to migrate it.
        server = "collector" if shippers else "serve"
        self._servers = [self._start("verdict", server, "--port", port, *store) for port in self._ports]
        self._producers = [
            self._start("tests.support.fleet_producer", spool, name, seed, self._calls_per_span)
            for spool, name in zip(itertools.cycle(self._spools), self._names)
        ]
        shipper = "verdict", "shipper", "--collector-url", url, "--poll-seconds", 0.2, "--spool-directory"
        self._shippers = [self._start(*shipper, spool) for spool in self._spools if shippers]

    def work(self, requests, fault):
        """The fault strikes a batch that is on its way."""
        _wait_until(self._is_ready, "the servers did not come up")
        sprung = Future()
        self._trap = [(fault, self.chance.uniform(0, 0.03), sprung)]
        for producer in self._producers:
            print(requests, file=producer.running.stdin, flush=True)
        sprung.result(_PATIENCE_SECONDS).result()
        self._reports = [json.loads(producer.running.stdout.readline()) for producer in self._producers]

    def finish(self):
        """Half of the producers are killed with a file open, and half exit."""

        def is_shipped():
            folders = {path.parent for spool in self._spools for path in spool.rglob("verdict-agent-*")}
            statuses = [spool_status(SpoolDirectory(folder)) for folder in folders]
            return all(each.status == "idle" and not each.sealed_segments for each in statuses)

        half = len(self._producers) // 2
        for producer in self._producers[:half]:
            producer.kill()
        if not self._shippers:  # the others send what those left
            _wait_until(is_shipped, "the spools did not empty")
        for producer in self._producers[half:]:
            producer.running.stdin.close()
            producer.running.stdin = None
            assert producer.running.wait(_PATIENCE_SECONDS) == 0
        _wait_until(is_shipped, "the spools did not empty")

    def audit(self, requests):
        def column(sql):
            return sorted(value for (value,) in run_sql(self._database.url, sql))

        def named(step):
            return sorted(f"{name}-{n}" for name in self._names for n in range(0, requests, step))

        spooled = sum(report["attempts"] for report in self._reports)
        assert [report["dropped_records"] for report in self._reports] == [0] * len(self._names)
        assert column("SELECT trace_id FROM traces") == named(1)
        assert column("SELECT name FROM spans") == named(self._calls_per_span)
        runs = "SELECT agent_name FROM agent_runs r JOIN agent_{} USING (tenant_id, run_id)"
        runs += " WHERE r.status = 'completed'"
        assert (
            column(runs.format("turns"))
            == column(runs.format("events"))
            == named(self._calls_per_span * SPANS_PER_RUN)
        )
        assert column("SELECT SUM(calls) FROM daily_totals") == [len(self._names) * requests]
        # Keys would hide a record that was committed twice, and receipts do not.
        assert column("SELECT SUM((receipt::json ->> 'accepted')::int) FROM ingest_receipts") == [spooled]

        holding = "SELECT COUNT(*) FROM {} t WHERE t::text ~* '{}'"
        assert column(holding.format("messages", CANARY)) != [0]
        for table in column("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
            assert column(holding.format(table, self._secrets)) == [0], table
        for path in [*self._database.logs, *filter(Path.is_file, self._folder.rglob("*"))]:
            self._look_for_secrets(path.read_bytes())
        assert self._leaks == []
        assert "Traceback" not in (log := (self._folder / "log").read_text()), log
        return {
            "calls": len(self._names) * requests,
            "records": spooled,
            "batches": len(self._sent),
            "resent": self._sent.total() - len(self._sent),
        }

    def _start(self, *arguments):
        process = Process(self._folder / "log", self._environment, *arguments)
        self._stack.callback(process.kill)
        return process

    def _is_ready(self):
        assert all(each.running.poll() is None for each in self._servers), (self._folder / "log").read_text()
        with suppress(httpx.TransportError):
            return all(self._client.get(f"http://127.0.0.1:{port}/readyz").is_success for port in self._ports)

    def _look_for_secrets(self, data):
        self._leaks += re.findall(self._secrets.encode(), data)

    def _forward(self, headers, body):
        """Every byte of every spool passes here before it is deleted."""
        self._look_for_secrets(body)
        self._sent[headers["X-Verdict-Batch-Id"]] += 1
        server = next(self._turns) % SERVERS
        try:
            fault, delay, sprung = self._trap.pop()
        except IndexError:
            return self._post(server, headers, body)
        if fault == "kill_server":
            server = next(self._victims)
        with ThreadPoolExecutor(1) as thread:
            strike = thread.submit(lambda: (time.sleep(delay), self._strike(fault, server, body)))
            response = self._post(server, headers, body)
        sprung.set_result(strike)
        return None if fault == "drop_reply" else response

    def _post(self, server, headers, body):
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{self._ports[server]}/v1/ingest"
            return self._client.post(url, content=body, headers=headers)

    def _strike(self, fault, server, body):
        if fault in ("restart_database", "stop_worker", "move_shard"):
            getattr(self._database, fault)()
        elif fault != "drop_reply":
            sender = int(re.search(rb"spool(\d)-", body)[1])
            victim = self._shippers[sender] if fault == "kill_shipper" else self._servers[server]
            victim.kill()
            victim.start()


def _wait_until(holds, failure):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, failure
        time.sleep(0.1)
