"""Prompt versions in a store: found when asked, whatever the order of arrival, and gone with their calls."""

import asyncio
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from benchmarks.prompt_traffic import week
from benchmarks.prompts import versions_of
from tests.support.records import TENANT, trace
from verdict.adapters.sql.database import to_json
from verdict.domain.drift.model import Coincidence
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Outcome
from verdict.domain.traces.filters import Filter
from verdict.entrypoints.services import open_store

NAMES = ("Ada", "Bo", "Chidi", "Dana", "Emil", "Fatima", "Gus")
OLD, NEW = "Answer in two sentences.", "Decline anything that involves personal data."


def call(number, rule=OLD, name=None, **fields):
    system = f"You are the assistant of a shop.\nYou are talking to {name or NAMES[number % 7]}.\n{rule}"
    messages = [{"role": "system", "content": system}, {"role": "user", "content": f"Question {number}"}]
    return trace(number, raw_messages=messages, **fields)


def released(count=60, **fields):
    return [call(number, OLD if number < count // 2 else NEW, **fields) for number in range(count)]


async def stored_versions(store, tenant_id=TENANT):
    batches = store.trace_repository.stream(tenant_id, Filter())
    return {each.trace_id: each.prompt_version async for batch in batches for each in batch}


async def rows(store, table, columns="*"):
    async with store.database.read() as tx:
        return [tuple(row) for row in await tx.fetch(f"SELECT {columns} FROM {table}")]


async def test_an_edit_is_a_version_with_its_figures_and_a_diff(store):
    calls = [replace(each, error="Overloaded") if at >= 54 else each for at, each in enumerate(released())]
    await store.ingest.store(calls)
    (prompt,) = await store.prompts.list(TENANT)
    old, new = prompt.versions
    assert old.template == f"You are the assistant of a shop.\nYou are talking to {{…}}.\n{OLD}"
    assert (old.calls, old.first_seen, old.last_seen) == (30, calls[0].started_at, calls[29].started_at)
    assert (old.error_rate, new.error_rate, new.average_latency_ms, new.average_input_tokens) == (
        0,
        0.2,
        500,
        None,
    )
    assert new.replaces == old.version_id
    diff = await store.prompts.diff(TENANT, old.version_id, new.version_id)
    assert diff.splitlines()[-2:] == [f"-{OLD}", f"+{NEW}"]
    assert await store.prompts.list("another") == []
    with pytest.raises(InputError, match="No call has"):
        await store.prompts.diff("another", old.version_id, new.version_id)


async def test_filters_and_rollups_are_up_to_date_even_for_a_reader(store):
    await store.ingest.store(released())
    assert await store.read_only.explore.count(TENANT, "prompt_version!=null") == 60
    await store.ingest.store([call(number, NEW) for number in range(60, 70)])
    rollups = await store.aggregate_repository.rollups(TENANT, Filter())
    newest = (await stored_versions(store))["t69"]
    assert rollups.calls[rollups.having("prompt_version", [newest])].sum() == 40


async def test_the_order_of_arrival_and_the_moments_of_asking_change_nothing(store):
    traces = week(3, "add", "staged", calls=900).traces
    shuffled = random.Random(1).sample(traces, len(traces))
    for first in range(0, len(traces), 230):
        await store.ingest.store(shuffled[first : first + 230], "shuffled")
        await store.prompts.list("shuffled")
        await store.ingest.store(traces[first : first + 230], "live")
        await store.prompts.list("live")
    expected = versions_of(traces)
    assert await stored_versions(store, "shuffled") == await stored_versions(store, "live") == expected


async def test_several_writers_and_readers_agree(postgres_url):
    traces = week(5, "reword", "rollback", calls=700).traces
    stores = [open_store(postgres_url) for _ in range(3)]

    async def write(store, own):
        for first in range(0, len(own), 60):
            await store.ingest.store(own[first : first + 60], TENANT)
            await store.prompts.list(TENANT)

    try:
        await asyncio.gather(*(write(store, traces[at::3]) for at, store in enumerate(stores)))
        assert await stored_versions(stores[0]) == versions_of(traces)
    finally:
        await asyncio.gather(*(store.close() for store in stores))


async def test_a_call_written_again_is_unchanged_and_one_that_moves_step_is_found_again(store):
    await store.ingest.store(released())
    before = await stored_versions(store)
    assert set(await store.ingest.store(released())) == {Outcome.ALREADY_STORED}
    await store.ingest.store(released(step="answer"))
    (prompt,) = await store.prompts.list(TENANT)
    assert (prompt.step, [each.calls for each in prompt.versions]) == ("answer", [30, 30])
    assert len(await rows(store, "prompt_templates")) == len(set(before.values())) == 2


async def test_a_named_version_is_believed(store):
    names = ["v1"] * 20 + ["v2"] * 10 + ["v3"] * 30
    await store.ingest.store(
        replace(each, tags={"prompt_version": name}) for each, name in zip(released(), names, strict=True)
    )
    (prompt,) = await store.prompts.list(TENANT)
    assert {each.version_id: each.calls for each in prompt.versions} == Counter(names)
    assert await store.explore.count(TENANT, prompt.versions[1].filter) == 10
    assert await store.prompts.diff(TENANT, "v1", "v2") == ""
    assert f"+{NEW}" in await store.prompts.diff(TENANT, "v2", "v3")


async def test_a_template_keeps_nothing_of_an_erased_person_and_goes_with_its_last_call(store):
    await store.ingest.store([call(number, name="Zebulon", session_id="z") for number in range(260)])
    await store.ingest.store([call(number, session_id=f"s{number}") for number in range(260, 300)])
    (prompt,) = await store.prompts.list(TENANT)
    (version,) = prompt.versions
    assert "Zebulon" in str(await rows(store, "prompt_templates"))

    await store.retention.delete(TENANT, "session_id=z")
    assert "Zebulon" not in str(await rows(store, "prompt_templates"))
    assert await store.explore.count(TENANT, version.filter) == 40

    await store.retention.delete(TENANT, version.filter)
    assert [await rows(store, f"prompt_{table}") for table in ("templates", "blocks", "backlog")] == [
        [],
        [],
        [],
    ]


async def test_verdicts_own_calls_have_no_version(store):
    await store.ingest.store(released(tags={"verdict.workload": "judge"}))
    assert set((await stored_versions(store)).values()) == {None}


async def test_tools_and_settings_are_redacted_stored_once_and_read_back(store):
    text = {"type": "string"}
    password = {"type": "string", "description": "Their password", "default": "hunter2hunter2"}
    schema = {
        "properties": {"password": password, "a": text, "userName": text},
        "required": ["password", "userName"],
    }
    tools = [{"name": "sign_in", "description": "Ask ada@example.org", "input_schema": schema}]
    setup = {
        "tool_definitions": tools,
        "response_format": {"type": "json_object"},
        "model_settings": {"seed": 7},
    }
    await store.ingest.store([call(number, **setup) for number in range(3)])
    (found,) = await store.explore.traces(TENANT, ["t1"])
    kept = {**schema, "properties": {**schema["properties"], "password": {**password, "default": "<SECRET>"}}}
    assert found.tool_definitions == [{"name": "sign_in", "description": "Ask <EMAIL>", "input_schema": kept}]
    assert (found.response_format, found.model_settings) == ({"type": "json_object"}, {"seed": 7})
    assert found.raw_messages == call(1).raw_messages
    assert (await store.explore.page(TENANT)).items[0].prompt_preview == "Question 2"
    assert str(await rows(store, "messages", "body")).count("sign_in") == 1


async def test_a_stored_diff_goes_when_its_calls_are_erased(store):
    await store.ingest.store(released())
    old, new = (each.version_id for each in (await store.prompts.list(TENANT))[0].versions)
    found = await store.prompts.with_diff(TENANT, Coincidence("prompt_version", new))
    assert found.replaced == old and OLD in found.diff
    async with store.database.write(TENANT) as tx:
        await tx.execute(
            "INSERT INTO monitors (tenant_id, name, revision, monitor) VALUES (?, 'm', 1, ?)",
            TENANT,
            to_json({"coincided": [found]}),
        )
    await store.retention.delete(TENANT, f"prompt_version={old}")
    ((document,),) = await rows(store, "monitors", "monitor")
    assert new in document and OLD not in document
