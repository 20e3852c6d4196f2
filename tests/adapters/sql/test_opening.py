"""A store that is not ours to change is refused, and left as it was."""

import asyncio
import sqlite3
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support.postgres import run_sql
from tests.support.records import TENANT, trace
from verdict.domain.errors import InputError, StoreRefusedError, StoreUnavailableError
from verdict.entrypoints.services import open_store

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


@pytest.mark.parametrize("journal", ["DELETE", "WAL", None])
async def test_a_file_that_is_not_ours(tmp_path, journal):
    path = tmp_path / "theirs.db"
    if journal:
        with closing(sqlite3.connect(path)) as theirs:
            theirs.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE traces (id)")
    else:
        path.write_text("model,prompt\n" * 100)
    before = path.read_bytes()
    with pytest.raises(StoreRefusedError, match="not a Verdict store"):
        await open_store(str(path)).open()
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


async def test_a_postgres_schema_that_is_not_ours(postgres_url):
    run_sql(postgres_url, "CREATE TABLE orders (id INT)")
    with pytest.raises(StoreRefusedError, match=r"'orders'.*legacy-store"):
        await open_store(postgres_url).open()
    assert [row[0] for row in run_sql(postgres_url, TABLES)] == ["orders"]


async def test_a_schema_from_a_newer_release(store, storage_url):
    async with store.database.write(TENANT) as tx:
        await tx.execute("INSERT INTO verdict_migrations VALUES (9999, 'future')")
    with pytest.raises(StoreRefusedError, match="newer release"):
        await open_store(storage_url).open()


async def test_a_database_that_is_not_utf8(postgres_server):
    name = f"ascii_{uuid.uuid4().hex}"
    run_sql(postgres_server, f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    url = urlsplit(postgres_server)._replace(path=f"/{name}").geturl()
    try:
        with pytest.raises(StoreRefusedError, match=r"SQL_ASCII.*UTF-8"):
            await open_store(url).open()
        assert run_sql(url, TABLES) == []
    finally:
        run_sql(postgres_server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize(
    "address",
    ["me:hunter2@{}/db", "{}/db?user=me@example&password=hunter2", "me@{}/db?password=a@hunter2"],
)
async def test_an_unreachable_server_is_named_without_its_password(refusing_port, address):
    with pytest.raises(StoreUnavailableError, match=r"127\.0\.0\.1") as raised:
        await open_store("postgresql://" + address.format(f"127.0.0.1:{refusing_port}")).open()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("password", ["hunter2?x", "hunter2?x=y", "12?hunter2", "a/hunter2"])
def test_a_password_that_is_not_escaped_is_not_named(password):
    assert open_store(f"postgresql://me:{password}@db/verdict").database.location == "postgresql://db/verdict"


async def test_a_busy_store_says_so(store, storage_url):
    impatient = open_store(storage_url, busy_seconds=0.05)
    async with store.database.write(TENANT):
        with pytest.raises(StoreUnavailableError):
            await impatient.ingest.store([trace()])
    assert await impatient.ingest.store([trace()]) == ["stored"]
    await impatient.close()


async def test_reading_creates_no_file(tmp_path):
    with pytest.raises(InputError, match="no store at"):
        await open_store(str(tmp_path / "typo.db"), create=False).open()
    assert not list(tmp_path.iterdir())


async def test_servers_that_start_together_migrate_once(storage_url):
    stores = [open_store(storage_url) for _ in range(6)]
    try:
        await asyncio.gather(*(each.ingest.store([trace(n)]) for n, each in enumerate(stores)))
        async with stores[0].database.read() as tx:
            assert len(await tx.fetch("SELECT 1 FROM traces")) == len(stores)
    finally:
        for each in stores:
            await each.close()


async def test_every_key_holds_the_tenant_so_that_tables_can_be_sharded(postgres_url):
    store = open_store(postgres_url)
    await store.open()
    await store.close()
    without = run_sql(
        postgres_url,
        """
        SELECT tablename::text FROM pg_indexes
        WHERE schemaname = current_schema() AND indexdef LIKE '%UNIQUE%' AND indexdef NOT LIKE '%tenant_id%'
        """,
    )
    assert {table for (table,) in without} == {
        "verdict_migrations",
        "legacy_drift_runs",
        "legacy_drift_signals",
        "api_keys",
        "sign_ins",
    }
