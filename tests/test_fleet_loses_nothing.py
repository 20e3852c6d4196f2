"""The short forms of `python -m benchmarks.faults`."""

import pytest

from tests.support.citus import Cluster, worker_control
from tests.support.fleet import ENDPOINT_FAULTS, SHIPPER_FAULTS, TENANT, run_fleet
from tests.support.postgres import ThrowawayPostgres


def test_shippers_store_every_record_once_through_every_kind_of_fault(tmp_path):
    with ThrowawayPostgres() as database:
        result = run_fleet(tmp_path, database, requests=30, plan=SHIPPER_FAULTS, seed=1, shippers=True)
    assert result["records"] > 1000
    assert result["resent"] >= 2


def test_applications_store_every_call_once_through_servers_that_are_killed_in_turn(tmp_path):
    with ThrowawayPostgres() as database:
        result = run_fleet(tmp_path, database, requests=20, plan=[*ENDPOINT_FAULTS * 2, "drop_reply"], seed=1)
    assert result["calls"] == 480
    assert result["resent"] >= 1


@pytest.mark.parametrize("fault", ["move_shard", "stop_worker"])
def test_citus_stores_every_call_once(tmp_path, empty_citus_url, fault):
    if fault == "stop_worker":
        worker_control()
    result = run_fleet(tmp_path, Cluster(empty_citus_url, TENANT), requests=50, plan=[fault] * 2, seed=1)
    assert result["calls"] == 800
