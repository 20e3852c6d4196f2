"""A throwaway PostgreSQL server."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg

from tests.support.needs import missing


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_sql(url, sql):
    return _connected(url, lambda connection: connection.fetch(sql))


def run_script(url, statements):
    _connected(url, lambda connection: connection.execute(statements))


def _connected(url, job):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return await job(connection)
        finally:
            await connection.close()

    # On its own thread, so that it also works inside a running event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


class ThrowawayPostgres:
    """In a `kept_in` folder, its data outlives it."""

    def __init__(self, durable=False, kept_in=None):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = installed[-1] if installed else shutil.which("initdb")
        if not initdb:
            missing("PostgreSQL is not installed (no initdb) and VERDICT_TEST_POSTGRES_URL is not set")
        self._programs = Path(initdb).resolve().parent
        self._is_kept = kept_in is not None
        self._folder = kept_in or Path(tempfile.mkdtemp(prefix="verdict-postgres-"))
        self._port = free_port()
        self._durable = durable
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        self.log = self._folder / "log"
        self.url = f"postgresql://verdict@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        if not (self._folder / "data").exists():
            self._run("initdb", "-U", "verdict", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        self.start()
        return self

    def __exit__(self, *error):
        if self._is_kept:
            self._run("pg_ctl", "stop", "-t", "600")
        else:
            self.stop()
            shutil.rmtree(self._folder)

    def start(self):
        settings = f"-p {self._port} -c listen_addresses=127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "-l", "log", "-o", settings + ("" if self._durable else " -c fsync=off"))

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def dump(self):
        """The database as plain SQL statements."""
        command = [self._programs / "pg_dump", "--no-owner", "--rows-per-insert=100", self.url]
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self._folder / "data", *args]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
