"""Whichever way records come in, no secret reaches the SQLite file or its write-ahead log.

A new way in joins by adding a function with `@way_in`. It sends `plant()` wherever it can carry text.
"""

import asyncio
import base64
import csv
import json
import sqlite3
from contextlib import closing, suppress

import msgspec
import pytest
from google.protobuf.json_format import ParseDict
from litestar.testing import TestClient
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import verdict
from tests.support import histories as h
from tests.support import spools
from tests.support import telemetry as t
from tests.support.calls import APIS
from tests.support.graphql import asking
from tests.support.planter import CANARY, Planter, planted_judgment, planted_run, planted_span, planted_trace
from tests.support.providers import Answer, ProviderServer
from tests.support.records import START, TENANT
from tests.support.servers import collector_app, receiver_app
from tests.support.store_files import readable
from tests.support.vendors import KEYS, Vendors
from verdict.domain.runs.model import nest
from verdict.domain.traces.model import Trace
from verdict.entrypoints.receivers.otlp_ingest import LARGE_BODY_BYTES
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.entrypoints.services import open_store
from verdict.storage import SQLiteStorage

WAYS_IN = []


def way_in(send):
    WAYS_IN.append(send)
    return send


@way_in
def export_file(plant, url, folder, verdict_cli):
    records = [planted_trace(plant), planted_judgment(plant), planted_span(plant), nest(planted_run(plant))]
    path = folder / "export.jsonl"
    path.write_bytes(msgspec.json.Encoder().encode_lines(records))
    verdict_cli("import", "file", path, "--format", "verdict", "--storage", url)


@way_in
def table_file(plant, url, folder, verdict_cli):
    row = {"timestamp": START.isoformat(), "who": plant()}
    row |= {column: plant() for column in ("model", "provider", "prompt", "response", "error")}
    with (path := folder / "calls.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([row.keys(), row.values()])
    verdict_cli("import", "file", path, "--format", "table", "--map", "tags.who=who", "--storage", url)


@way_in
def score_file(plant, url, folder, verdict_cli):
    score = {
        "name": plant.secret("github"),
        "value": plant.secret("email"),
        "source": plant.secret("email"),
        "comment": plant(),
    }
    (path := folder / "scores.jsonl").write_text(json.dumps(score | {"trace_id": "t1"}))
    verdict_cli("import", "file", path, "--format", "verdict", "--storage", url)


@way_in
def storage_methods(plant, url, folder, verdict_cli):
    with SQLiteStorage(url.removeprefix("sqlite:///")) as storage:
        storage.insert_trace(planted_trace(plant))
        storage.insert_judgment(planted_judgment(plant))
        storage.insert_span(planted_span(plant))


@way_in
def manual_span(plant, url, folder, verdict_cli):
    verdict.init(storage=url, instrumentors=[])
    try:
        with suppress(RuntimeError), verdict.span(plant(), payload=plant.payload()):
            raise RuntimeError(plant())
    finally:
        verdict.shutdown()


@way_in
def agent_sdk(plant, url, folder, verdict_cli):
    verdict.init(storage=url, instrumentors=[])
    try:
        with verdict.agent_run(name=plant(), version=plant(), configuration=plant.payload()) as run:
            with run.turn(user_input=plant()) as turn:
                with turn.tool(plant(), arguments=plant.payload(), call_id=plant()) as tool:
                    tool.set_output(plant.payload())
                with suppress(RuntimeError), turn.tool("fails"):
                    raise RuntimeError(plant())
                turn.record_instruction(name="password", text=plant.secret(), source=plant())
                turn.record_context(name="api_key", value=plant.secret())
                turn.record_command(command=plant(), exit_code=1, cwd=plant(), stdout=plant().encode())
                turn.record_test(command=plant(), exit_code=0, output=plant())
                turn.record_artifact(path=plant(), action=plant(), state=plant())
                turn.record_retry(reason=plant(), attempt=1, operation=plant())
                turn.record_handoff(agent_name=plant(), child_run_id=plant(), state=plant())
                turn.record_feedback(kind="copy", value=plant())
                turn.record_outcome(plant(), True)
                turn.set_output(plant())
            run.record_business_outcome("token", plant.secret())
    finally:
        verdict.shutdown()


@way_in
def local_histories(plant, url, folder, verdict_cli):
    histories = h.Histories(verdict_cli, url, folder)
    calls = h.tool_use("t1", plant(), **plant.payload()), h.tool_use("t2", command=plant())
    work = h.reply("m1", plant(), *calls), h.tool_result("t2", plant()), h.reply("m2", plant())
    histories.claude("s", h.user("u1", plant(), version=plant()), *work)
    call = h.item("function_call", call_id="c", name="shell", arguments=json.dumps({"command": [plant()]}))
    output = h.item("function_call_output", call_id="c", output=json.dumps(plant.payload()))
    histories.codex(
        "a", h.meta("a"), *h.task("t", plant(), call, output), h.event("task_complete", error=plant())
    )
    histories.scan()


@way_in
def legacy_store(plant, url, folder, verdict_cli):
    with closing(sqlite3.connect(folder / "old.db", isolation_level=None)) as old:
        old.execute("CREATE TABLE traces (trace_id, started_at, prompt_redacted, error, tags_json)")
        row = START.isoformat(), plant(), plant(), json.dumps({"note": plant()})
        old.execute("INSERT INTO traces VALUES ('t1', ?, ?, ?, ?)", row)
        old.execute("CREATE TABLE drift_signals (signal_id, recommended_action)")
        old.execute("INSERT INTO drift_signals VALUES ('d1', ?)", [plant()])
    verdict_cli("import", "legacy-store", folder / "old.db", "--storage", url)


@way_in
def provider_calls(plant, url, folder, verdict_cli):
    capture_calls(plant, storage=url)


@way_in
def provider_calls_through_a_spool(plant, url, folder, verdict_cli):
    capture_calls(plant, transport="file", spool_directory=folder / "spool")
    import_clean_spool(plant, url, folder, verdict_cli, 3 * len(APIS) + 1)


def capture_calls(plant, **destination):
    verdict.init(**destination, service_name=plant(), release=plant(), tags={"api_key": plant.secret()})
    try:
        with ProviderServer() as server:
            for api in APIS.values():
                client = server.client(api.provider)
                server.script(*(Answer(plant(), ("lookup", plant.payload())) for _ in range(2)))
                server.script(Answer(status=400, body={"error": {"message": plant()}}))
                api.call(client, plant())
                list(api.stream(client))
                with pytest.raises(Exception, match=CANARY):
                    api.call(client)
            server.script(Answer(plant(), ("lookup", plant.payload())))
            raw = server.client("openai").responses.with_streaming_response
            with raw.create(model="m", input=plant(), stream=True) as response:
                list(response.iter_lines())
    finally:
        verdict.shutdown()


def planted_spans(plant):
    def work(kind):
        return {
            "openinference.span.kind": kind,
            "input.value": json.dumps(plant.payload()),
            "output.value": plant(),
        }

    labels = {name: plant() for name in ("gen_ai.request.model", "gen_ai.provider.name", "user.id")}
    spans = (
        t.span(1, work("AGENT"), name=plant()),
        t.span(2, t.chat(plant(), plant(), **labels), parent=1, status={"code": 2, "message": plant()}),
        t.span(3, work("TOOL"), parent=1, name=plant()),
        t.span(4, work("TOOL"), parent=99, name=plant(), scope=plant()),
        t.span(5, work("CHAIN"), name=plant()),
    )
    resource = {name: plant() for name in ("service.name", "service.version", "deployment.environment")}
    return t.request(*spans, resource=resource)


def planted_logs(plant):
    """Of a span that never arrives, so that they wait in the store."""
    return t.logs(77, ("gen_ai.user.message", {"content": plant()}))


@way_in
def telemetry_files(plant, url, folder, verdict_cli):
    turn = {"speaker": "bot", "text": plant(), "timestamp": START.isoformat()}
    records = (
        planted_spans(plant),
        planted_logs(plant),
        {"id": "t", "projectId": "p", "timestamp": START.isoformat(), "release": plant(), "userId": plant()},
        {"conversation_id": "c", "model": plant(), "turns": [turn]},
    )
    (folder / "spans.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert verdict_cli.json("import", "file", folder / "spans.jsonl", "--storage", url)["stored"] == 2


@way_in
def otlp_receiver(plant, url, folder, verdict_cli):
    for_a_worker = t.request(t.span(1, t.chat(plant() + " and" * LARGE_BODY_BYTES, plant()), trace=2))
    binary = ParseDict(t.request(t.span(1, t.chat(plant(), plant()))), ExportTraceServiceRequest(), True)
    (span,) = binary.resource_spans[0].scope_spans[0].spans
    span.trace_id, span.span_id = b"t" * 16, b"s" * 8
    with TestClient(receiver_app(open_store(url), workers=1)) as client:
        protobuf = {"content-type": "application/x-protobuf"}
        client.post("/v1/traces", content=binary.SerializeToString(), headers=protobuf).raise_for_status()
        client.post("/v1/traces", json=planted_spans(plant)).raise_for_status()
        client.post("/v1/traces", json=for_a_worker).raise_for_status()
        client.post("/v1/logs", json=planted_logs(plant)).raise_for_status()
    assert len(verdict_cli.export("traces", url)) == 3


@way_in
def vendor_api(plant, url, folder, verdict_cli):
    call = {
        "id": "o1",
        "traceId": "t1",
        "type": "GENERATION",
        "startTime": START.isoformat(),
        "level": "ERROR",
    }
    call |= {name: plant() for name in ("name", "model", "input", "output", "statusMessage", "userId")}
    with Vendors() as server:
        server.script.append((200, {}, {"data": [call | {"metadata": plant.payload()}], "meta": {}}))
        flags = "--base-url", server.url, "--from", "2020-01-01", "--to", "2030-01-01", "--storage", url
        assert json.loads(verdict_cli("import", "langfuse", *flags, env=KEYS).stdout)["stored"] == 1


@way_in
def dashboard_upload(plant, url, folder, verdict_cli):
    content = base64.b64encode(json.dumps(planted_spans(plant)).encode()).decode()

    async def upload():
        async with asking(url) as ask:
            file = f'{{name: "{plant()}.json", content: "{content}"}}'
            preview = await ask(f"mutation {{ previewFile(upload: {file}) {{ uploadId }} }}")
            job = await ask(
                f'mutation {{ importFile(file: {{uploadId: "{preview["uploadId"]}"}}) {{ jobId }} }}'
            )
            return await ask.result(job, "... on ImportSummary { stored }")

    assert asyncio.run(upload()) == {"stored": 1}


@way_in
def file_transport(plant, url, folder, verdict_cli):
    verdict.init(transport="file", spool_directory=folder / "spool", instrumentors=[])
    get_recorder().record(planted_trace(plant), planted_span(plant), planted_run(plant))
    verdict.shutdown()
    import_clean_spool(plant, url, folder, verdict_cli, 3)


def import_clean_spool(plant, url, folder, verdict_cli, records):
    (segment,) = (folder / "spool").iterdir()
    assert CANARY in segment.read_text()
    assert [secret for secret in plant.secrets if secret[-12:] in segment.read_text()] == []
    assert verdict_cli.json("import", "agent-file", segment, "--storage", url)["stored"] == records


def unredacted_lines(plant):
    return b"".join(map(spools.line, (planted_trace(plant), planted_span(plant), planted_run(plant))))


@way_in
def spool_of_another_program(plant, url, folder, verdict_cli):
    spools.write_segment(folder / "spool", 1, unredacted_lines(plant))
    assert verdict_cli.json("import", "agent-file", folder / "spool", "--storage", url)["stored"] == 3


@way_in
def collector(plant, url, folder, verdict_cli):
    key = plant.secret("hex")
    headers = {"Authorization": f"Bearer {key}", "X-Verdict-Batch-Id": "b1", "X-Verdict-Producer-Id": "p1"}
    rejected = spools.line(Trace(operation=plant())) + plant().encode()
    with TestClient(collector_app(open_store(url), TENANT, key, 1)) as client:
        receipt = client.post(
            "/v1/ingest", content=unredacted_lines(plant) + rejected, headers=headers
        ).json()
    assert (receipt["accepted"], receipt["rejected"]) == (3, 2)


@way_in
def judging_and_labels(plant, url, folder, verdict_cli):
    with SQLiteStorage(url.removeprefix("sqlite:///")) as storage:
        for trace_id in ("t1", "t2"):
            storage.insert_trace(Trace(trace_id, prompt_redacted="q", response_redacted="r"))
    with ProviderServer() as server:
        reply = {"safety": {"reasoning": plant(), "verdict": "PASS"}}
        server.script(
            Answer(text=json.dumps(reply)), Answer(status=400, body={"error": {"message": plant()}})
        )
        judge = "--judge-provider", "openai", "--judge-model", "m", "--judge-base-url", server.url
        verdict_cli("pipeline", *judge, "--capture-judge-telemetry", "--storage", url)
    (path := folder / "labels.jsonl").write_text(
        json.dumps({"trace_id": "t1", "safety": "pass", "note": plant()})
    )
    verdict_cli("label", "import", path, "--by", "ada", "--storage", url)


@pytest.mark.parametrize("send", WAYS_IN)
def test_no_secret_is_stored(send, tmp_path, verdict_cli):
    database, plant = tmp_path / "store.db", Planter()
    SQLiteStorage(database).close()
    # While another connection is open, the log outlives the writer.
    with closing(sqlite3.connect(database)) as reader:
        reader.execute("PRAGMA journal_mode=WAL")
        reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
        send(plant, f"sqlite:///{database}", tmp_path, verdict_cli)
        log = database.with_name("store.db-wal").read_bytes()
    stored = readable(log + database.read_bytes()).lower()  # the search index folds case
    assert CANARY.encode() in log
    assert [secret for secret in plant.secrets if secret.lower().encode()[-12:] in stored] == []
