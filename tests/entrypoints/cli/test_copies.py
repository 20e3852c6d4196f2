"""`verdict backup` and `verdict migrate-store`."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.postgres import run_sql
from tests.support.records import TENANT, bundle, trace
from verdict.adapters.sql.backup import migrate_store
from verdict.domain.scores.model import DimensionScore, Judgment
from verdict.domain.traces.model import SpanRecord
from verdict.domain.values import Verdict
from verdict.entrypoints.cli.running import with_services
from verdict.storage import SQLiteStorage

KINDS = ("traces", "judgments", "runs")


def fill(url, *records):
    with_services(url, lambda store: store.ingest.store(records), create=True)


def exported(verdict_cli, url, *args):
    return {kind: verdict_cli.export(kind, url, "--tenant-id", TENANT, *args) for kind in KINDS}


def found(verdict_cli, url, words, tenant=TENANT):
    return [
        each["trace_id"]
        for each in verdict_cli.export("traces", url, "--tenant-id", tenant, "--where", words)
    ]


@pytest.fixture
def source(sqlite_url):
    fill(
        sqlite_url,
        trace(1, prompt_redacted="Wo ist mein Päckchen? " * 50, tags={"region": "eu"}, cost_usd=0.1),
        trace(2, raw_messages=[{"role": "user", "content": [{"type": "text", "text": "a nested parcel"}]}]),
        trace(3, tenant_id="other", prompt_redacted="another parcel"),
        Judgment(trace_id="t1", tenant_id=TENANT, dimensions=[DimensionScore("helpful", Verdict.PASS)]),
        SpanRecord(trace_id="t1", tenant_id=TENANT),
        bundle(),
    )
    return sqlite_url


def test_a_backup_beside_a_writer_is_a_whole_store(source, tmp_path, verdict_cli):
    copy, writing, done = tmp_path / "new folder" / "it's a copy.db", threading.Event(), threading.Event()

    def write():
        with SQLiteStorage(tmp_path / "verdict.db") as storage:
            for number in range(100, 100_000):
                storage.insert_trace(trace(number))
                writing.set()
                if done.is_set():
                    return

    writer = threading.Thread(target=write)
    writer.start()
    writing.wait(10)
    try:
        result = verdict_cli.json("backup", copy, "--storage", source, "--json")
    finally:
        done.set()
        writer.join()

    assert list(copy.parent.iterdir()) == [copy]
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("SELECT SUM(calls) FROM daily_totals").fetchall() == [(result["traces"],)]
    assert len(verdict_cli.export("traces", copy, "--tenant-id", TENANT)) + 1 == result["traces"] > 3
    assert found(verdict_cli, copy, "Päckchen") == ["t1"]


def test_a_backup_destroys_nothing(source, postgres_url, tmp_path, verdict_cli):
    copy = tmp_path / "copy.db"
    copy.write_text("precious")
    assert "--overwrite" in verdict_cli("backup", copy, "--storage", source, exit_code=2).stderr
    itself = verdict_cli("backup", tmp_path / "verdict.db", "--overwrite", "--storage", source, exit_code=2)
    assert "itself" in itself.stderr
    for wrong in (tmp_path / "missing.db", postgres_url, "memory://", __file__):
        verdict_cli("backup", copy, "--overwrite", "--storage", wrong, exit_code=2)
    assert copy.read_text() == "precious"

    verdict_cli("backup", copy, "--overwrite", "--storage", source)
    assert exported(verdict_cli, copy) == exported(verdict_cli, source)


def test_a_moved_store_reads_searches_and_grows_as_before(source, postgres_url, verdict_cli):
    assert verdict_cli.json("migrate-store", source, postgres_url, "--json")["rows"]["traces"] == 3
    assert exported(verdict_cli, postgres_url) == exported(verdict_cli, source)
    assert found(verdict_cli, postgres_url, "parcel") == ["t2"]
    assert found(verdict_cli, postgres_url, "parcel", "other") == ["t3"]
    assert found(verdict_cli, postgres_url, "tags.region=eu") == ["t1"]

    fill(postgres_url, trace(0))
    ((newest,),) = run_sql(postgres_url, "SELECT trace_id FROM traces ORDER BY id DESC LIMIT 1")
    assert newest == "t0"
    assert "already has rows" in verdict_cli("migrate-store", source, postgres_url, exit_code=2).stderr


def test_no_table_or_column_is_left_behind(sqlite_url, postgres_url, tmp_path, verdict_cli):
    """PostgreSQL's own catalogue says what there is to fill. One value for each type satisfies every key."""
    fill(sqlite_url)
    fill(postgres_url)
    values = {"text": "{}", "jsonb": "{}", "bytea": b"\0", "double precision": 0.5}
    tables = {}
    for table, column, kind in run_sql(
        postgres_url,
        "SELECT table_name, column_name, data_type FROM information_schema.columns "
        "WHERE table_schema = current_schema() AND table_name NOT IN ('verdict_migrations', 'message_words')",
    ):
        tables.setdefault(table, {})[column] = values.get(kind, 1)
    with closing(sqlite3.connect(tmp_path / "verdict.db")) as connection, connection:
        for table, row in tables.items():
            marks = ", ".join("?" * len(row))
            connection.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", list(row.values()))

    verdict_cli("migrate-store", sqlite_url, postgres_url)

    assert {"traces", "ingest_receipts"} < tables.keys()
    for table, row in tables.items():
        assert list(map(dict, run_sql(postgres_url, f"SELECT * FROM {table}"))) == [row], table


def test_an_interrupted_move_leaves_the_target_empty(source, postgres_url, verdict_cli):
    def fail_at_the_end(part, rows):
        if part == "the search index":
            raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        asyncio.run(migrate_store(source, postgres_url, fail_at_the_end))
    assert run_sql(postgres_url, "SELECT * FROM traces") == []
    verdict_cli("migrate-store", source, postgres_url)


def test_a_write_during_the_move_is_reported(source, postgres_url, tmp_path):
    with SQLiteStorage(tmp_path / "verdict.db") as storage:
        done = asyncio.run(migrate_store(source, postgres_url, lambda *_: storage.insert_trace(trace(9))))
    assert (done.source_changed, done.rows["traces"]) == (True, 3)
