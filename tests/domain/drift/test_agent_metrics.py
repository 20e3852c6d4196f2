from datetime import timedelta

from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.app.drift.compare import CompareRequest
from verdict.domain.traces.model import AGENT_RUN_TAG


def agent_run(n):
    """Version 2 fails one of its two tools in every run, and resolves less."""
    bad = n >= 160
    events = [
        event("tool_result", tool_name="search", is_error=bad or n % 20 == 0),
        event("tool_result", tool_name="read"),
        event("command", command="ls", exit_code=int(n % 10 == 0)),
        event("outcome", name="resolved", value=n % (2 if bad else 20) != 0),
        *[event("feedback", kind="thumbs_down" if n % 8 == 0 else "thumbs_up")] * (n % 4 == 0),
    ]
    started = START + timedelta(minutes=n)
    return run(turn(*events), run_id=f"r{n}", started_at=started, agent_version="2" if bad else "1")


async def test_a_store_of_runs_alone_is_compared_over_each_metric_s_own_events(store, ingest):
    await ingest.store(map(agent_run, range(200)))
    comparison = await store.compare.run(TENANT, CompareRequest())
    assert {
        cell.metric: (cell.reference_hits, cell.reference_n, cell.current_hits, cell.current_n, cell.alert)
        for cell in comparison.cells
    } == {
        "agent.tool_error": (8, 320, 40, 80, True),
        "agent.outcome.resolved": (152, 160, 20, 40, True),
        "agent.command_failed": (16, 160, 4, 40, False),
        "agent.tool_loop": (0, 160, 0, 40, False),
    }
    assert {each.metric: each.reason for each in comparison.untested} == {
        "agent.test_failed": "there is no test run",
        "agent.negative_feedback": "the current side has 10 feedback events, and 30 independent ones are needed",
    }
    assert (comparison.reference_traces, comparison.reference_runs) == (0, 160)
    explanation = comparison.cells[0].explanation
    assert "Agent version 2 first appeared then" in explanation.summary
    assert [int(each[1:]) >= 160 for each in explanation.example_run_ids] == [True] * 5


async def test_a_run_is_filtered_and_grouped_by_its_first_call(store, ingest):
    calls = [
        trace(n, tags={AGENT_RUN_TAG: f"r{n}", "release": "new" if n >= 160 else "old"}) for n in range(200)
    ]
    await ingest.store([*calls, *map(agent_run, range(200))])
    request = CompareRequest("tags.release=old", "tags.release=new", group_by="provider_model")
    comparison = await store.compare.run(TENANT, request)
    assert (comparison.current_traces, comparison.current_runs, comparison.current_units) == (40, 40, 40)
    assert comparison.changes[0].change == ("agent.tool_error", "openai/gpt-4o")


async def test_an_outcome_that_is_a_number_is_compared_as_a_score(store, ingest):
    def rated(n):
        stars = event("outcome", name="stars", value=2 if n % (2 if n >= 160 else 10) == 0 else 5)
        return run(turn(stars), run_id=f"r{n}", started_at=START + timedelta(minutes=n))

    await ingest.store(map(rated, range(200)))
    (cell,) = (await store.compare.run(TENANT, CompareRequest())).changes
    assert (cell.label, cell.reference_value, cell.current_value) == (
        "Share with score.stars@run>=5",
        0.9,
        0.5,
    )
    assert cell.explanation.example_run_ids
