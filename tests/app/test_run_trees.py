"""Runs that are opened again, and runs with subagents."""

from contextlib import suppress

import pytest

import verdict
from tests.support.agent_sdk import stored
from tests.support.forms import at_this_machine
from tests.support.records import TENANT, trace
from tests.support.runs import event, run, turn
from verdict.analysis import analyze_agent_run
from verdict.domain.traces.model import AGENT_RUN_TAG
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.services import open_store


def attempt(*requests, fails=False):
    with suppress(KeyError), verdict.agent_run(name="a", external_id="job-1") as opened:
        for request in requests:
            with opened.turn(user_input=request) as each:
                each.set_output("Done")
        if fails:
            raise KeyError
    return opened


def assert_both_attempts(bundle):
    turns = [(each.sequence, each.user_request_redacted) for each in bundle.turns]
    assert turns == list(enumerate(["one", "two", "three", "four"]))
    assert bundle.run.started_at <= bundle.turns[0].started_at
    assert (bundle.run.status, [each.status for each in bundle.run.attempts]) == (
        "completed",
        ["failed", "completed"],
    )
    assert [each.code for each in analyze_agent_run(bundle).findings] == ["earlier_attempt_failed"]


@pytest.mark.parametrize("buffered", [False, True])
def test_a_run_that_is_opened_again_keeps_its_first_attempt(start, storage_url, buffered):
    start(storage=storage_url, buffered_writes=buffered)
    attempt("one", "two", fails=True)
    assert_both_attempts(stored(attempt("three", "four")))


async def test_attempts_may_arrive_late_and_more_than_once(start, ingest, store):
    start()
    first = stored(attempt("one", "two", fails=True))
    verdict.shutdown()
    start()
    second = stored(attempt("three", "four"))
    assert await ingest.store([second, first, second, first]) == ["stored"] * 2 + ["already_stored"] * 2
    assert_both_attempts(await store.run_repository.bundle(LOCAL_TENANT, first.run.run_id))


def family(tenant_id):
    broken = turn(event("tool_result", "failed"))
    handoff = turn(event("subagent", child_run_id="child"))
    # The top run names its own grandchild as its parent, as a faulty source might.
    lineage = [("top", handoff, "grandchild"), ("child", turn(), "top"), ("grandchild", broken, "child")]
    runs = [
        run(each, run_id=name, parent_run_id=parent, tenant_id=tenant_id) for name, each, parent in lineage
    ]
    return runs + [
        trace(n, tags={AGENT_RUN_TAG: name}, cost_usd=2**n, input_tokens=10, tenant_id=tenant_id)
        for n, name in enumerate(["top", "child", "grandchild", "unrelated"])
    ]


async def test_a_runs_totals_and_findings_include_its_subagents_at_any_depth(ingest, store):
    await ingest.store([*family(TENANT), *family("other")])
    detail = await store.runs.run(TENANT, "top")
    tree = detail.tree
    assert (detail.row.calls.cost_usd.value, tree.calls.cost_usd.value, tree.calls.input_tokens.value) == (
        1,
        7,
        30,
    )
    assert (tree.subagents, tree.not_analysed) == (2, 0)
    assert [(each.run_id, each.finding.code) for each in tree.findings] == [("grandchild", "tool_error")]


async def test_a_runs_page_shows_them_and_links_both_ways(sqlite_url):
    store = open_store(sqlite_url)
    await store.ingest.store(family(LOCAL_TENANT))
    await store.close()
    with at_this_machine(sqlite_url) as web:
        top, child = (web.get("explore/runs/run", id=name).text for name in ("top", "child"))
        listed = web.get("explore/runs", parent="grandchild").text
    assert "$7.00 with subagents" in listed and "tool error in a subagent" in listed
    assert "$7.00" in top and "1 of 1 tool calls failed" in top and "No tool, command" not in top
    assert '?id=child">Its run' in top and '?id=top">another run' in child
