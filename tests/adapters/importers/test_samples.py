"""Every file that real producers wrote gives the calls that were really made."""

import json
import random
from pathlib import Path

import pytest

from tests.support.fuzzing import spoil
from tests.support.telemetry import Imported, items_in, items_of
from verdict.adapters.importers.input_file import InputFile
from verdict.entrypoints.services import open_store

SAMPLES = Path(__file__).parents[4] / "shared" / "samples" / "telemetry"
FILES = [
    f"{answers.parent.name}/{name}"
    for answers in sorted(SAMPLES.glob("*/expected.json"))
    for name in json.loads(answers.read_text())
] or ["absent"]


def expected(shared, name):
    folder, file = name.split("/")
    calls = json.loads((shared / "samples/telemetry" / folder / "expected.json").read_text())[file]["calls"]
    for call in calls:
        if call["error"] and call["input_tokens"] == 0:
            call["input_tokens"] = call["output_tokens"] = None
    return [
        (call["model"], call["input_tokens"], call["output_tokens"], call["response"], call["error"])
        for call in calls
    ]


def found(traces):
    return [
        (
            trace.model,
            trace.input_tokens,
            trace.output_tokens,
            trace.response_redacted,
            trace.error is not None,
        )
        for trace in traces
    ]


@pytest.fixture
async def imported():
    store = open_store("memory://")
    yield Imported(store)
    await store.close()


@pytest.mark.parametrize("name", FILES)
async def test_a_sample_gives_its_calls_and_a_second_import_changes_nothing(shared, imported, name):
    items = items_in(shared / "samples/telemetry" / name)
    calls = expected(shared, name)

    summary = await imported.add(*items)
    traces, runs = await imported.traces(), await imported.runs()
    assert found(traces) == calls
    assert (summary.seen, summary.stored, summary.problems) == (len(calls), len(calls), [])

    again = await imported.add(*items)
    assert (again.seen, again.stored) == (len(calls), 0)
    assert (await imported.traces(), await imported.runs()) == (traces, runs)


@pytest.mark.parametrize(
    "name",
    [
        "logfire/openai_anthropic.pb",
        "openinference/langchain_plus_openai.pb",
        "openllmetry/current.pb",
        "otel-genai/span_content.pb",
        "pydantic-ai/agent_plus_instrument_openai.pb",
        "vercel-ai/v7.json",
        "langsmith/sdk_dump.jsonl",
        "opik/cli_trace.json",
    ],
)
async def test_spans_that_arrive_one_by_one_in_any_order_give_the_same_result(shared, store, imported, name):
    items = items_in(shared / "samples/telemetry" / name)
    await imported.add(*items)
    piecemeal = Imported(store)

    random.Random(name).shuffle(items)
    for item in items:
        await piecemeal.add(item)

    def outline(traces):
        return [(each.session_id, each.latency_ms, each.prompt_redacted, each.tags) for each in traces]

    def steps(runs):
        return [(each.run, [(event.event_type, event.attributes) for event in each.events]) for each in runs]

    assert found(await piecemeal.traces()) == expected(shared, name)
    assert outline(await piecemeal.traces()) == outline(await imported.traces())
    assert steps(await piecemeal.runs()) == steps(await imported.runs())


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("spans", "logs", "whole"),
    [
        ("otel-openai-v2/default_traces.pb", "otel-openai-v2/default_logs.pb", "otel-openai-v2/latest.pb"),
        ("otel-genai/event_only_traces.pb", "otel-genai/event_only_logs.json", "otel-genai/span_content.pb"),
    ],
)
async def test_text_in_logs_joins_its_calls_whichever_comes_first(
    shared, store, imported, spans, logs, whole, order
):
    samples, joined = shared / "samples/telemetry", Imported(store)
    for name in [spans, logs][::order] * 2:
        await joined.add(*items_in(samples / name))
    await imported.add(*items_in(samples / whole))

    assert found(await joined.traces()) == expected(shared, whole)
    prompts = [[trace.prompt_redacted for trace in await each.traces()] for each in (joined, imported)]
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize("folder", sorted({name.partition("/")[0] for name in FILES}))
async def test_spoiled_records_are_stored_or_skipped_and_never_crash(shared, imported, folder):
    rng = random.Random(folder)
    for path in sorted((shared / "samples/telemetry" / folder).glob("*.json*")):
        if path.name != "expected.json" and path.suffix != ".gz":
            records = [record for _, record in InputFile(path).records()]
            spoiled = [{name: spoil(each, rng) for name, each in record.items()} for record in records * 2]
            await imported.add(*items_of(*spoiled))
    assert await imported.traces()
