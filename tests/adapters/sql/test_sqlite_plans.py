import pytest

from verdict.adapters.sql.traces.filters import condition
from verdict.domain.traces.filters import parse_filter
from verdict.entrypoints.services import open_store


@pytest.mark.parametrize(
    ("query", "index"),
    [
        ("session_id=s", "traces_by_session"),
        ("agent_run_id=r", "traces_by_run"),
        ("trace_id=t", "traces_by_trace_id"),
        ("refund", "traces_by_content"),
        ("request_model=m", "PRIMARY KEY"),
        ("started_at>2026-01-01", "traces_by_time"),
    ],
)
async def test_a_narrow_filter_uses_its_index_and_a_wide_one_reads_in_order(sqlite_url, query, index):
    store = open_store(sqlite_url)
    matching = condition(store.database.dialect, "acme", parse_filter(query))
    async with store.database.read() as tx:
        plan = await tx.fetch(
            f"EXPLAIN QUERY PLAN SELECT * FROM traces t WHERE {matching.text}", *matching.params
        )
    await store.close()
    assert index in plan[0][-1]
    assert not [step for *_, step in plan if "BLOOM FILTER" in step]
