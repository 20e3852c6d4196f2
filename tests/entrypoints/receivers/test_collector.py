import asyncio
import gzip
import hashlib
import json
import socket
from datetime import timedelta

import httpx
import pytest
from msgspec.structs import replace

from tests.support.postgres import run_sql
from tests.support.records import TENANT, bundle, trace
from tests.support.servers import collector_app
from tests.support.spools import line
from tests.support.telemetry import Imported
from verdict.adapters.prices import PriceTable
from verdict.domain.ingest.spool import MAX_BATCH_BYTES, MAX_BATCH_LINES, RECEIPT_LIFETIME, SpoolBatch
from verdict.domain.traces.model import CostSource, SpanRecord
from verdict.entrypoints.services import open_store

KEY = "a-key-for-these-tests"


@pytest.fixture
async def collector(postgres_url):
    """Starts another collector each time that it is called."""
    stores = []

    def start(tenant="fleet", max_in_flight=16, url=postgres_url):
        stores.append(open_store(url))
        app = collector_app(stores[-1], tenant, KEY, max_in_flight)
        return httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://127.0.0.1",
            headers={"Authorization": f"Bearer {KEY}"},
        )

    yield start
    for store in stores:
        await store.close()


async def post(client, body, batch_id="b1", **headers):
    headers |= {"X-Verdict-Batch-Id": batch_id, "X-Verdict-Producer-Id": "p1"}
    return await client.post("/v1/ingest", content=body, headers=headers)


def column(url, sql):
    return [value for (value,) in run_sql(url, sql)]


def envelope(kind="trace", **record):
    return json.dumps({"schema": "verdict-capture-v1", "kind": kind, "record": record}).encode() + b"\n"


async def test_all_three_kinds_go_to_the_collectors_own_tenant(collector, postgres_url):
    lines = [line(trace()), line(bundle()), line(SpanRecord(tenant_id=TENANT))]

    response = await post(collector(), b"".join(lines))

    digests = [hashlib.sha256(each.rstrip()).hexdigest() for each in lines]
    assert response.json() == {
        "schema": "verdict-ingest-ack-v1",
        "batchId": "b1",
        "accepted": 3,
        "rejected": 0,
        "results": [
            {"index": n, "recordDigest": digest, "status": "accepted", "error": None, "detail": None}
            for n, digest in enumerate(digests)
        ],
    }
    for table in ("traces", "agent_runs", "source_sessions", "spans", "ingest_receipts"):
        assert column(postgres_url, f"SELECT tenant_id FROM {table}") == ["fleet"]


async def test_a_replay_gets_the_same_answer_anywhere_and_stores_nothing(collector, postgres_url):
    first, second = collector(), collector()
    body = line(trace(1)) + b"broken\n"
    answers = await asyncio.gather(*(post(client, body) for client in (first, second) * 3))
    assert column(postgres_url, "DELETE FROM traces RETURNING trace_id") == ["t1"]

    answers += [await post(second, body), await first.get("/v1/ingest/b1")]
    conflict = await post(second, line(trace(2)))

    assert {(answer.status_code, answer.content) for answer in answers} == {(200, answers[0].content)}
    assert conflict.status_code == 409
    assert column(postgres_url, "SELECT trace_id FROM traces") == []
    assert (await collector(tenant="other").get("/v1/ingest/b1")).status_code == 404


async def test_records_and_receipt_are_committed_together(collector, postgres_url):
    client = collector()
    await client.get("/readyz")
    run_sql(postgres_url, "ALTER TABLE ingest_receipts ADD CHECK (batch_id <> 'b1')")
    assert (await post(client, line(trace()))).status_code == 500
    assert column(postgres_url, "SELECT trace_id FROM traces") == []


async def test_old_receipts_are_forgotten(collector, postgres_url):
    client = collector()
    await post(client, line(trace(1)), "old")
    run_sql(
        postgres_url,
        f"UPDATE ingest_receipts SET received_at = received_at - {RECEIPT_LIFETIME // timedelta(microseconds=1)}",
    )
    await post(client, line(trace(2)), "new")
    assert column(postgres_url, "SELECT batch_id FROM ingest_receipts") == ["new"]


async def test_a_bad_record_costs_only_itself_and_is_not_quoted(collector, postgres_url):
    known = {"trace_id": "x", "started_at": "2026-12-01T09:00:00Z"}
    lines = [
        (b"[" * 100_000 + b"\n", "invalid_json"),
        (b"\xff private\n", "invalid_encoding"),
        (b'{"schema": "private"}\n', "unsupported_schema"),
        (envelope(kind=["private"]), "unsupported_kind"),
        (envelope(started_at=known["started_at"]), "invalid_record"),
        (envelope(**known, operation="private"), "invalid_record"),
        (envelope(**known, operation="\ud800"), "invalid_record"),
        (envelope(**known, input_tokens=2**70), "invalid_record"),
        (line(replace(bundle(), turns=())), "unknown_turn"),
        (envelope(**known, prompt_redacted="NUL \0 and half \ud800", tags={"\0": "\0"}), None),
        (line(trace(1, raw_messages=json.loads("[" * 400 + "]" * 400))), None),
    ]

    response = await post(collector(), b"\n".join(each for each, _ in lines))

    assert [result["error"] for result in response.json()["results"]] == [error for _, error in lines]
    assert "private" not in response.text
    assert column(postgres_url, "SELECT trace_id FROM traces ORDER BY id") == ["x", "t1"]


async def test_refusals_are_clear_and_the_collector_goes_on(collector):
    client, good = collector(), line(trace())
    bomb = gzip.compress(bytes(2**20)) * 1000
    refusals = [
        (await post(client, good, Authorization="Bearer another-key-altogether"), 401, "key"),
        (await client.get("/v1/ingest/b1", headers={"Authorization": ""}), 401, "key"),
        (await client.post("/v1/traces", json={}, headers={"Authorization": ""}), 401, "key"),
        (await post(client, good * (MAX_BATCH_LINES + 1)), 413, "500 lines"),
        (await post(client, bytes(MAX_BATCH_BYTES + 1)), 413, "bytes"),
        (await post(client, bomb, **{"Content-Encoding": "gzip"}), 413, "inflated"),
        (await post(client, b"\n"), 400, "no records"),
        (await post(client, good, batch_id="../b"), 400, "X-Verdict-Batch-Id"),
        (await client.get("/v1/ingest/%00"), 404, "receipt"),
    ]
    for response, status, cause in refusals:
        assert (response.status_code, cause in response.json()["message"]) == (status, True), cause
    assert (await post(client, good * MAX_BATCH_LINES)).json()["accepted"] == MAX_BATCH_LINES


async def test_a_busy_collector_asks_senders_to_come_back(collector):
    client, started, go_on = collector(max_in_flight=1), asyncio.Event(), asyncio.Event()

    async def slowly():
        started.set()
        await go_on.wait()
        yield line(trace(1))

    slow = asyncio.create_task(post(client, slowly()))
    await started.wait()
    refused, health = await post(client, line(trace(2)), "b2"), await client.get("/healthz")
    go_on.set()

    assert (refused.status_code, refused.headers["Retry-After"], health.status_code) == (503, "1", 200)
    assert (await slow).status_code == (await post(client, line(trace(2)), "b2")).status_code == 200


async def test_without_its_database_it_is_alive_and_not_ready(collector):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = collector(url=f"postgresql://verdict@127.0.0.1:{deaf.getsockname()[1]}/none")
        answers = [
            await post(client, line(trace())),
            await client.get("/readyz"),
            await client.get("/healthz"),
        ]
    assert [answer.status_code for answer in answers] == [503, 503, 200]


async def test_otlp_shares_the_key_and_the_tenant(collector, postgres_url):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    span = {
        "traceId": "1" * 32,
        "spanId": "2" * 16,
        "name": "chat gpt-4o",
        "startTimeUnixNano": "1796000000000000000",
        "endTimeUnixNano": "1796000001000000000",
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }
    response = await collector().post(
        "/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
    )
    assert response.status_code == 200
    assert column(postgres_url, "SELECT tenant_id FROM traces") == ["fleet"]


@pytest.mark.parametrize(
    ("key", "cause"), [("", "Set VERDICT_COLLECTOR"), ("short", "16 to 512"), (KEY, "PostgreSQL")]
)
def test_it_does_not_start_without_a_key_and_postgres(verdict_cli, key, cause):
    arguments = "collector", "--storage", "memory://", "--tenant-id", "fleet", "--port", 0
    assert cause in verdict_cli(*arguments, env={"VERDICT_COLLECTOR_API_KEY": key}, exit_code=2).stderr


async def test_a_call_that_comes_in_two_parts_is_priced_with_the_collectors_own_prices(sqlite_url):
    store = open_store(sqlite_url).using(prices=PriceTable({"gpt-4o": {"input": 1, "output": 1}}))
    parts = trace(), trace(request_model=None, input_tokens=600_000, output_tokens=400_000)
    try:
        for number, part in enumerate(parts):
            await store.collector(TENANT).receive(SpoolBatch(f"b{number}", "p1", line(part)))
        (stored,) = await Imported(store, TENANT).traces()
    finally:
        await store.close()

    assert (stored.cost_usd, stored.cost_source) == (1, CostSource.ESTIMATED_OWN_PRICES)
