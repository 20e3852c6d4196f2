import logging

import pytest

from tests.support.graphql import SCHEMA, in_full
from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.domain.judgment import Verdict, imported_judgment
from verdict.domain.span import SpanRecord
from verdict.domain.trace import AGENT_RUN_TAG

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


async def test_totals_have_64_bits(ask, ingest):
    await ingest.store([trace(n, input_tokens=2**31 - 1) for n in range(3)])
    total = (await ask("{ report { total { inputTokens outputTokens } } }"))["total"]
    assert total == {"inputTokens": 3 * (2**31 - 1), "outputTokens": None}


async def test_the_number_of_reads_does_not_grow_with_the_page(ask, ingest, store, monkeypatch):
    await ingest.store([trace(n) for n in range(40)])
    await ingest.store([imported_judgment(f"t{n}", {"ok": Verdict.PASS}, START) for n in range(40)], TENANT)
    reads, read = [], type(store).read
    monkeypatch.setattr(type(store), "read", lambda self: reads.append(1) or read(self))

    async def reads_for(query):
        reads.clear()
        await ask(query)
        return len(reads)

    fields = "promptRedacted responseRedacted conversation { text } judgments { status }"
    for size in (1, 40):
        assert await reads_for(f"{{ traces(first: {size}) {{ nodes {{ {fields} }} }} }}") == 3
    by_id = " ".join(f't{n}: trace(traceId: "t{n}") {{ {fields} }}' for n in range(40))
    assert await reads_for(f"{{ {by_id} }}") == 3


async def test_every_field_answers_on_the_demo(ask_demo, any_cost):
    calls = [
        name
        for name, field in SCHEMA.query_type.fields.items()
        if not any(str(each.type).endswith("!") for each in field.args.values())
    ]
    found = {name: await ask_demo(in_full(name)) for name in calls}
    assert found["synthetic"] and found["report"]["total"]["calls"] == found["traces"]["totalCount"]
    assert found["agentRuns"]["totalCount"] == found["overview"]["agentRuns"]["runs"] > 0
    incident = found["incidents"]["nodes"][0]
    assert incident["series"] and incident["explanation"]["exampleTraces"]
    assert found["clusterReport"]["clusters"] and found["passRates"][0]["evaluator"]["synthetic"]


@pytest.mark.parametrize("text", ["", "a\0b", "x" * 5000, "' OR 1=1 --", "-1", "9" * 30])
async def test_odd_text_in_any_argument_is_never_an_internal_error(ask, text, caplog):
    for root in (SCHEMA.query_type, SCHEMA.mutation_type):
        for name, field in root.fields.items():
            kinds = {argument: str(each.type) for argument, each in field.args.items()}
            needed = [argument for argument, kind in kinds.items() if kind.endswith("!")]
            fillers = {
                "String!": "$text",
                "Int!": "0",
                "[LabelInput!]!": "[{dimension: $text, verdict: PASS}]",
            }
            if name == "openStore" or any(kinds[argument] not in fillers for argument in needed):
                continue
            for tried in (argument for argument, kind in kinds.items() if kind.startswith("String")):
                given = {argument: fillers[kinds[argument]] for argument in needed} | {tried: "$text"}
                arguments = ", ".join(map(": ".join, given.items()))
                query = f"{root.name.lower()} ($text: String!) {{ {name}({arguments}) {{ __typename }} }}"
                errors = (await ask.answer(query, text=text)).get("errors", ())
                assert not {each["extensions"]["code"] for each in errors} & {"INTERNAL", "BAD_REQUEST"}, (
                    query
                )
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
