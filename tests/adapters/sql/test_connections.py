"""Poolers, hosted services' URLs, and what the SQLite driver asks of its library and its log."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest

import verdict
from tests.support.postgres import ThrowawayPgBouncer, run_sql
from tests.support.records import TENANT, trace
from tests.support.writing import save_records
from verdict.adapters.sql.database import write_steps
from verdict.adapters.sql.drivers.postgres_url import identity
from verdict.domain.errors import InputError, StoreRefusedError, StoreUnavailableError
from verdict.entrypoints.services import open_store


@pytest.mark.parametrize("is_other_process", [False, True])
async def test_a_long_write_lets_a_waiting_writer_in_between_its_steps(store, storage_url, is_other_process):
    other = open_store(storage_url) if is_other_process else store
    await other.open()
    waiting = []

    async def start_the_other(tx):
        waiting.append(asyncio.create_task(other.ingest.store([trace(1)])))

    async def count_traces(tx):
        await asyncio.sleep(0 if waiting[0].done() else 0.01)
        return (await tx.fetch("SELECT COUNT(*) FROM traces"))[0][0]

    counts = await write_steps(store.database, TENANT, [start_the_other, *[count_traces] * 300])
    await waiting[0]
    await other.close()
    assert counts[-1] == 1


async def test_a_long_write_that_nobody_waits_for_is_one_transaction(store, ingest):
    async def add(number, tx):
        await save_records(tx, TENANT, [ingest.prepare(trace(number))])

    async def fail(tx):
        raise OverflowError

    with pytest.raises(OverflowError):
        await write_steps(store.database, TENANT, [partial(add, 1), partial(add, 2), fail])
    assert await store.explore.count(TENANT, "") == 0


@pytest.fixture
def pooled_url(postgres_server, postgres_url):
    with ThrowawayPgBouncer(postgres_server, connections=3) as pooler:
        yield f"{pooler.url}?search_path={postgres_url.rpartition('=')[2]}"


async def test_postgres_clients_share_a_poolers_connections_and_leave_nothing_on_them(pooled_url):
    async def work(first):
        store = open_store(pooled_url)
        for number in range(first, first + 5):
            await store.ingest.store([trace(number)])
            async with store.database.read() as tx:
                async for rows in tx.stream("SELECT trace_id FROM traces WHERE tenant_id = ?", TENANT):
                    assert f"t{number}" in [each for (each,) in rows]
                    assert await tx.fetch("SELECT 1 FROM messages WHERE id IN ?", [0]) == []
        await store.close()

    await asyncio.gather(*map(work, range(0, 25, 5)))
    assert run_sql(pooled_url, "SELECT COUNT(*) FROM traces")[0][0] == 25
    left = (
        "SELECT current_schema(), current_setting('lock_timeout'), current_setting('plan_cache_mode'), "
        "(SELECT COUNT(*) FROM pg_prepared_statements), "
        "(SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"
    )
    for _ in range(3):
        assert tuple(run_sql(pooled_url.partition("?")[0], left)[0]) == ("public", "0", "auto", 0, 0)


async def test_postgres_writers_take_turns_behind_a_pooler(pooled_url):
    first, second = open_store(pooled_url), open_store(pooled_url, busy_seconds=0.5)
    async with first.database.write(TENANT):
        with pytest.raises(StoreUnavailableError, match="lock timeout"):
            await second.ingest.store([trace()])
    await first.close()
    await second.close()


def test_the_sdk_and_the_commands_behind_a_postgres_pooler(pooled_url, verdict_cli):
    storage = verdict.init(storage=pooled_url).storage
    try:
        with verdict.agent_run(name="refunds") as run, run.turn(user_input="Hello"):
            storage.insert_trace(verdict.Trace(prompt_redacted="Where is my parcel?"))
    finally:
        verdict.shutdown()
    assert [len(verdict_cli.export(kind, pooled_url)) for kind in ("traces", "runs")] == [1, 1]
    verdict_cli("report", "--storage", pooled_url)
    verdict_cli("delete", "--where", "parcel", "--yes", "--storage", pooled_url)
    assert verdict_cli.export("traces", pooled_url) == []


@pytest.mark.parametrize(
    "options",
    [
        "search_path={}&connect_timeout=30&channel_binding=prefer&keepalives_idle=5",
        "schema={}&pgbouncer=true&connection_limit=1",
        "options=-c%20search_path%3D{}%20--statement-timeout%3D90s&sslmode=prefer",
    ],
)
async def test_postgres_options_of_other_drivers(options, postgres_url):
    address, _, schema = postgres_url.rpartition("search_path=")
    store = open_store(address + options.format(schema))
    await store.ingest.store([trace()])
    await store.close()
    assert len(run_sql(postgres_url, "SELECT 1 FROM traces")) == 1
    assert identity(address + options.format(schema)) == identity(postgres_url) != identity(address)


@pytest.mark.parametrize(
    "option", ["channel_binding=require", "connect_timeout=soon", "colour=blue", "statement_timeout=x'y"]
)
async def test_a_postgres_option_that_cannot_be_honoured_is_refused_by_name(option, postgres_url):
    with pytest.raises(InputError, match=option.partition("=")[0]) as refusal:
        await open_store(f"{postgres_url}&{option}").open()
    assert "\n" not in str(refusal.value)


def test_a_stores_identity_survives_a_new_password():
    assert identity("postgresql://ada:old@db/verdict") == identity("postgres://ada:new@db/verdict")
    assert identity("postgresql://ada@db/verdict") != identity("postgresql://ada@db/other")


async def test_an_old_sqlite_is_refused_before_a_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 36, 0))
    with pytest.raises(StoreRefusedError, match=r"SQLite 3\.36\.0, and Verdict needs 3\.37"):
        await open_store(str(tmp_path / "verdict.db")).open()
    assert not list(tmp_path.iterdir())


async def test_the_sqlite_log_shrinks_after_a_long_read(tmp_path):
    store, log = open_store(str(tmp_path / "verdict.db")), tmp_path / "verdict.db-wal"
    async with store.database.write(TENANT) as tx:
        await tx.execute("CREATE TABLE ballast (bytes BLOB)")

    async def write(megabytes):
        async with store.database.write(TENANT) as tx:
            await tx.execute("INSERT INTO ballast VALUES (zeroblob(?))", megabytes * 2**20)

    async with store.database.read() as tx:
        await tx.fetch("SELECT * FROM ballast")
        await write(48)
    assert log.stat().st_size > 48 * 2**20
    await write(0)
    await write(0)
    assert log.stat().st_size <= 36 * 2**20
    await store.close()


async def test_a_wait_for_sqlites_lock_does_not_hold_up_the_loop(tmp_path):
    store = open_store(str(tmp_path / "verdict.db"), blocking=True)
    await store.open()
    with closing(sqlite3.connect(tmp_path / "verdict.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.01, rival.rollback)
        assert await store.ingest.store([trace()]) == ["stored"]
    await store.close()
