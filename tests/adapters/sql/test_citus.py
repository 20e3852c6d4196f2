"""What only Citus does. With VERDICT_TEST_CITUS_URL set, `pytest -k citus` also runs every storage test on it."""

import shutil
from contextlib import asynccontextmanager

import pytest

from tests.support.postgres import run_sql
from tests.support.records import TENANT, trace
from verdict.adapters.sql import migrate
from verdict.adapters.sql.drivers import citus
from verdict.entrypoints.services import open_store

GROUPS = """
    SELECT c.table_name, p.colocationid FROM information_schema.columns c
    LEFT JOIN pg_dist_partition p ON p.logicalrelid = format('%I.%I', c.table_schema, c.table_name)::regclass
    WHERE c.table_schema = current_schema() AND c.column_name = 'tenant_id'
"""
LATER_MIGRATION = """
    CREATE TABLE remarks (
        tenant_id TEXT NOT NULL, trace_row BIGINT NOT NULL, PRIMARY KEY (tenant_id, trace_row),
        FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
    );
    INSERT INTO remarks SELECT tenant_id, id FROM traces;
    ALTER TABLE remarks ADD COLUMN remark TEXT;
    UPDATE remarks SET remark = (
        SELECT t.trace_id FROM traces t WHERE t.tenant_id = remarks.tenant_id AND t.id = remarks.trace_row
    );
    CREATE INDEX remarks_by_text ON remarks (tenant_id, remark);
"""


@pytest.fixture
def opened(empty_citus_url):
    @asynccontextmanager
    async def open_and_close(options=""):
        store = open_store(empty_citus_url + options)
        try:
            yield store
        finally:
            await store.close()

    return open_and_close


def assert_all_in_one_group(url):
    groups = dict(map(tuple, run_sql(url, GROUPS)))
    assert "traces" in groups and set(groups.values()) == {groups["traces"]} != {None}, groups


async def test_an_earlier_store_and_a_later_table_are_distributed(
    opened, empty_citus_url, tmp_path, monkeypatch
):
    async def is_installed(tx):
        return False

    with monkeypatch.context() as earlier:
        earlier.setattr(citus, "is_installed", is_installed)
        async with opened() as store:
            await store.ingest.store([trace(1), trace(2), trace(3, tenant_id="other")])
    assert {group for _, group in run_sql(empty_citus_url, GROUPS)} == {None}

    async with opened() as store:
        assert await store.explore.count(TENANT, "question") == 2
    assert_all_in_one_group(empty_citus_url)
    assert run_sql(empty_citus_url, "SELECT pg_relation_size('messages')")[0][0] == 0

    monkeypatch.setattr(migrate, "_FOLDER", shutil.copytree(migrate._FOLDER, tmp_path / "migrations"))
    (migrate._FOLDER / "9999_remarks.sql").write_text(LATER_MIGRATION)
    async with opened() as store:
        await store.retention.delete_trace(TENANT, "t1")
    assert_all_in_one_group(empty_citus_url)
    assert sorted(remark for (remark,) in run_sql(empty_citus_url, "SELECT remark FROM remarks")) == [
        "t2",
        "t3",
    ]


async def test_a_tenants_work_stays_on_one_node_and_a_deletion_rewrites_its_files(opened, empty_citus_url):
    def files():
        command = "'SELECT pg_relation_filenode(%1$L) WHERE pg_relation_size(%1$L) > 0'"
        placements = f"run_command_on_placements('messages', {command})"
        return {file for (file,) in run_sql(empty_citus_url, f"SELECT result FROM {placements}") if file}

    async with opened() as store:
        await store.open()
    assert_all_in_one_group(empty_citus_url)
    async with opened("&options=-c%20citus.multi_task_query_log_level%3Derror") as store:
        await store.ingest.store(trace(number) for number in range(20))
        assert await store.explore.count(TENANT, "question evaluation=not_evaluated") == 20
        assert await store.explore.facets(TENANT, "question")
        assert (await store.reports.report(TENANT, None)).total.calls == 20
        before = files()
        await store.retention.delete_trace(TENANT, "t1")
        assert (await store.retention.scrub(compact=True)).name == "DONE"
    assert before and before.isdisjoint(files())


def test_a_statement_is_given_its_tenant_only_if_it_names_one():
    joined = "SELECT (SELECT 1 FROM b WHERE b.tenant_id = a.tenant_id) FROM a"
    assert citus.routed(joined) == joined
    assert "b.tenant_id = $12" in citus.routed(f"{joined} WHERE a.id = $1 AND a.tenant_id = $12")
