"""A throwaway PostgreSQL server, and a PgBouncer to put in front of one."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from tests.support.needs import missing
from verdict.adapters.sql.drivers.postgres_url import read_url

# PostgreSQL and PgBouncer refuse to run as root.
_USER = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_sql(url, sql):
    return _connected(url, lambda connection: connection.fetch(sql))


def run_script(url, statements):
    _connected(url, lambda connection: connection.execute(statements))


def delete_all_rows(url):
    referrers = """
        SELECT tablename, ARRAY(
            SELECT conrelid::regclass::text FROM pg_constraint
            WHERE confrelid = format('%I.%I', schemaname, tablename)::regclass AND conrelid <> confrelid
        ) FROM pg_tables WHERE schemaname = current_schema() AND tablename <> 'verdict_migrations'
    """
    if tables := dict(map(tuple, run_sql(url, referrers))):
        deletions = "".join(f"DELETE FROM {name}; " for name in TopologicalSorter(tables).static_order())
        run_script(url, f"{deletions} SELECT setval('row_ids', 1, false)")


def _connected(url, job):
    target = read_url(url)

    async def run():
        connection = await asyncpg.connect(target.dsn, statement_cache_size=0)
        try:
            if not target.settings:
                return await job(connection)
            async with connection.transaction():
                for setting in target.settings.items():
                    await connection.execute("SELECT set_config($1, $2, true)", *setting)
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
        self.log = self._folder / "log"
        self.logs = [self.log]
        self.url = f"postgresql://verdict@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        if _USER:
            shutil.chown(self._folder, _USER)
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

    def restart_database(self):
        self.stop()
        self.start()

    def dump(self):
        """The database as plain SQL statements."""
        command = [self._programs / "pg_dump", "--no-owner", "--rows-per-insert=100", self.url]
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self._folder / "data", *args]
        subprocess.run(command, user=_USER, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


class ThrowawayPgBouncer:
    """In transaction mode. It hands out its server connections in turn, so that state left on one shows."""

    def __init__(self, server_url, connections=20):
        self._program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if not self._program:
            missing("PgBouncer is not installed")
        self._server, self._connections, self._port = urlsplit(server_url), connections, free_port()
        self.url = f"postgresql://{self._server.username}@127.0.0.1:{self._port}{self._server.path}"

    def __enter__(self):
        server, self._folder = self._server, Path(tempfile.mkdtemp(prefix="verdict-pgbouncer-"))
        password = f"password={server.password}" if server.password else ""
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port or 5432} user={server.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\nmax_client_conn = 500\n"
            f"default_pool_size = {self._connections}\nlogfile = log\n"
        )
        if _USER:
            shutil.chown(self._folder, _USER)
        self._process = subprocess.Popen([self._program, "-q", "pgbouncer.ini"], user=_USER, cwd=self._folder)
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._port)) == 0:
                    return self
            time.sleep(0.01)
        raise RuntimeError(f"PgBouncer did not start: see {self._folder}")

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
