from tests.support.records import TENANT
from tests.support.requests import chat, support_request
from verdict.domain.scores.score import Score


async def test_a_trace_leads_to_its_requests_waterfall(ask, ingest):
    await ingest.store([*support_request(), Score("helpful", False, request_id="req")], TENANT)
    found = await ask("""{ trace(traceId: "retry") { request {
      name usage { costUsd } scores { name } steps { name calls }
      waterfall(first: 2, after: "2") {
        totalCount pageInfo { endCursor hasNextPage }
        nodes { kind depth failed span { documents { source } } trace { responseRedacted } }
      } } } }""")
    request = found["request"]
    assert [request["name"], request["usage"], request["scores"]] == [
        "support",
        {"costUsd": 0.021},
        [{"name": "helpful"}],
    ]
    assert request["steps"][0] == {"name": "answer", "calls": 2}
    assert request["waterfall"] == {
        "totalCount": 7,
        "pageInfo": {"endCursor": "4", "hasNextPage": True},
        "nodes": [
            {
                "kind": "call",
                "depth": 2,
                "failed": False,
                "span": None,
                "trace": {"responseRedacted": "billing"},
            },
            {
                "kind": "retrieval",
                "depth": 1,
                "failed": False,
                "span": {"documents": [{"source": "policy.md"}]},
                "trace": None,
            },
        ],
    }


async def test_sessions_a_users_and_a_transcripts_second_page(ask, ingest):
    await ingest.store([*support_request(), *chat("long", 3)], TENANT)
    assert await ask('{ sessions(user: "ada") { totalCount nodes { sessionId } } }') == {
        "totalCount": 1,
        "nodes": [{"sessionId": "c-7"}],
    }
    assert await ask('{ requests(filter: "provider_error=true") { nodes { requestId } } }') == {
        "nodes": [{"requestId": "req"}]
    }
    found = await ask(
        '{ session(sessionId: "long") { transcript(after: "2") { nodes { messages { text } } } } }'
    )
    assert found["transcript"]["nodes"] == [{"messages": [{"text": "Question 2"}, {"text": "Answer 2"}]}]


async def test_a_report_by_step_and_day(ask, ingest):
    await ingest.store(support_request(), TENANT)
    found = await ask(
        '{ report(since: "2026-12-01", until: "2026-12", by: ["step", "day"]) { groups { key costUsd } } }'
    )
    assert found["groups"] == [
        {"key": {"step": "answer", "day": "2026-12-01"}, "costUsd": 0.02},
        {"key": {"step": "route", "day": "2026-12-01"}, "costUsd": 0.001},
    ]
