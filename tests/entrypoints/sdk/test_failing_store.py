"""Whatever happens to the store, the application gets its answers, and every record is stored or counted."""

import socket
import sqlite3
from contextlib import closing

import openai
import pytest

import verdict
from tests.support.calls import CHAT, read
from tests.support.postgres import run_sql
from tests.support.providers import Answer
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.storage import BufferedStorage, SQLiteStorage

BOTH_MODES = pytest.mark.parametrize("buffered", [False, True], ids=["committed", "buffered"])


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr("verdict.entrypoints.sdk.stores._BUSY_SECONDS", 0.05)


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


def set_pragma(storage, setting):
    """SQLite's own switches for a full and a read-only file, which also bind a test that runs as root."""

    async def apply(store):
        await store.open()
        await store._writer.execute(f"PRAGMA {setting}")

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
    assert counts(client) == (0, 4)
    assert 1 <= len(warnings(caplog)) <= 3 and "hunter" not in caplog.text


def test_a_store_that_does_not_answer_is_waited_for_once(gpt, monkeypatch, caplog):
    monkeypatch.setattr("verdict.entrypoints.sdk.outbox.WAIT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = verdict.init(storage=f"postgresql://ada@127.0.0.1:{silent.getsockname()[1]}/verdict")
        for _ in range(3):
            CHAT.call(gpt)
        assert client.runtime_metrics.snapshot()["capture"]["failures"] == 1
        verdict.shutdown()
    assert counts(client) == (0, 3)


def test_a_full_queue_drops_and_a_run_falls_back_to_standalone_traces(gpt, tmp_path):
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
