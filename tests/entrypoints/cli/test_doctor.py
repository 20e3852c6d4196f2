"""`verdict doctor`, and the headings of `verdict --help`."""

import json
import os
import socket
from datetime import timedelta

import pytest

import verdict
from verdict.domain.values import utc_now


@pytest.fixture
def doctor(verdict_cli, monkeypatch, tmp_path):
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL", "VERDICT_WEBHOOK_URL", "VERDICT_SLACK_WEBHOOK_URL":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def problems(*args, exit_code=1):
        checks = verdict_cli.json("doctor", "--json", *args, exit_code=exit_code)["checks"]
        return {each["subject"]: each["text"] for each in checks if each["status"] == "problem"}

    return problems


@pytest.fixture
def add_calls(verdict_cli, tmp_path, sqlite_url):
    def add(hours_ago, *args):
        first = utc_now() - timedelta(hours=hours_ago)
        rows = (
            {"trace_id": f"t{hours_ago}-{at}", "started_at": (first + timedelta(minutes=at)).isoformat()}
            for at in range(80)
        )
        (path := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
        verdict_cli("import", "file", path, "--format", "verdict", "--storage", sqlite_url, *args)

    return add


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def test_a_mistyped_store_is_named_and_not_created(doctor, tmp_path):
    assert "typo.db" in doctor("--storage", tmp_path / "typo.db")["Store"]
    assert not (tmp_path / "typo.db").exists()


def test_calls_under_another_tenant_are_pointed_to(doctor, add_calls, sqlite_url):
    add_calls(2, "--tenant-id", "acme")
    assert "--tenant-id: acme" in doctor("--storage", sqlite_url)["Calls"]
    assert doctor("--storage", sqlite_url, "--tenant-id", "acme", exit_code=0) == {}


def test_a_monitor_that_nothing_runs_is_a_problem_until_a_service_does(
    doctor, add_calls, verdict_cli, sqlite_url
):
    add_calls(9)
    verdict_cli("monitor", "start", "--storage", sqlite_url)
    add_calls(5)
    assert "has not read 80 calls" in doctor("--storage", sqlite_url)["Monitors"]
    verdict_cli("service", "--once", "--storage", sqlite_url)
    assert doctor("--storage", sqlite_url, exit_code=0) == {}


def test_a_scheduled_judge_lacks_its_key_and_no_key_is_printed(
    doctor, add_calls, verdict_cli, sqlite_url, monkeypatch
):
    add_calls(2)
    judge = "--judge-provider", "openai", "--judge-model", "gpt-4o-mini", "--max-cost", 1
    verdict_cli("pipeline", *judge, "--schedule", "--storage", sqlite_url)
    found = doctor("--storage", sqlite_url)
    assert "OPENAI_API_KEY" in found["Judges"]
    assert "None has run" in found["Service"]

    monkeypatch.setenv("OPENAI_API_KEY", "dummy-value")
    said = verdict_cli("doctor", "--storage", sqlite_url, exit_code=1).output
    assert "Set: OPENAI_API_KEY" in said
    assert "dummy-value" not in said
    assert "cannot run" not in said


def test_a_server_that_is_down_and_the_records_that_wait_for_it(doctor, monkeypatch, tmp_path, closed_port):
    monkeypatch.setenv("VERDICT_ENDPOINT", f"http://127.0.0.1:{closed_port}")
    verdict.init()
    with verdict.span("work"):
        pass
    verdict.shutdown()
    assert list(doctor()) == ["Server"]
    for path in (tmp_path / "state").rglob("*.jsonl"):
        os.utime(path, (0, 0))
    assert "1 file in" in doctor()["Spool"]


def test_a_password_in_the_url_is_not_printed(verdict_cli, closed_port):
    url = f"postgresql://ada:dummy-value@127.0.0.1:{closed_port}/verdict"
    assert "dummy-value" not in verdict_cli("doctor", "--storage", url, exit_code=1).output


def test_help_lists_commands_by_what_people_want_to_do(verdict_cli):
    said = verdict_cli("--help").output
    order = [
        said.index(each) for each in ("Start:", "  doctor ", "Find the cause:", "  compare ", "Try a fix:")
    ]
    assert order == sorted(order)
    assert "...\n" not in said.partition("Start:")[2]
