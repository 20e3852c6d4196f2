import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing, contextmanager

import httpx
import pytest
from google.rpc.status_pb2 import Status
from litestar.testing import TestClient
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from benchmarks.speed.calls import Calls
from tests.support.providers import Answer, ProviderServer
from tests.support.servers import receiver_app
from tests.support.telemetry import chat, logs, request, span
from verdict.adapters.prices import PriceTable
from verdict.domain.errors import InputError
from verdict.domain.redaction import RedactionPolicy, RedactionRules, Redactor
from verdict.domain.traces.filters import Filter
from verdict.entrypoints.receivers import otlp
from verdict.entrypoints.receivers.otlp_ingest import LARGE_BODY_BYTES, PART_BYTES, OtlpIngest
from verdict.entrypoints.services import open_store

KEY = "a-key-for-" + "these-tests"
JSON, PROTOBUF = {"content-type": "application/json"}, {"content-type": "application/x-protobuf"}
GZIP = JSON | {"content-encoding": "gzip"}
CALL = json.dumps(request(span(1, chat("Hi", "Hello")))).encode()
KEPT = (
    "SELECT * FROM spans",
    "SELECT target_id, number, target_at FROM scores WHERE trace_row IS NOT NULL",
    "SELECT run_id, status FROM agent_runs",
)


def receiver(url, key=None, in_flight=4):
    store = open_store(url, busy_seconds=0.05)
    return TestClient(receiver_app(store, None, key, max_in_flight=in_flight, max_request_bytes=10_000))


@contextmanager
def receiver_process(url):
    """Ends with kill -9, so that only what was committed survives."""
    command = [sys.executable, "-m", "verdict", "import", "receive-otlp", "--port", "0", "--storage", url]
    environment = os.environ | {"VERDICT_COLLECTOR_API_KEY": KEY}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield re.search(r"http://\S+", process.stderr.readline())[0]
        finally:
            process.kill()


def test_the_real_exporter_and_instrumentor_and_a_kill_after_the_200(storage_url, verdict_cli):
    headers = {"Authorization": f"Bearer {KEY}"}
    tracing, instrumentor = TracerProvider(resource=Resource({"service.name": "shop"})), OpenAIInstrumentor()
    with receiver_process(storage_url) as endpoint, ProviderServer(Answer(text="On its way")) as provider:
        exporter = OTLPSpanExporter(endpoint, headers=headers, compression=Compression.Gzip, timeout=60)
        tracing.add_span_processor(SimpleSpanProcessor(exporter))
        instrumentor.instrument(tracer_provider=tracing)
        try:
            agent = {"openinference.span.kind": "AGENT", "session.id": "s1"}
            with tracing.get_tracer("app").start_as_current_span("helper", attributes=agent):
                asked = [{"role": "user", "content": "Where is my order? I am ada@example.com"}]
                provider.client("openai").chat.completions.create(model="gpt-4o-mini", messages=asked)
        finally:
            instrumentor.uninstrument()
        batch = request(*(span(n, chat("Hi", f"Hello {n}"), trace=n) for n in range(1, 201)))
        assert httpx.post(endpoint, json=batch, headers=headers, timeout=60).status_code == 200
    tracing.shutdown()

    call, *others = verdict_cli.export("traces", storage_url)
    (run,) = verdict_cli.export("runs", storage_url)
    assert len(others) == 200
    assert (call["prompt_redacted"], call["response_redacted"]) == (
        "Where is my order? I am <EMAIL>",
        "On its way",
    )
    assert (call["service_name"], call["session_id"], call["request_model"]) == ("shop", "s1", "gpt-4o-mini")
    assert [event["trace_id"] for event in run["turns"][0]["events"]] == [call["trace_id"]]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (CALL, {"content-type": "Application/JSON; charset=utf-8"}),
        (gzip.compress(CALL[:50]) + gzip.compress(CALL[50:]), GZIP),
        (zlib.compress(CALL), JSON | {"content-encoding": "deflate"}),
        ([CALL[:50], CALL[50:]], JSON),
    ],
    ids=["parameters", "gzip", "deflate", "chunked"],
)
def test_a_request_and_its_retry_store_one_call(sqlite_url, verdict_cli, body, headers):
    with receiver(sqlite_url) as client:
        for path in ("/v1/traces", "/api/public/otel/v1/traces"):
            reply = client.post(path, content=body, headers=headers)
            assert (reply.status_code, reply.text, reply.headers["content-type"]) == (
                200,
                "{}",
                "application/json",
            )
    assert len(verdict_cli.export("traces", sqlite_url)) == 1


def test_logged_text_outlives_a_restart(sqlite_url, verdict_cli):
    with receiver(sqlite_url) as client:
        client.post("/v1/logs", json=logs(1, ("gen_ai.choice", {"message": {"content": "Hello"}})))
    with receiver(sqlite_url) as client:
        client.post("/v1/traces", json=request(span(1, chat())))
    assert [trace["response_redacted"] for trace in verdict_cli.export("traces", sqlite_url)] == ["Hello"]


def test_empty_requests_and_metrics_are_answered(sqlite_url):
    with receiver(sqlite_url) as client:
        assert client.post("/v1/traces", json={}).json() == {}
        empty = client.post("/v1/logs", headers=PROTOBUF)
        assert (empty.status_code, empty.content, empty.headers["content-type"]) == (
            200,
            b"",
            *PROTOBUF.values(),
        )
        assert "does not store metrics" in client.post("/v1/metrics", json={}).text


@pytest.mark.parametrize(
    ("body", "headers", "status", "reason"),
    [
        (CALL, {"content-type": "text/plain"}, 415, "Content-Type"),
        (CALL, JSON | {"content-encoding": "br"}, 415, "Content-Encoding"),
        (CALL[:-5], JSON, 400, "not JSON"),
        (b"[]", JSON, 400, "not an object"),
        (b'{"resourceSpans": "x"}', JSON, 400, "must be a list"),
        (b'{"a":' * 1500, JSON, 400, "nested too deeply"),
        (CALL, GZIP, 400, "not valid gzip"),
        (gzip.compress(CALL)[:-9], GZIP, 400, "not valid gzip"),
        (CALL, PROTOBUF, 400, "not OTLP protobuf"),
        (b" " * 10_001, JSON, 413, "over 10,000 bytes"),
        (b" " * 10_001, PROTOBUF, 413, "batch is lost. Raise --max-request-bytes"),
        ([b" " * 6000] * 2, JSON, 413, "over 10,000 bytes"),
        (gzip.compress(b" " * 5_000_000), GZIP, 413, "once inflated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_reason_in_the_senders_encoding(body, headers, status, reason):
    with receiver("memory://") as client:
        reply = client.post("/v1/traces", content=body, headers=headers)
    message = Status.FromString(reply.content).message if headers is PROTOBUF else reply.json()["message"]
    assert reply.status_code == status
    assert reason in message


def test_a_bad_span_is_rejected_alone(sqlite_url, verdict_cli):
    sent = ExportTraceServiceRequest()
    sent.resource_spans.add().scope_spans.add().spans.add(name="no IDs")
    with receiver(sqlite_url) as client:
        as_json = client.post("/v1/traces", json=request(span(1, chat()), span(0, chat()), span(2, {})))
        as_protobuf = client.post("/v1/traces", content=sent.SerializeToString(), headers=PROTOBUF)
    assert as_json.json() == {
        "partialSuccess": {"rejectedSpans": "1", "errorMessage": "span 2: it has no ID"}
    }
    assert ExportTraceServiceResponse.FromString(as_protobuf.content).partial_success.rejected_spans == 1
    assert len(verdict_cli.export("traces", sqlite_url)) == 1


def test_a_busy_store_asks_for_a_retry(sqlite_url, tmp_path):
    with receiver(sqlite_url) as client, closing(sqlite3.connect(tmp_path / "verdict.db")) as other:
        client.post("/v1/traces", json=request(span(2, chat())))
        other.execute("BEGIN IMMEDIATE")
        busy = client.post("/v1/traces", content=CALL, headers=JSON)
        other.rollback()
        assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
        assert client.post("/v1/traces", content=CALL, headers=JSON).status_code == 200
    with receiver(sqlite_url, in_flight=0) as client:
        assert client.post("/v1/traces", content=CALL, headers=JSON).status_code == 503


def test_a_key_is_required_once_it_is_set():
    with receiver("memory://", KEY) as client:

        def status(**options):
            return client.post("/v1/traces", json={}, **options).status_code

        assert [status(headers={"authorization": each}) for each in ("", "Bearer no", "Basic ?", KEY)] == [
            401
        ] * 4
        assert (status(headers={"authorization": f"bearer {KEY}"}), status(auth=("any", KEY))) == (200, 200)


@pytest.mark.parametrize(
    ("key", "message"), [("", "verdict key create --role ingest"), ("short", "16 to 512")]
)
def test_it_does_not_listen_beyond_loopback_without_a_good_key(verdict_cli, monkeypatch, key, message):
    monkeypatch.setattr("verdict.entrypoints.serving.listen", lambda host, port: pytest.fail("it listened"))
    options = {"env": {"VERDICT_COLLECTOR_API_KEY": key}, "exit_code": 2}
    assert (
        message
        in verdict_cli(
            "import", "receive-otlp", "--host", "0.0.0.0", "--storage", "memory://", **options
        ).stderr
    )


async def test_workers_store_what_the_server_would_under_the_users_rules_and_prices(tmp_path):
    redactor = Redactor(RedactionPolicy("hash", "pepper", RedactionRules(patterns={"ORDER": r"ord-\d+"})))
    prices = PriceTable({"*": {"input": 1_000_000, "output": 0}})
    usage = {"gen_ai.usage.input_tokens": 3, "gen_ai.usage.output_tokens": 1}
    calls = [
        span(n, chat(f"About ord-{n}. " + "Well? " * 2000, "Hello") | usage, trace=n) for n in range(1, 9)
    ]
    body = json.dumps(request(*calls, span(9, {}) | {"spanId": ""})).encode()
    assert len(body) > LARGE_BODY_BYTES
    results = []
    for workers in (0, 1):
        store = open_store(str(tmp_path / f"{workers}.db"))
        otlp = OtlpIngest(store.using(redactor=redactor, prices=prices), "scope", workers)
        with pytest.raises(InputError, match="not OTLP protobuf"):
            await otlp.receive("acme", body, True, False)
        summary = await otlp.receive("acme", body, False, False)
        results.append((summary, [each async for each in store.trace_repository.stream("acme", Filter())]))
        await otlp.close()
        await store.close()

    summary, ((trace, *_),) = results[1]
    assert results[0] == results[1]
    assert (summary.stored, summary.skipped, trace.cost_usd) == (8, 1, 3)
    assert trace.prompt_redacted.startswith("About <ORDER:")


async def test_a_request_that_workers_read_in_parts_is_stored_as_it_is_whole(tmp_path):
    body = ExportTraceServiceRequest.FromString(next(Calls("parts").recent(60)))
    spans = body.resource_spans[0].scope_spans[0].spans
    spans[-3].span_id = b""
    # A root that comes long after its call.
    spans.append(spans.pop(1))
    assert body.ByteSize() > 3 * PART_BYTES
    results = []
    for workers in (0, 2):
        store = open_store(str(tmp_path / f"{workers}.db"))
        otlp = OtlpIngest(store, "", workers)
        with pytest.raises(InputError, match="not OTLP protobuf"):
            await otlp.receive("acme", body.SerializeToString()[:-1], True, False)
        summary = await otlp.receive("acme", body.SerializeToString(), True, False)
        traces = [each async for some in store.trace_repository.stream("acme", Filter()) for each in some]
        async with store.database.read() as tx:
            kept = [sorted(await tx.fetch(query), key=str) for query in KEPT]
        results.append((summary, sorted(traces, key=lambda each: each.trace_id), kept))
        await otlp.close()
        await store.close()

    summary, traces, kept = results[1]
    assert results[0] == results[1]
    assert [each.location for each in summary.problems] == [f"span {len(spans) - 3}"]
    assert {each.step for each in traces} == {"answer"}
    assert [len(traces), *map(len, kept[1:])] == [60, 12, 12]


def test_without_the_extra_protobuf_is_refused_in_plain_text(monkeypatch, request):
    monkeypatch.setitem(sys.modules, "google.rpc.status_pb2", None)
    otlp._protobuf_types.cache_clear()
    request.addfinalizer(otlp._protobuf_types.cache_clear)
    with receiver("memory://") as client:
        reply = client.post("/v1/traces", headers=PROTOBUF)
        assert client.post("/v1/traces", json={}).status_code == 200
    assert (reply.status_code, reply.headers["content-type"].partition(";")[0]) == (415, "text/plain")
    assert "verdict-llm[telemetry]" in reply.text


def test_a_full_batch_of_large_spans_fits_by_default(sqlite_url, verdict_cli):
    spans = [span(n + 1, chat("Hi", "Hello") | {"document": "x" * 40_000}) for n in range(512)]
    body = json.dumps(request(*spans))
    assert len(body) > 19 * 2**20
    with receiver_process(sqlite_url) as url:
        headers = JSON | {"authorization": f"Bearer {KEY}"}
        assert httpx.post(url, content=body, headers=headers, timeout=120).status_code == 200
    assert len(verdict_cli.export("traces", sqlite_url)) == 512
