"""`init(transport="file")`, and `verdict import agent-file` on what it writes."""

import json
import shutil
import subprocess
import sys

import pytest

import verdict
from tests.support.providers import Answer, ProviderServer
from tests.support.records import TENANT, trace
from tests.support.spools import line, lines_in, write_segment
from verdict.domain.ingest.spool import MAX_RECORD_BYTES, SEAL_AT_BYTES
from verdict.entrypoints.sdk.recorder import get_recorder


@pytest.fixture
def spool(tmp_path):
    yield tmp_path / "spool"
    verdict.shutdown()


def start(spool, **settings):
    return verdict.init(transport="file", spool_directory=spool, tenant_id=TENANT, **settings)


def dropped(client):
    return client.runtime_metrics.snapshot()["capture"]["dropped_records"]


def run_script(spool, script):
    opening = "import os, sys, verdict\nverdict.init(transport='file', spool_directory=sys.argv[1])\n"
    subprocess.run([sys.executable, "-c", opening + script, spool], check=True, timeout=60)


def test_calls_runs_and_spans_reach_a_store(spool, storage_url, verdict_cli):
    client = start(spool, instrumentors=["openai"], redaction_mode="hash", redaction_secret="pepper" * 4)
    with (
        ProviderServer(default=Answer(text="Sent to ada@example.com")) as server,
        verdict.agent_run(name="support") as run,
        run.turn(user_input="Hello") as turn,
        verdict.span("answer"),
    ):
        server.client("openai").chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": "Hello"}]
        )
        turn.set_output("Done")
    spooled = lines_in(spool)

    result = verdict_cli.json("import", "agent-file", spool, "--storage", storage_url)

    assert client.storage is None
    assert {each["kind"] for each in spooled} == {"trace", "agent", "span"}
    assert (result["seen"], result["stored"], result["incomplete"]) == (len(spooled), len(spooled), 0)
    (call,) = verdict_cli.export("traces", storage_url, "--tenant-id", TENANT)
    (written,) = (each["record"] for each in spooled if each["kind"] == "trace")
    assert call["response_redacted"] == written["response_redacted"]
    assert "example.com" not in call["response_redacted"]
    assert call["cost_usd"] > 0
    (stored_run,) = verdict_cli.export("runs", storage_url, "--tenant-id", TENANT)
    assert stored_run["status"] == "completed"
    assert [event["trace_id"] for event in stored_run["turns"][0]["events"]] == [call["trace_id"]]
    assert verdict_cli.json("import", "agent-file", spool, "--storage", storage_url)["stored"] == 0


def test_segments_are_sealed_when_large_and_at_shutdown(spool):
    start(spool, instrumentors=[])
    for number in range(5):
        get_recorder().record(trace(number, response_redacted="word " * (SEAL_AT_BYTES // 9)))
    assert [path.name[-11:] for path in sorted(spool.iterdir())] == [
        "00001.jsonl",
        "00002.jsonl",
        "000003.open",
    ]
    verdict.shutdown()
    assert {(path.suffix, path.stat().st_mode & 0o777) for path in spool.iterdir()} == {(".jsonl", 0o600)}
    assert [each["record"]["trace_id"] for each in lines_in(spool)] == [f"t{number}" for number in range(5)]


def test_a_full_spool_drops_counts_warns_once_and_recovers(spool, caplog):
    client = start(spool, instrumentors=[], spool_max_bytes=5000)
    for number in range(20):
        get_recorder().record(trace(number))
    assert 0 < len(lines_in(spool)) == 20 - dropped(client) < 20
    (segment,) = spool.iterdir()
    assert segment.suffix == ".jsonl"
    assert segment.stat().st_size <= 5000
    assert ["limit of 5,000 bytes" in message for message in caplog.messages] == [True]

    segment.unlink()
    get_recorder().record(trace(99))
    assert [each["record"]["trace_id"] for each in lines_in(spool)] == ["t99"]


def test_a_record_that_is_too_large_costs_only_itself(spool, caplog):
    client = start(spool, instrumentors=[])
    history = [{"role": "user", "content": "word " * (MAX_RECORD_BYTES // 100)}] * 21
    get_recorder().record(trace(1, raw_messages=history))
    get_recorder().record(trace(2))
    assert (dropped(client), len(lines_in(spool))) == (1, 1)
    assert "16 MiB" in caplog.text


def test_a_spool_that_is_taken_away_never_fails_the_application(spool, caplog):
    client = start(spool, instrumentors=[])
    get_recorder().record(trace(1))
    shutil.rmtree(spool)
    spool.write_text("in the way")
    get_recorder().record(trace(2))
    get_recorder().record(trace(3))
    assert (dropped(client), len(caplog.messages)) == (2, 1)
    spool.unlink()
    get_recorder().record(trace(4))
    assert [each["record"]["trace_id"] for each in lines_in(spool)] == ["t4"]


def test_nothing_follows_a_write_that_broke_off(spool, sqlite_url, verdict_cli):
    run_script(
        spool,
        """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for name in ("before", "torn", "after"):
    with verdict.span(name, text="word " * (1000 if name == "torn" else 1)):
        pass
""",
    )
    result = verdict_cli.json("import", "agent-file", spool, "--storage", sqlite_url)
    assert (result["stored"], result["incomplete"], result["skipped"]) == (2, 1, 0)


def test_forked_workers_write_segments_of_their_own(spool):
    run_script(
        spool,
        """
def work(who):
    for _ in range(20):
        with verdict.span(who):
            pass

work("parent")
for child in range(3):
    if not os.fork():
        work(f"child{child}")
        os._exit(0)
work("parent")
for _ in range(3):
    os.wait()
""",
    )
    names = {path: {json.loads(each)["record"]["name"] for each in path.open()} for path in spool.iterdir()}
    owners = sorted((*own, path.suffix) for path, own in names.items())
    assert owners == [*((f"child{n}", ".open") for n in range(3)), ("parent", ".jsonl"), ("parent", ".jsonl")]
    assert len({each["record"]["span_id"] for each in lines_in(spool)}) == len(lines_in(spool)) == 100


@pytest.mark.parametrize(
    "settings",
    [
        {"transport": "pigeon"},
        {"transport": "file"},
        {"spool_directory": "spool"},
        {"transport": "file", "spool_directory": "spool", "storage": "memory://"},
        {"transport": "file", "spool_directory": "spool", "buffered_writes": True},
        {"transport": "file", "spool_directory": "spool", "spool_max_bytes": 0},
    ],
)
def test_settings_that_contradict_are_refused(settings):
    with pytest.raises(ValueError, match=r"transport|spool"):
        verdict.init(**settings)


def test_import_reads_every_state_and_reports_what_it_cannot(spool, sqlite_url, verdict_cli):
    write_segment(spool, 1, line(trace(1)), b"not json\n", line(trace(2)), state="rejected")
    write_segment(spool, 2, line(trace(3)).rstrip())
    torn = write_segment(spool, 3, line(trace(4)), line(trace(5))[:50], state="open")
    (spool / "notes.jsonl").write_text("not a segment")

    result = verdict_cli("import", "agent-file", spool, "--storage", sqlite_url, "--tenant-id", "chosen")

    counts = {"seen": 5, "stored": 4, "skipped": 1, "skip_reasons": {"invalid_json": 1}, "incomplete": 1}
    assert json.loads(result.stdout).items() >= counts.items()
    assert f"{torn.name} ends in half a line" in result.stderr
    assert "000001.rejected, line 2" in result.stderr
    assert len(verdict_cli.export("traces", sqlite_url, "--tenant-id", "chosen")) == 4
    assert verdict_cli.json("import", "agent-file", torn, "--storage", sqlite_url)["stored"] == 1
