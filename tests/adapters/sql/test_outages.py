"""However PostgreSQL goes away, callers see StoreUnavailableError, and the same store works again after."""

import asyncio
import os
import random
import signal
from contextlib import suppress

import asyncpg
import pytest

from tests.support.postgres import ThrowawayPostgres
from tests.support.records import TENANT, trace
from verdict.domain.errors import StoreUnavailableError
from verdict.entrypoints.services import open_store


@pytest.fixture(scope="module")
def server():
    with ThrowawayPostgres() as own:
        yield own


@pytest.fixture
async def store(server):
    opened = open_store(server.url)
    yield opened
    await opened.close()


async def cut_connections(url):
    connection = await asyncpg.connect(url)
    await connection.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'"
    )
    await connection.close()


async def test_a_restart_in_the_middle_of_a_write(server, store, caplog):
    with pytest.raises(StoreUnavailableError):
        async with store.database.write(TENANT) as tx:
            await tx.execute("INSERT INTO ingest_receipts VALUES ('t', 'b', 'p', 0, '')")
            server.stop()
    try:
        with pytest.raises(StoreUnavailableError):
            await store.ingest.store([trace()])
    finally:
        server.start()
    async with store.database.read() as tx:
        assert await tx.fetch("SELECT * FROM ingest_receipts") == []
    assert caplog.messages == []


@pytest.mark.parametrize("pause", [0, 0.05])
async def test_a_connection_cut_in_the_middle_of_a_stream(server, store, pause):
    with pytest.raises(StoreUnavailableError):
        async with store.database.read() as tx:
            async for _ in tx.stream("SELECT generate_series(1, 100000)"):
                await cut_connections(server.url)
                await asyncio.sleep(pause)


async def test_a_write_that_is_cancelled_during_an_outage_ends_as_cancelled(server, store):
    inside = asyncio.Event()

    async def write():
        async with store.database.write(TENANT):
            inside.set()
            await asyncio.Future()

    writer = asyncio.create_task(write())
    await inside.wait()
    await cut_connections(server.url)
    writer.cancel()
    await asyncio.wait([writer])
    assert writer.cancelled()


async def test_connections_cut_at_any_moment(server, store):
    ingest, chance, acknowledged, cuts = store.ingest, random.Random(1), set(), iter(range(40))

    async def write(number):
        while True:
            with suppress(StoreUnavailableError):
                await ingest.store([trace(number)])
                acknowledged.add(f"t{number}")
                number += 4

    await ingest.store([trace(-1)])
    async with asyncio.TaskGroup() as group:
        writers = [group.create_task(write(first)) for first in range(4)]
        for _ in cuts:
            await asyncio.sleep(chance.uniform(0, 0.08))
            await cut_connections(server.url)
        for writer in writers:
            writer.cancel()
    await store.close()
    async with store.database.read() as tx:
        assert acknowledged | {"t-1"} <= {each for (each,) in await tx.fetch("SELECT trace_id FROM traces")}


async def test_a_connection_that_hangs_is_given_up_for_a_new_one(server, monkeypatch):
    monkeypatch.setattr("verdict.adapters.sql.drivers.postgres._GRACE_SECONDS", 0.2)
    store = open_store(server.url, busy_seconds=1, max_pool=1)
    async with store.database.read() as tx:
        ((backend,),) = await tx.fetch("SELECT pg_backend_pid()")
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(StoreUnavailableError, match="did not answer"):
            await store.ingest.store([trace(7001)])
        assert await store.ingest.store([trace(7001)]) == ["stored"]
        await store.close()
    finally:
        os.kill(backend, signal.SIGCONT)
