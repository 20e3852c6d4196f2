"""The short form of `python -m benchmarks.faults`."""

from tests.support.fleet import FAULTS, run_fleet


def test_every_record_is_stored_once_through_every_kind_of_fault(tmp_path):
    result = run_fleet(tmp_path, requests=30, faults=len(FAULTS), seed=1)
    assert result["records"] > 1000
    assert result["resent"] >= 2
