"""Whatever happens to the store, the application gets its answers, and every record is stored or counted."""

import os
import signal
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import openai
import pytest

import verdict
from tests.support.calls import CHAT, read
from tests.support.postgres import ThrowawayPostgres, run_sql
from tests.support.providers import Answer
from verdict.adapters.spool import overflow
from verdict.entrypoints.sdk import outbox
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.storage import BufferedStorage, SQLiteStorage, open_storage

BOTH_MODES = pytest.mark.parametrize("buffered", [False, True], ids=["committed", "buffered"])


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr("verdict.entrypoints.sdk.storage._BUSY_SECONDS", 0.05)


@pytest.fixture
def carry_on(server, gpt):
    async def make_four_calls():
        # It must need new pages even when compressed.
        long = " ".join(f"word{number**3:x}" for number in range(5000))
        assert CHAT.text(CHAT.call(gpt, long)) == Answer().text
        server.script(Answer(status=500))
        with pytest.raises(openai.InternalServerError):
            CHAT.call(gpt)
        async with server.client("openai", is_async=True) as client:
            assert CHAT.text(await CHAT.call(client)) == Answer().text
            assert len(await read(await CHAT.stream(client))) == 5

    return make_four_calls


@pytest.fixture
def no_overflow(monkeypatch):
    monkeypatch.setattr(overflow, "MAX_OVERFLOW_BYTES", 1)


def waiting_files():
    return [each for each in (Path.home() / ".local/state/verdict").rglob("*") if each.is_file()]


def set_pragma(storage, setting):
    """SQLite's own switches for a full and a read-only file, which also bind a test that runs as root."""

    async def apply(store):
        await store.open()
        await store.database._writer.execute(f"PRAGMA {setting}")

    storage._outbox.worker.start(apply).result()


def counts(client):
    snapshot = client.runtime_metrics.snapshot(client.storage)
    return snapshot["buffer"]["pending"], snapshot["capture"]["dropped_records"]


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.name == "verdict"]


@BOTH_MODES
@pytest.mark.parametrize(
    ("trouble", "cure", "cause"),
    [
        ("query_only = 1", "query_only = 0", "readonly"),
        ("max_page_count = 1", "max_page_count = 99999", "full"),
    ],
)
async def test_records_wait_for_a_store_that_recovers(
    trouble, cure, cause, buffered, sqlite_url, carry_on, caplog
):
    client = verdict.init(storage=sqlite_url, buffered_writes=buffered)
    set_pragma(client.storage, trouble)
    await carry_on()
    assert get_recorder().outbox.flush(outage=0) is False
    assert counts(client) == (4, 0)
    (warning,) = warnings(caplog)
    assert cause in warning and "word" not in warning
    set_pragma(client.storage, cure)
    assert client.storage.flush() and len(client.storage.list_traces()) == 4 and counts(client) == (0, 0)


@BOTH_MODES
async def test_a_locked_store(buffered, tmp_path, carry_on):
    client = verdict.init(storage=SQLiteStorage(tmp_path / "verdict.db"), buffered_writes=buffered)
    with closing(sqlite3.connect(tmp_path / "verdict.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        await carry_on()
        assert client.storage.flush(0) is False
    assert client.storage.flush() and len(client.storage.list_traces()) == 4


async def test_a_deleted_file_is_made_again(tmp_path, carry_on, gpt):
    verdict.init(storage=tmp_path / "verdict.db")
    CHAT.call(gpt)
    (tmp_path / "verdict.db").unlink()
    await carry_on()
    verdict.shutdown()
    with SQLiteStorage(tmp_path / "verdict.db") as storage:
        assert len(storage.list_traces()) == 4


async def test_a_postgres_connection_that_was_cut(postgres_url, postgres_server, carry_on, gpt):
    name = postgres_url.rpartition("=")[2]
    client = verdict.init(storage=f"{postgres_url}&application_name={name}")
    CHAT.call(gpt)
    run_sql(
        postgres_server,
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = '{name}'",
    )
    await carry_on()
    assert client.storage.flush() and len(client.storage.list_traces()) == 5


@BOTH_MODES
@pytest.mark.parametrize("place", ["no server", "under a file", "not a store"])
async def test_a_store_that_never_opens(place, buffered, tmp_path, carry_on, caplog):
    (file := tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        places = {
            "no server": f"postgresql://ada:hunter@127.0.0.1:{unanswered.getsockname()[1]}/verdict",
            "under a file": file / "verdict.db",
            "not a store": file,
        }
        client = verdict.init(storage=places[place], buffered_writes=buffered)
        await carry_on()
        verdict.shutdown()
    assert counts(client) == (4, 0) and "next start: 4. Lost: 0." in warnings(caplog)[-1]
    assert 1 <= len(warnings(caplog)) <= 3 and "hunter" not in caplog.text


def test_a_store_that_does_not_answer_is_waited_for_once(gpt, monkeypatch, caplog):
    monkeypatch.setattr("verdict.entrypoints.sdk.outbox.WAIT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = verdict.init(storage=f"postgresql://ada@127.0.0.1:{silent.getsockname()[1]}/verdict")
        for _ in range(3):
            CHAT.call(gpt)
        assert client.runtime_metrics.snapshot()["capture"]["failures"] == 1
    verdict.shutdown()
    assert counts(client) == (3, 0)


def test_a_full_queue_drops_and_a_run_falls_back_to_standalone_traces(gpt, tmp_path, no_overflow):
    storage = BufferedStorage(SQLiteStorage(tmp_path / "verdict.db"), max_queue=3)
    client = verdict.init(storage=storage, tenant_id="acme")
    with verdict.agent_run(name="a") as run, run.turn(user_input="Hello"):
        storage.flush()
        set_pragma(storage, "query_only = 1")
        for _ in range(6):
            CHAT.call(gpt, "during")
        _, dropped = counts(client)
        set_pragma(storage, "query_only = 0")
        storage.flush()
        CHAT.call(gpt, "after")
    after, *during = storage.list_traces()
    events = storage.get_agent_run_bundle("acme", run.run_id).events
    linked = [each.trace_id for each in events if each.trace_id]
    assert len(during) == 3 and dropped == 2 + 1 + 1
    assert after.prompt_redacted.endswith("after") and linked == [each.trace_id for each in during[::-1]]


def test_a_bad_record_takes_no_other_with_it(gpt):
    client = verdict.init(storage="memory://", buffered_writes=True)
    CHAT.call(gpt)
    get_recorder().record(verdict.Trace(input_tokens=-1))
    CHAT.call(gpt)
    assert len(client.storage.list_traces()) == 2 and counts(client) == (0, 1)
    client.storage.close()
    CHAT.call(gpt)
    assert counts(client) == (0, 2)


def test_each_outage_is_logged_with_its_cost_and_keeps_a_runs_order(gpt, sqlite_url, caplog):
    client = verdict.init(storage=sqlite_url, tenant_id="acme")
    with verdict.agent_run(name="a") as run:
        for outage in range(2):
            client.storage.flush()
            caplog.clear()
            set_pragma(client.storage, "query_only = 1")
            with run.turn(user_input="Hello"):
                CHAT.call(gpt, f"during {outage}")
                waiting, _ = counts(client)
                set_pragma(client.storage, "query_only = 0")
                assert client.storage.flush()
            start, end = warnings(caplog)
            assert "readonly" in start and f"from disk: {waiting}. Lost: 0." in end
    bundle = client.storage.get_agent_run_bundle("acme", run.run_id)
    assert [each.status for each in (bundle.run, *bundle.turns)] == ["completed"] * 3
    assert len([each for each in bundle.events if each.trace_id]) == 2 and not waiting_files()


@BOTH_MODES
def test_the_next_start_stores_what_was_left_in_its_own_store_and_tenant(buffered, gpt, tmp_path):
    first, other = tmp_path / "first.db", tmp_path / "other.db"
    client = verdict.init(storage=first, tenant_id="acme", buffered_writes=buffered)
    set_pragma(client.storage, "query_only = 1")
    CHAT.call(gpt, "Write to ada@example.com")
    verdict.shutdown()
    (file,) = waiting_files()
    assert b"Write to" in file.read_bytes() and b"ada@" not in file.read_bytes()
    assert file.stat().st_mode & 0o077 == file.parent.stat().st_mode & 0o077 == 0

    assert verdict.init(storage=other, tenant_id="acme").storage.list_traces() == []
    verdict.shutdown()
    storage = verdict.init(storage=first, tenant_id="globex").storage
    CHAT.call(gpt, "Write to ada@example.com")
    direct, late = storage.list_traces()
    assert (late.tenant_id, direct.tenant_id) == ("acme", "globex") and not waiting_files()
    for field in ("prompt_redacted", "raw_messages", "response_redacted", "cost_usd", "tags"):
        assert getattr(late, field) == getattr(direct, field)


def test_a_damaged_line_costs_only_itself(gpt, sqlite_url, caplog):
    set_pragma(verdict.init(storage=sqlite_url).storage, "query_only = 1")
    CHAT.call(gpt)
    verdict.shutdown()
    (file,) = waiting_files()
    file.write_bytes(b"noise\n" + file.read_bytes() + b'{"half a')
    assert len(verdict.init(storage=sqlite_url).storage.list_traces()) == 1
    assert [each.suffix for each in waiting_files()] == [".rejected"] and ".rejected" in warnings(caplog)[-1]


def test_without_a_spool_the_queue_is_bounded_in_bytes(gpt, sqlite_url, no_overflow, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "_MAX_QUEUE_BYTES", 100_000)
    client = verdict.init(storage=sqlite_url)
    set_pragma(client.storage, "query_only = 1")
    for _ in range(20):
        CHAT.call(gpt, "A long page. " * 2000)
    kept, lost = counts(client)
    assert 2 <= kept <= 5 and kept + lost == 20
    set_pragma(client.storage, "query_only = 0")
    assert client.storage.flush() and len(client.storage.list_traces()) == kept
    assert f"Lost: {lost}." in warnings(caplog)[-1]


def test_a_postgres_connection_that_hangs(gpt):
    with ThrowawayPostgres() as server:
        client = verdict.init(storage=f"{server.url}?application_name=sdk")
        CHAT.call(gpt)
        assert client.storage.flush()
        frozen = run_sql(server.url, "SELECT pid FROM pg_stat_activity WHERE application_name = 'sdk'")
        for (backend,) in frozen:
            os.kill(backend, signal.SIGSTOP)
        try:
            CHAT.call(gpt)
            assert frozen and client.storage.flush() and len(client.storage.list_traces()) == 2
            verdict.shutdown()
        finally:
            for (backend,) in frozen:
                os.kill(backend, signal.SIGCONT)


def test_a_deletion_reaches_what_waits_on_disk(gpt, sqlite_url, verdict_cli):
    set_pragma(verdict.init(storage=sqlite_url).storage, "query_only = 1")
    CHAT.call(gpt, "Forget my parcel")
    verdict.shutdown()
    verdict_cli("delete", "--where", "parcel", "--yes", "--storage", sqlite_url)
    assert not waiting_files()
    verdict.init(storage=sqlite_url)
    verdict.shutdown()
    with open_storage(sqlite_url) as storage:
        assert storage.list_traces() == []


def test_a_backlog_is_stored_in_several_commits(sqlite_url):
    storage = verdict.init(storage=sqlite_url).storage
    set_pragma(storage, "query_only = 1")
    for _ in range(250):
        verdict.trace(len)([])
    set_pragma(storage, "query_only = 0")
    assert storage.flush() and len(storage.list_spans(limit=1000)) == 250
    assert storage._outbox._delivery.commits >= 3
