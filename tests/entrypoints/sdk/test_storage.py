import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT, trace
from verdict.domain.errors import InputError, StoreRefusedError, StoreUnavailableError
from verdict.schema import Judgment, JudgmentStatus, SpanRecord
from verdict.storage import BufferedStorage, InMemoryStorage, PostgresStorage, SQLiteStorage


@pytest.fixture(params=["sqlite", "postgres", "memory", "buffered"])
def storage(request, tmp_path):
    match request.param:
        case "postgres":
            opened = PostgresStorage(request.getfixturevalue("postgres_url"), max_pool=2)
        case "memory":
            opened = InMemoryStorage()
        case kind:
            opened = SQLiteStorage(tmp_path / "verdict.db")
            opened = BufferedStorage(opened, flush_interval=60) if kind == "buffered" else opened
    with opened:
        yield opened


def ids(records, field="trace_id"):
    return [getattr(each, field) for each in records]


def test_traces(storage):
    for each in (trace(0, cluster_id="c"), trace(2), trace(1, tenant_id="other"), trace(3, tenant_id=None)):
        storage.insert_trace(each)
    storage.insert_trace(trace(2, response_redacted="Mail ada@example.org"))
    assert storage.get_trace("t0") == trace(0, cluster_id="c")
    assert storage.get_trace("t2").response_redacted == "Mail <EMAIL>"
    assert ids(storage.list_traces()) == ["t3", "t2", "t1", "t0"]
    assert ids(storage.list_traces(limit=2)) == ["t3", "t2"]
    assert ids(storage.list_traces(tenant_id=TENANT)) == ["t2", "t0"]
    assert ids(storage.list_traces(cluster_id="c")) == ["t0"]
    assert storage.trace_exists("t1") and not storage.trace_exists("t1", tenant_id=TENANT)
    assert storage.get_trace("absent") is storage.get_trace("\0") is None

    storage.insert_trace(trace(0, tenant_id="other"))
    with pytest.raises(InputError, match="tenant_id="):
        storage.get_trace("t0")
    assert storage.get_trace("t0", tenant_id="other").cluster_id is None
    with pytest.raises(InputError, match="input_tokens"):
        storage.insert_trace(trace(input_tokens=-1))
    with pytest.raises(InputError, match="limit"):
        storage.list_traces(limit=-1)


def test_judgments_and_spans(storage):
    def judgment(number, trace_id, evaluator="a", **fields):
        return Judgment(
            f"j{number}", trace_id, START + timedelta(hours=number), evaluator_fingerprint=evaluator, **fields
        )

    storage.insert_trace(trace(0, cluster_id="c"))
    storage.insert_trace(trace(1))
    failed = judgment(3, "t1", status=JudgmentStatus.ERROR)
    for each in (judgment(0, "t0"), judgment(1, "t0"), judgment(2, "t0", "b"), failed):
        storage.insert_judgment(each)
    with pytest.raises(InputError, match="stored first"):
        storage.insert_judgment(judgment(4, "absent"))
    assert storage.list_judgments_for_trace("t1") == [replace(failed, tenant_id=TENANT)]
    assert ids(storage.list_judgments_for_trace("t0", limit=2), "judgment_id") == ["j2", "j1"]
    since = storage.list_judgments_for_cluster("c", since_iso="2026-12-01T11:00:00+01:00")
    assert ids(since, "judgment_id") == ["j2", "j1"] and len(storage.list_judgments_for_cluster("c")) == 3
    assert ids(storage.list_latest_judgments_for_evaluator(TENANT, "a"), "judgment_id") == ["j3", "j1"]
    assert storage.list_latest_judgments_for_evaluator("other", "a") == []
    assert storage.has_completed_judgment("t0", "a") and not storage.has_completed_judgment("t1", "a")

    storage.insert_span(SpanRecord(name="step", trace_id="t0"))
    assert [(each.name, each.tenant_id) for each in storage.list_spans(trace_id="t0")] == [("step", TENANT)]
    assert storage.list_drift_signals() == [] and storage.get_latest_drift_run_snapshot("a") is None


def test_threads_share_a_storage_until_it_is_closed(storage):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(storage.insert_trace, map(trace, range(40))))
    assert len(storage.list_traces()) == 40
    workers = sum(each.name == "verdict" for each in threading.enumerate())
    storage.close()
    storage.close()
    assert sum(each.name == "verdict" for each in threading.enumerate()) == workers - 1
    assert storage.flush() is True
    for use in (storage.list_traces, lambda: storage.insert_trace(trace())):
        with pytest.raises(StoreUnavailableError, match="closed"):
            use()


def test_flush_is_a_barrier_and_close_drains(tmp_path):
    path = tmp_path / "verdict.db"
    buffered = BufferedStorage(SQLiteStorage(path), flush_interval=60, batch_size=7, max_queue=10)
    with SQLiteStorage(path) as other, closing(sqlite3.connect(path)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        buffered.insert_trace(trace(0, response_redacted="first"))
        buffered.insert_trace(trace(0, response_redacted="second"))
        assert buffered.flush(timeout=0.05) is False
        rival.rollback()
        assert buffered.flush() is True
        assert other.get_trace("t0").response_redacted == "second"
        for number in range(50):
            buffered.insert_trace(trace(number))
        buffered.close()
        assert len(other.list_traces()) == 50


def test_a_database_of_someone_else_is_refused(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(StoreRefusedError, match="legacy-store"):
        SQLiteStorage(path)
    assert path.read_bytes() == before


def test_a_storage_that_is_dropped_unclosed_loses_nothing_and_leaves_no_thread(tmp_path):
    before = set(threading.enumerate())
    BufferedStorage(SQLiteStorage(tmp_path / "verdict.db"), flush_interval=60).insert_trace(trace())
    assert set(threading.enumerate()) <= before
    assert SQLiteStorage(tmp_path / "verdict.db").trace_exists("t0")
