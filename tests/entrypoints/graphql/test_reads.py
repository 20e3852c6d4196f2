import msgspec
from strawberry.utils.str_converters import to_camel_case

from tests.support.graphql import SCHEMA, in_full
from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.domain.runs.model import ExecutionStatus
from verdict.domain.scores.model import imported_judgment
from verdict.domain.traces.model import AGENT_RUN_TAG, SpanRecord, ToolCall
from verdict.domain.values import Verdict

PAGE = """query ($after: String, $filter: String) { traces(first: 2, after: $after, filter: $filter) {
  totalCount edges { cursor node { traceId } } pageInfo { hasNextPage hasPreviousPage endCursor } } }"""


async def test_traces_are_filtered_and_paged(ask, ingest):
    await ingest.store([trace(n, error="down" if n % 2 else None) for n in range(9)])
    pages = [await ask(PAGE, filter="provider_error=true", after=None)]
    pages.append(await ask(PAGE, filter="provider_error=true", after=pages[0]["pageInfo"]["endCursor"]))
    assert [edge["node"]["traceId"] for page in pages for edge in page["edges"]] == ["t7", "t5", "t3", "t1"]
    assert [(page["totalCount"], *list(page["pageInfo"].values())[:2]) for page in pages] == [
        (4, True, False),
        (4, False, True),
    ]
    resumed = await ask(PAGE, after=pages[0]["edges"][0]["cursor"])
    assert resumed["edges"][0]["node"]["traceId"] == "t6"


async def test_a_trace_leads_to_all_that_hangs_on_it(ask, ingest):
    await ingest.store(
        [
            trace(1, response_redacted="<b>{}</b>", tags={AGENT_RUN_TAG: "r1"}),
            imported_judgment("t1", {"correct": Verdict.FAIL}, START),
            SpanRecord(name="retrieve", trace_id="t1"),
            run(turn(event("model_call", trace_id="t1"), event("command", exit_code=1))),
            run(run_id="r2", parent_run_id="r1"),
        ],
        TENANT,
    )
    found = await ask("""{ trace(traceId: "t1") {
      startedAt costUsd checks { providerError } conversation { role text } spans { name }
      judgments { dimensions { name verdict } }
      agentRun {
        children { nodes { runId } } evidence(eventIds: ["e1"]) { attributes }
        turns { nodes { events(first: 1) { totalCount nodes { trace { promptRedacted } } } } }
      } } }""")
    events = {"totalCount": 2, "nodes": [{"trace": {"promptRedacted": "Question 1"}}]}
    assert found == {
        "startedAt": "2026-12-01T09:01:00Z",
        "costUsd": None,
        "checks": {"providerError": False},
        "conversation": [{"role": "user", "text": "Question 1"}, {"role": "assistant", "text": "<b>{}</b>"}],
        "spans": [{"name": "retrieve"}],
        "judgments": [{"dimensions": [{"name": "correct", "verdict": "FAIL"}]}],
        "agentRun": {
            "children": {"nodes": [{"runId": "r2"}]},
            "evidence": [{"attributes": {"exit_code": 1}}],
            "turns": {"nodes": [{"events": events}]},
        },
    }


async def test_a_trace_shows_all_that_was_stored(ask, ingest, store):
    numbers = (
        "max_tokens",
        "output_tokens",
        "reasoning_output_tokens",
        "cached_input_tokens",
        "cache_write_input_tokens",
        "temperature",
        "cost_usd",
        "time_to_first_token_ms",
    )
    words = (
        "response_model",
        "response_id",
        "finish_reason",
        "error",
        "session_id",
        "user_id_hash",
        "cluster_id",
        "parent_span_id",
        "step",
        "request_id",
        "service_name",
        "environment",
        "system_prompt_fingerprint",
        "prompt_version",
    )
    full = trace(
        ended_at=START,
        input_tokens=90,
        cost_source="estimated",
        tags={"region": "eu"},
        prompt_redacted="Hi",
        raw_messages=[{"role": "user", "content": "Hi"}],
        tool_calls=(ToolCall("look_up", {"order": 1}, "c1"),),
        tool_definitions=[{"type": "function", "function": {"name": "look_up"}}],
        response_format={"type": "json_object"},
        model_settings={"top_p": 0.5},
        **{name: 9 - place for place, name in enumerate(numbers)},
        **{name: name.replace("_", "-") for name in words},
    )
    await ingest.store([full])
    (stored,) = await store.explore.traces(TENANT, ["t0"])
    fields = msgspec.to_builtins(stored)
    expected = {to_camel_case(name): fields[name] for name in fields.keys() - {"tenant_id", "registry_label"}}
    assert None not in expected.values()
    expected |= {"operation": "CHAT", "costSource": "ESTIMATED", "toolCalls": [{"name": "look_up"}]}
    chosen = " ".join(expected).replace("toolCalls", "toolCalls { name }")
    assert await ask(f"{{ traces {{ nodes {{ {chosen} }} }} }}") == {"nodes": [expected]}


async def test_a_tool_call_may_have_no_arguments(ask, ingest):
    await ingest.store([trace(1, tool_calls=(ToolCall("hang_up"),))])
    assert await ask('{ trace(traceId: "t1") { toolCalls { arguments } } }') == {
        "toolCalls": [{"arguments": {}}]
    }


async def test_totals_have_64_bits(ask, ingest):
    await ingest.store([trace(n, input_tokens=2**31 - 1) for n in range(3)])
    total = (await ask("{ report { total { inputTokens outputTokens } } }"))["total"]
    assert total == {"inputTokens": 3 * (2**31 - 1), "outputTokens": None}


async def test_the_number_of_reads_does_not_grow_with_the_page(ask, ingest, store, monkeypatch):
    await ingest.store([trace(n, tags={AGENT_RUN_TAG: f"r{n}"}) for n in range(40)])
    await ingest.store([run(run_id=f"r{n}") for n in range(40)], TENANT)
    await ingest.store([imported_judgment(f"t{n}", {"ok": Verdict.PASS}, START) for n in range(40)], TENANT)
    await ask(
        'mutation { labelTrace(traceId: "t7", labels: {dimension: "ok", verdict: FAIL}, labelledBy: "bo") { note } }'
    )
    nodes = (
        await ask("{ traces(first: 40) { nodes { traceId labels { labelledBy } agentRun { runId } } } }")
    )["nodes"]
    assert [each["traceId"] for each in nodes if each["labels"]] == ["t7"]
    assert all(each["agentRun"]["runId"][1:] == each["traceId"][1:] for each in nodes)

    reads, read = [], type(store.database).read
    monkeypatch.setattr(type(store.database), "read", lambda self: reads.append(1) or read(self))

    async def reads_for(query):
        reads.clear()
        await ask(query)
        return len(reads)

    fields = (
        "promptRedacted conversation { text } judgments { status } labels { verdict } agentRun { status }"
    )
    for size in (1, 40):
        assert await reads_for(f"{{ traces(first: {size}) {{ nodes {{ {fields} }} }} }}") == 5
    by_id = " ".join(f't{n}: trace(traceId: "t{n}") {{ {fields} }}' for n in range(40))
    assert await reads_for(f"{{ {by_id} }}") == 5


async def test_every_field_answers_on_the_demo(ask_demo, any_cost):
    calls = [
        name
        for name, field in SCHEMA.query_type.fields.items()
        if not any(str(each.type).endswith("!") for each in field.args.values())
        # A mounted dashboard shows keys only if its host names the role.
        and name != "keys"
    ]
    found = {name: await ask_demo(in_full(name)) for name in calls}
    assert found["synthetic"] and found["report"]["total"]["calls"] == found["traces"]["totalCount"]
    assert found["agentRuns"]["totalCount"] == found["overview"]["agentRuns"]["runs"] > 0
    incident = found["incidents"]["nodes"][0]
    assert incident["series"] and incident["explanation"]["exampleTraces"]
    assert found["clusterReport"]["clusters"] and found["passRates"][0]["evaluator"]["synthetic"]


async def test_an_empty_store_answers_without_errors(ask_empty):
    found = await ask_empty(
        "{ clusterReport { warnings { code } } passRates { sampleRate } monitor { status } comparison { status } }"
    )
    assert found == {
        "clusterReport": None,
        "passRates": [],
        "monitor": {"status": "NOT_CONFIGURED"},
        "comparison": {"status": "INSUFFICIENT"},
    }


async def test_runs_are_filtered_by_status_and_count_their_parts(ask, ingest):
    failed = run(run_id="r2", parent_run_id="r1", status=ExecutionStatus.FAILED)
    await ingest.store([run(turn(event("command"), event("command"))), failed], TENANT)
    found = await ask("""{
      agentRuns(filter: {status: FAILED}) { nodes { runId status } }
      agentRun(runId: "r1") { turnCount childCount turns { nodes { eventCount } } } }""")
    assert found == {
        "agentRuns": {"nodes": [{"runId": "r2", "status": "FAILED"}]},
        "agentRun": {"turnCount": 1, "childCount": 1, "turns": {"nodes": [{"eventCount": 2}]}},
    }
