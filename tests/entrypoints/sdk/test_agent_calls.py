"""Provider calls inside agent runs, through the real SDKs."""

import asyncio
from contextlib import suppress

import openai
import pytest

import verdict
from tests.support.agent_sdk import stored
from tests.support.providers import Answer, ProviderServer
from verdict.analysis import analyze_agent_run
from verdict.domain.ingest.sanitize import Sanitizer

QUESTION = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Where is my parcel?"}]}


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running


@pytest.fixture
def ask(server):
    client = server.client("openai")
    return lambda **options: client.chat.completions.create(**QUESTION, **options)


def traces():
    return verdict.get_client().storage.list_traces()[::-1]


def test_a_call_is_linked_and_none_of_its_text_is_copied(start, server, ask):
    start(instrumentors=["openai"])
    server.script(Answer(), Answer(), Answer(), Answer(status=400))
    with verdict.agent_run(name="a", version="2", session_id="c-1") as run:
        with run.turn(user_input="Hi"):
            ask()
            ask()
        with run.turn(user_input="More"), suppress(openai.BadRequestError):
            ask()
            ask()
        ask()
    ask()

    bundle, (*linked, between_turns, outside) = stored(run), traces()
    assert [(each.trace_id, each.status) for each in bundle.events] == [
        (trace.trace_id, "failed" if trace.error else "completed") for trace in linked
    ]
    assert bundle.events[3].attributes.keys() == {"operation", "provider", "request_model", "latency_ms"}
    assert "parcel" not in str(bundle) and Answer.text not in str(bundle)
    for trace in (*linked, between_turns):
        assert (
            trace.tags.items() >= {"verdict.agent_run_id": run.run_id, "verdict.agent_version": "2"}.items()
        )
        assert trace.session_id == "c-1"
    assert (outside.session_id, outside.tags.get("verdict.agent_run_id")) == (None, None)
    assert [(each.cached_input_tokens, each.total_tokens) for each in bundle.turns] == [
        (80, 240),
        (None, None),
    ]


def test_an_embedding_leaves_a_turns_tokens_complete(start, server, ask):
    start(instrumentors=["openai"])
    server.script(Answer(input_tokens=8))
    with verdict.agent_run(name="a") as run, run.turn(user_input="Hi"):
        server.client("openai").embeddings.create(model="text-embedding-3-small", input="parcel")
        ask()
    (turn,) = stored(run).turns
    assert (turn.output_tokens, turn.total_tokens, turn.token_usage_basis) == (20, 128, "complete")


def test_a_background_response_is_one_call_of_its_turn(start, server):
    start(instrumentors=["openai"])
    server.script(Answer(body={"id": "reply_1", "status": "queued", "background": True}))
    responses = server.client("openai").responses
    with verdict.agent_run(name="a") as run, run.turn(user_input="Hi"):
        responses.retrieve(responses.create(model="gpt-4o", input="Hi", background=True).id)
    bundle = stored(run)
    assert [each.trace_id for each in bundle.events] == [each.trace_id for each in traces()]
    assert (len(bundle.events), bundle.turns[0].total_tokens) == (1, 120)


def test_a_stream_belongs_to_the_turn_that_started_it(start, ask):
    start(instrumentors=["openai"])
    with verdict.agent_run(name="a") as run:
        with run.turn(user_input="First"):
            stream = ask(stream=True, stream_options={"include_usage": True})
        with run.turn(user_input="Second"):
            list(stream)
    bundle = stored(run)
    assert [each.turn_id for each in bundle.events] == [bundle.turns[0].turn_id]
    assert [(each.status, each.total_tokens) for each in bundle.turns] == [
        ("completed", 120),
        ("completed", None),
    ]


async def test_concurrent_runs_keep_their_own_calls(start, server):
    async def work(calls):
        async with verdict.agent_run(name="a") as run, run.turn(user_input="Hi"):
            await asyncio.gather(*(client.chat.completions.create(**QUESTION) for _ in range(calls)))
        return run

    start(instrumentors=["openai"])
    async with server.client("openai", is_async=True) as client:
        runs = await asyncio.gather(*map(work, (1, 2, 3)))
    owners = {trace.trace_id: trace.tags["verdict.agent_run_id"] for trace in traces()}
    assert [[owners[each.trace_id] for each in stored(run).events] for run in runs] == [
        [run.run_id] * calls for calls, run in enumerate(runs, 1)
    ]


async def test_a_cancelled_call_is_a_cancelled_event(start, server):
    async def work():
        async with run, run.turn(user_input="Hi"), server.client("openai", is_async=True) as client:
            await client.chat.completions.create(**QUESTION)

    start(instrumentors=["openai"])
    server.script(Answer(then="stall"))
    run = verdict.agent_run(name="a")
    task = asyncio.create_task(work())
    await asyncio.to_thread(server.stalling.wait, 10)
    task.cancel()
    await asyncio.wait([task])
    bundle = stored(run)
    assert [bundle.run.status, bundle.turns[0].status, bundle.events[0].status] == ["cancelled"] * 3


def test_a_run_is_sampled_with_all_of_its_calls(start, ask):
    start(instrumentors=["openai"], sample_rate=0.5)
    kept = []
    for _ in range(30):
        with verdict.agent_run(name="a") as run, run.turn(user_input="Hi"):
            ask()
            ask()
        kept += [run.run_id] * 2 * run.sampled
    assert [trace.tags["verdict.agent_run_id"] for trace in traces()] == kept
    assert 0 < len(kept) < 60


def test_after_evidence_is_lost_calls_are_stored_alone(start, ask, monkeypatch):
    client = start(instrumentors=["openai"])
    with verdict.agent_run(name="a") as run, run.turn(user_input="Hi") as turn:
        with monkeypatch.context() as failing:
            failing.delattr(Sanitizer, "_bundle")
            turn.record_command(command="make", exit_code=1)
        ask()
        turn.set_output("Done")

    bundle = stored(run)
    assert len(traces()) == 1
    assert [each.omission_reason for each in bundle.events] == ["evidence_lost"]
    assert [each.code for each in analyze_agent_run(bundle).findings] == ["event_capture_partial"]
    assert client.runtime_metrics.snapshot(client.storage)["capture"]["dropped_records"] == 1
