"""`verdict shipper` against a real collector, behind a gateway that can be made to misbehave."""

import json
import os
from types import SimpleNamespace

import httpx
import pytest
from litestar.testing import TestClient

import verdict
from tests.support.gateway import gateway
from tests.support.records import TENANT, trace
from tests.support.servers import collector_app
from tests.support.spools import line, write_segment
from verdict.adapters.spool.directory import SpoolDirectory
from verdict.domain.ingest.spool import MAX_RECORD_BYTES
from verdict.entrypoints.cli import shipper
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.entrypoints.services import open_store

KEY = "a-key-for-these-tests"


class Site:
    """`meddle(body, forward)` stands between the shipper and the collector."""

    def __init__(self, spool, collector, cli, storage):
        self.spool, self.batches, self.pauses, self.url = spool, [], [], None
        self.meddle = lambda body, forward: forward()
        self._collector, self._cli, self._storage = collector, cli, storage

    def answer(self, headers, body):
        self.batches.append((headers["X-Verdict-Batch-Id"], body.count(b"\n")))
        return self.meddle(body, lambda: self._collector.post("/v1/ingest", content=body, headers=headers))

    def run(self, *flags, key=KEY, exit_code=0):
        flags = "--spool-directory", self.spool, "--collector-url", self.url, "--json", *flags
        return self._cli("shipper", *flags, env={"VERDICT_COLLECTOR_API_KEY": key}, exit_code=exit_code)

    def ship(self, *flags, **options):
        return json.loads(self.run("--once", *flags, **options).stdout)

    def stored(self):
        return [each["trace_id"] for each in self._cli.export("traces", self._storage, "--tenant-id", TENANT)]

    def files(self):
        return sorted(path.name.removeprefix("verdict-agent-") for path in self.spool.glob("verdict-*"))


@pytest.fixture
def site(tmp_path, sqlite_url, verdict_cli, monkeypatch):
    with TestClient(collector_app(open_store(sqlite_url), TENANT, KEY, 4)) as collector:
        made = Site(tmp_path / "spool", collector, verdict_cli, sqlite_url)
        monkeypatch.setattr(
            shipper, "time", SimpleNamespace(sleep=lambda seconds: made.pauses.append(seconds))
        )
        with gateway(made.answer) as made.url:
            yield made


def lines(*numbers):
    return [line(trace(number)) for number in numbers]


def make_old(path):
    os.utime(path, (0, 0))


def test_only_sealed_and_accepted_segments_are_deleted(site):
    write_segment(site.spool, 1, *lines(*range(501)))
    last = line(trace(502))
    growing = write_segment(site.spool, 2, *lines(501), last[:40], state="open")

    first = site.ship()
    with growing.open("ab") as file:
        file.write(last[40:])
    second = site.ship()

    assert [size for _, size in site.batches] == [500, 1, 1, 1]
    assert len(site.stored()) == second["acceptedRecords"] == 503
    assert site.files() == ["p1-000002.open"]
    assert (first["incompleteSegments"], first["pendingBytes"], first["deletedSegments"]) == (1, 0, 1)
    assert (second["incompleteSegments"], second["status"]) == (0, "idle")


def test_an_open_segment_is_retired_only_when_its_producer_is_gone(site):
    verdict.init(transport="file", spool_directory=site.spool, instrumentors=[])
    try:
        get_recorder().record(trace(1))
        (live,) = site.spool.iterdir()
        make_old(live)
        make_old(write_segment(site.spool, 1, *lines(2), state="open", producer="dead"))
        make_old(write_segment(site.spool, 1, *lines(3), b'{"sche', state="open", producer="torn"))
        site.ship()
        assert sorted(site.stored()) == ["t1", "t2", "t3"]
        assert set(site.files()) == {live.name.removeprefix("verdict-agent-"), "torn-000001.rejected"}
    finally:
        verdict.shutdown()


@pytest.mark.parametrize("size", [10, MAX_RECORD_BYTES + 10])
def test_a_rejected_segment_stays_whole_and_holds_up_nothing(site, size):
    content = [*lines(1), b"x" * size + b"\n", *lines(2)]
    path = write_segment(site.spool, 1, *content)
    write_segment(site.spool, 2, *lines(3))

    result = site.ship(exit_code=1)

    assert site.stored() == ["t1", "t2", "t3"]
    assert path.with_suffix(".rejected").read_bytes() == b"".join(content)
    assert (result["rejectedRecords"], result["quarantinedSegments"], result["status"]) == (1, 1, "rejected")
    assert site.ship() == result


def test_a_batch_without_an_answer_goes_again_as_it_was(site):
    growing = write_segment(site.spool, 1, *lines(1, 2), state="open")
    site.meddle = lambda body, forward: forward() and None
    assert site.ship("--max-attempts", "4", exit_code=1)["status"] == "failing"
    assert site.pauses == sorted(site.pauses)
    assert len(site.pauses) == 3

    growing.write_bytes(b"".join(lines(1, 2, 3)))
    site.meddle = lambda body, forward: forward()
    result = site.ship()

    assert site.batches[:5] == [site.batches[0]] * 5
    assert (result["acceptedRecords"], result["lastError"], len(site.stored())) == (3, None, 3)


@pytest.mark.parametrize(
    "answer",
    [
        httpx.Response(200, text="<html>Please sign in</html>"),
        httpx.Response(
            200,
            json={
                "schema": "verdict-ingest-ack-v1",
                "batchId": "b",
                "accepted": 1,
                "rejected": 0,
                "results": [],
            },
        ),
        httpx.Response(307, headers={"Location": "/elsewhere"}),
        httpx.Response(400, json={"message": f"Not {KEY}"}),
        httpx.Response(503),
    ],
)
def test_nothing_is_deleted_without_its_receipt(site, answer):
    path = write_segment(site.spool, 1, *lines(1))
    site.meddle = lambda body, forward: answer
    result = site.ship(exit_code=1)
    assert result["pendingBytes"] == path.stat().st_size
    assert KEY not in result["lastError"]


def test_a_wrong_key_is_not_tried_again_and_shows_in_the_status(site, verdict_cli):
    size = write_segment(site.spool, 1, *lines(1)).stat().st_size
    site.ship(key="another-key-altogether", exit_code=1)
    status = verdict_cli.json("shipper", "--spool-directory", site.spool, "--status", "--json")
    assert len(site.batches) == 1
    assert "401" in status["lastError"]
    assert (status["backlogBytes"], status["sealedSegments"], status["lastReceiptAt"]) == (size, 1, None)


def test_batches_shrink_to_fit_a_proxy(site):
    write_segment(site.spool, 1, *lines(*range(20)))
    site.meddle = lambda body, forward: httpx.Response(413) if len(body) > 5000 else forward()
    assert (site.ship()["acceptedRecords"], site.files()) == (20, [])


def test_producers_take_turns_in_a_bounded_round(site):
    for number in (7, 8, 9):
        write_segment(site.spool, number, *lines(number))
    write_segment(site.spool, 50, *lines(50), producer="p2")
    assert site.ship("--max-batches", "2")["status"] == "pending"
    assert site.stored() == ["t7", "t50"]


def test_a_damaged_ledger_costs_no_record(site):
    write_segment(site.spool, 1, *lines(1), state="open")
    site.ship()
    (site.spool / ".shipper.json").write_bytes(b"\0\xff")
    write_segment(site.spool, 1, *lines(1, 2), state="open")
    site.ship()
    assert site.stored() == ["t1", "t2"]


def test_it_outlasts_an_outage_and_tells_of_it_once(site, monkeypatch):
    write_segment(site.spool, 1, *lines(1))
    busy = httpx.Response(429, headers={"Retry-After": "7"})
    site.meddle = lambda body, forward: forward() if len(site.batches) > 12 else busy

    def pause(seconds):
        site.pauses.append(seconds)
        if not site.files():
            raise KeyboardInterrupt

    monkeypatch.setattr(shipper.time, "sleep", pause)
    monkeypatch.setattr(shipper.signal, "signal", lambda *args: None)
    told = site.run().stderr.splitlines()
    assert ["429" in told[0], *told[1:]] == [True, "Shipping has resumed."]
    assert site.pauses[0] >= 7
    assert site.stored() == ["t1"]


def test_one_shipper_at_a_time(site):
    site.spool.mkdir()
    with SpoolDirectory(site.spool).claimed():
        assert "Another shipper" in site.run("--once", exit_code=1).stderr
        site.run("--status")


@pytest.mark.parametrize(("part", "wrong"), [("http://", ""), ("//", "//user:password@"), ("1:", "1:port")])
def test_a_malformed_url_is_refused(site, part, wrong):
    site.spool.mkdir()
    site.url = site.url.replace(part, wrong)
    assert "--collector-url" in site.run("--once", exit_code=2).stderr


def test_plain_http_beyond_loopback_must_be_asked_for(site, monkeypatch):
    monkeypatch.setattr("verdict.adapters.spool.uploader.is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "*")
    write_segment(site.spool, 1, *lines(1))
    assert "--allow-insecure-http" in site.run("--once", exit_code=2).stderr
    assert site.batches == []
    assert site.ship("--allow-insecure-http")["acceptedRecords"] == 1
