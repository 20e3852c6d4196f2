"""A reader's folder, with the store and the files that the examples name, and providers on loopback."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

import verdict
from tests.docs.shell import Shell
from tests.support import histories, spools, telemetry
from tests.support.judges import passing
from tests.support.providers import DUMMY_KEY, ProviderServer
from tests.support.records import trace
from verdict.domain.values import utc_now
from verdict.entrypoints.cli import cli


def _lines(*records):
    return msgspec.json.Encoder().encode_lines(records)


def _call(number, tenant_id):
    return trace(
        number,
        tenant_id=tenant_id,
        started_at=utc_now() - timedelta(minutes=200 - number),
        request_model="gpt-4o" if number < 100 else "gpt-5",
        session_id=f"conv-{number}",
        tags={"verdict.workload": "agent", "verdict.intent_key": ("billing.v1", "shipping.v1")[number % 2]},
    )


def _files():
    spans = telemetry.request(telemetry.span(1, telemetry.chat("Hello", "Hi")))
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because it is so. " * 4}]
    example = {"sentinel_id": "1", "query": "Where?", "response": "Here.", "labels": {"relevance": "PASS"}}
    return {
        "export.jsonl": _lines(spans),
        "traces.jsonl": _lines(spans),
        "calls.csv": b"timestamp,model,prompt,answer,latency,ok\n2026-12-01T09:00:00Z,gpt-4o,Why?,Because.,1.5,yes\n",
        "conversations.json": _lines({"messages": chat * 24}),
        "held-out.jsonl": _lines(example),
    }


@pytest.fixture(scope="session")
def _readers_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    for name, content in _files().items():
        (folder / name).write_bytes(content)
    (folder / "var/spool").mkdir(parents=True)
    spools.write_segment(folder / "var/spool/verdict", 1, spools.line(trace(999, tenant_id=None)))
    (folder / "old").mkdir()
    with closing(sqlite3.connect(folder / "old/verdict.db")) as old:
        old.execute(
            "CREATE TABLE traces AS SELECT 't' trace_id, '2026-12-01T09:00:00Z' started_at, '' prompt_redacted"
        )
    calls = _lines(*(_call(number, tenant_id) for tenant_id in (None, "tenant-a") for number in range(200)))
    done = CliRunner().invoke(
        cli, ["import", "file", "-", "--storage", str(folder / "verdict.db")], input=calls
    )
    assert done.exit_code == 0, done.output
    return folder


@pytest.fixture
def provider(monkeypatch):
    with ProviderServer(passing) as server:
        for name, url in (
            ("OPENAI", f"{server.url}/v1"),
            ("ANTHROPIC", server.url),
            ("GOOGLE_GEMINI", server.url),
        ):
            monkeypatch.setenv(f"{name.partition('_')[0]}_API_KEY", DUMMY_KEY)
            monkeypatch.setenv(f"{name}_BASE_URL", url)
        yield server


@pytest.fixture
def empty_folder(tmp_path, monkeypatch, provider):
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    verdict.shutdown()
    verdict.clear_context()


@pytest.fixture
def shell(empty_folder, _readers_folder, tmp_path_factory):
    shutil.copytree(_readers_folder, empty_folder, dirs_exist_ok=True)
    history = [histories.user("u1", "List the files"), histories.reply("m1", "There are none.")]
    histories.write_lines(Path.home() / ".claude/projects/shop/s1.jsonl", history)
    return Shell(tmp_path_factory.mktemp("exchange"))
