import os

import pytest

from tests.support.records import trace
from tests.support.writing import save_records
from verdict.entrypoints.services import open_store

ROWS_READ = """
    SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relname ~ '^(traces|messages)'
"""


async def test_a_write_reads_no_whole_tenant_in_a_young_store_or_for_a_new_tenant(postgres_url):
    store = open_store(postgres_url, max_pool=1)
    ingest = store.ingest
    for tenant_id, batches in (("first", 6), ("second", 2)):
        for batch in range(batches):
            await ingest.store(map(trace, range(100 * batch, 100 * batch + 100)), tenant_id)
        async with store.database.write(tenant_id) as tx:
            ((before,),) = await tx.fetch(ROWS_READ)
            await save_records(tx, tenant_id, [ingest.prepare(trace(n), tenant_id) for n in (5, 5000)])
            ((after,),) = await tx.fetch(ROWS_READ)
        assert 0 < after - before < 100, tenant_id
    await store.close()


@pytest.mark.skipif(bool(os.environ.get("VERDICT_TEST_PGBOUNCER")), reason="A pooler keeps no statements")
async def test_a_read_is_planned_for_its_own_values_however_often_it_is_made(postgres_url):
    store = open_store(postgres_url, max_pool=1)
    query = "SELECT id FROM messages WHERE tenant_id = ?"
    async with store.database.read() as tx:
        for _ in range(10):
            await tx.fetch(query, "first")
        plans = await tx.fetch(
            "SELECT custom_plans, generic_plans FROM pg_prepared_statements WHERE statement = ?",
            query.replace("?", "$1"),
        )
    assert [tuple(each) for each in plans] == [(10, 0)]
    await store.close()
