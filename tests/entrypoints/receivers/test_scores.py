"""Scores over HTTP and GraphQL."""

import httpx

from tests.support.graphql import asking
from tests.support.records import TENANT, trace
from tests.support.servers import collector_app

KEY = "a-key-for-these-tests"
GOOD = '{"name": "helpful", "value": false, "trace_id": "t0"}'
NAN = '{"name": "rating", "value": NaN, "trace_id": "t0"}'


async def test_posted_scores_are_answered_one_by_one(store):
    transport = httpx.ASGITransport(collector_app(store, TENANT, KEY, 4))
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as client:

        async def post(body, **more):
            return await client.post("/v1/scores", content=body, headers=more)

        assert (await post(f"[{GOOD}]", Authorization="Bearer wrong")).status_code == 401
        assert await store.scores.summaries(TENANT) == []
        mixed = await post(f"[{NAN}, {GOOD}]")
        refused = [
            (await post(body)).status_code for body in (f"[{NAN}]", "[", "3", "[" + "1," * 10_000 + "1]")
        ]

    receipt = mixed.json()
    assert (mixed.status_code, receipt["accepted"], receipt["errors"][0]["index"]) == (200, 1, 0)
    assert refused == [400, 400, 400, 413]
    assert [each.name for each in await store.scores.summaries(TENANT)] == ["helpful"]


async def test_scores_are_recorded_and_read_in_graphql(store, storage_url):
    await store.ingest.store([trace(0, session_id="s1")], TENANT)
    given = [{"name": "helpful", "value": value, "sessionId": "s1"} for value in (False, "very")]
    async with asking(storage_url) as ask:
        receipt = await ask(
            "mutation ($given: [ScoreInput!]!) { recordScores(scores: $given) { accepted errors { error } } }",
            given=given,
        )
        read = await ask(
            """{ traces(filter: "score.helpful=false") { nodes { scores { value kind } } }
            scoreHistory(key: "helpful") { summary { count mean } examples { firstTraceId } } }"""
        )

    assert receipt == {"accepted": 1, "errors": [{"error": "wrong_kind"}]}
    assert read["traces"]["nodes"] == [{"scores": [{"value": False, "kind": "FLAG"}]}]
    assert read["scoreHistory"] == {"summary": {"count": 1, "mean": 0}, "examples": [{"firstTraceId": "t0"}]}
