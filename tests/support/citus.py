"""Faults for a Citus cluster that somebody else runs."""

import os
import re
import shlex
import subprocess
import time

import pytest

from tests.support.postgres import run_sql


class Cluster:
    """Its faults strike the worker that holds the tenant."""

    logs = ()

    def __init__(self, url, tenant_id):
        self.url, self._tenant_id = url, tenant_id

    def place(self):
        """The tenant's shard of `traces`, and its worker's host and port."""
        shard = f"get_shard_id_for_distribution_column('traces', '{self._tenant_id}'::text)"
        sql = f"SELECT shardid, nodename, nodeport FROM pg_dist_shard_placement WHERE shardid = {shard}"
        return tuple(run_sql(self.url, sql)[0])

    def move_shard(self):
        shard, host, port = self.place()
        workers = map(tuple, run_sql(self.url, "SELECT * FROM citus_get_active_worker_nodes()"))
        to_host, to_port = next(each for each in workers if each != (host, port))
        places = f"{shard}, '{host}', {port}, '{to_host}', {to_port}"
        # Without the schema's setting, since this must not run inside a transaction.
        run_sql(re.sub(r"[?&]search_path=\w+", "", self.url), f"SELECT citus_move_shard_placement({places})")
        assert self.place() == (shard, to_host, to_port)

    def stop_worker(self):
        _, host, port = self.place()
        subprocess.run([*worker_control(), "stop", str(port), host], check=True)
        time.sleep(2)
        subprocess.run([*worker_control(), "start", str(port), host], check=True)


def worker_control():
    if not (command := os.environ.get("VERDICT_TEST_CITUS_CONTROL")):
        pytest.skip("VERDICT_TEST_CITUS_CONTROL names no command that stops and starts a worker")
    return shlex.split(command)
