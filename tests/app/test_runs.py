from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.analysis import analyze_agent_run
from verdict.domain.errors import InputError
from verdict.domain.runs.views import RunFilter, Total

BROKEN = event("tool_result", "failed")


@pytest.fixture
def runs(store):
    return store.runs


async def analysis_of(runs, run_id="r1"):
    return (await runs.run(TENANT, run_id)).row.analysis


async def all_pages(read, *args, size):
    page = await read(TENANT, *args, size)
    items = page.items
    while page.next:
        page = await read(TENANT, *args, size, str(page.next))
        items += page.items
    return items


async def test_a_run_that_has_ended_is_stored_with_its_findings(ingest, runs):
    bundle = run(turn(BROKEN, event("outcome", name="resolved", value=True)))
    await ingest.store([bundle])
    assert await analysis_of(runs) == analyze_agent_run(bundle)

    await ingest.store([run(turn(BROKEN, BROKEN, BROKEN))])
    assert (await analysis_of(runs)).metrics.tool_errors == 3


async def test_an_imported_run_has_findings_even_if_its_source_shows_no_end(ingest, runs):
    bundle = run(turn(BROKEN), status="unknown")
    await ingest.store([replace(bundle, session=replace(bundle.session, source_kind="codex"))])
    assert await analysis_of(runs) == analyze_agent_run(bundle)


async def test_an_open_run_is_not_analysed_until_the_use_case_runs(store, ingest, runs):
    await ingest.store([run(turn(BROKEN), run_id=f"r{n}", status="unknown") for n in range(3)])
    assert await analysis_of(runs) is None
    assert (await runs.totals(TENANT)).not_analysed == 3

    assert [await runs.analyse(TENANT) for _ in range(2)] == [3, 0]
    assert [each.code for each in (await analysis_of(runs)).findings] == ["tool_error", "run_status_unknown"]

    await ingest.store([run(turn(BROKEN, BROKEN), status="unknown")])
    assert await analysis_of(runs) is None


async def test_an_analysis_of_a_run_that_changed_meanwhile_is_not_kept(store, ingest, runs):
    snapshots = store.run_repository
    await ingest.store([run(turn(), status="unknown")])
    ((stale,),) = [batch async for batch in snapshots.unanalysed(TENANT)]
    await ingest.store([run(turn(BROKEN), status="unknown")])
    assert await snapshots.save_analyses(TENANT, [(stale.revision, analyze_agent_run(stale.bundle))]) == 0
    assert await analysis_of(runs) is None


async def test_pages_filters_and_totals(ingest, runs):
    await ingest.store(
        run(
            turn(*[BROKEN] * (n % 3 == 0)),
            run_id=f"r{n}",
            started_at=START + timedelta(minutes=n // 2),
            status="failed" if n == 4 else "completed",
            agent_name="billing" if n % 2 else "support",
        )
        for n in range(7)
    )
    await ingest.store([run(turn(BROKEN), run_id="theirs", tenant_id="other")])

    async def ids(**where):
        return [row.run.run_id for row in await all_pages(runs.page, RunFilter(**where), size=2)]

    assert await ids() == ["r6", "r5", "r4", "r3", "r2", "r1", "r0"]
    assert await ids(finding="tool_error") == ["r6", "r3", "r0"]
    assert await ids(finding="tool_error", agent_name="billing") == ["r3"]
    assert await ids(status="failed") == ["r4"]
    assert await ids(since=START + timedelta(minutes=1), until=START + timedelta(minutes=2)) == ["r3", "r2"]
    totals = await runs.totals(TENANT)
    assert (totals.runs, totals.analysed, totals.by_status) == (7, 7, {"completed": 6, "failed": 1})
    assert [(each.code, each.severity, each.runs) for each in totals.findings] == [("tool_error", "error", 3)]
    assert (await runs.totals(TENANT, RunFilter(finding="tool_error", agent_name="support"))).runs == 2
    assert await runs.agent_names(TENANT) == {"support": 4, "billing": 3}
    assert await runs.run(TENANT, "theirs") is None
    assert await runs.run(TENANT, "\0") is None


@pytest.mark.parametrize("where", [{"status": "ok"}, {"finding": "tool_errors"}, {"agent_name": "\0"}])
def test_a_filter_that_could_match_nothing_says_so(where):
    with pytest.raises(InputError):
        RunFilter(**where)


async def test_one_run_with_its_children_and_partial_tokens(ingest, runs):
    parent = run(turn(BROKEN, input_tokens=10, output_tokens=1), turn(input_tokens=5))
    tags = {"verdict.agent_run_id": "r1"}
    calls = [trace(0, tags=tags, cost_usd=0.25), trace(1, tags=tags)]
    await ingest.store([parent, run(run_id="child", parent_run_id="r1"), *calls])

    detail = await runs.run(TENANT, "r1")
    row = detail.row
    assert (row.source_kind, row.request_preview) == ("verdict_sdk", "Request 0")
    assert (row.turns, row.events, row.children) == (2, 1, 1)
    assert (row.tokens.input_tokens, row.tokens.input_tokens.partial) == (Total(15, 2, 2), False)
    assert (row.tokens.output_tokens, row.tokens.output_tokens.partial) == (Total(1, 1, 2), True)
    assert row.tokens.total_tokens.value is None
    assert row.calls.cost_usd == Total(0.25, 1, 2)
    assert [(each.run.run_id, each.turns) for each in detail.children.items] == [("child", 0)]
    witnesses = row.analysis.findings[0].evidence_event_ids
    assert await runs.evidence(TENANT, "r1", witnesses) == list(parent.events)


async def test_an_embedding_does_not_make_the_output_partial(ingest, runs):
    tags = {"verdict.agent_run_id": "r1"}
    embedding = trace(0, tags=tags, operation="embeddings", input_tokens=8, output_tokens=None)
    await ingest.store([run(turn()), embedding, trace(1, tags=tags, output_tokens=20)])
    assert (await runs.run(TENANT, "r1")).row.calls.output_tokens == Total(20, 2, 2)


async def test_a_sum_of_counts_that_their_source_calls_partial_is_partial(ingest, runs):
    turns = (turn(input_tokens=5, token_usage_basis=basis) for basis in ("complete", "partial", "uncertain"))
    tags = {"verdict.agent_run_id": "r1", "verdict.token_usage": "partial"}
    await ingest.store([run(*turns), trace(input_tokens=5, tags=tags)])
    row = (await runs.run(TENANT, "r1")).row
    total = row.tokens.input_tokens
    assert row.calls.input_tokens == Total(5, 1, 1, doubtful=1)
    assert (total, total.partial) == (Total(15, 3, 3, doubtful=2), True)


async def test_timelines_page_through_repeated_sequence_numbers(ingest, runs):
    bundle = run(turn(*[BROKEN] * 9), turn(), turn(BROKEN))
    events = tuple(replace(each, sequence=each.sequence // 5) for each in bundle.events)
    await ingest.store([replace(bundle, events=events)])
    turns = await all_pages(runs.turns, "r1", size=2)
    assert [(each.turn.turn_id, each.events) for each in turns] == [("u0", 9), ("u1", 0), ("u2", 1)]
    assert await all_pages(runs.events, "r1", "u0", size=2) == list(events[:9])
    assert (await runs.events("other", "r1", "u0")).items == []
