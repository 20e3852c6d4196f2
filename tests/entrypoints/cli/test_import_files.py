"""`verdict import file`: finding the format, and refusing clearly."""

import gzip
import json
import shutil
from base64 import b64encode

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.telemetry import chat, request, span
from verdict.adapters.importers import input_file

OTLP = json.dumps(request(span(1, chat("Hi", "Line\u2028break")), span(2, {})), ensure_ascii=False).encode()
OTHER = json.dumps(request(span(3, chat("Hi", "Hello")))).encode()
CONTENTS = {
    "otlp": OTLP,
    "verdict": b'{"started_at": "2026-12-01T09:00:00Z", "response_redacted": "Hello"}\n',
    "table": b"timestamp,model,prompt,response\n2026-12-01T09:00:00Z,m,Hi,Hello\n",
    "voice": b'[{"id": "c", "turns": [{"speaker": "bot", "text": "Hello", "timestamp": 1796115600}]}]',
}


@pytest.fixture
def run(verdict_cli, sqlite_url, tmp_path):
    def run(content, *flags, exit_code=0):
        (tmp_path / "input").write_bytes(content)
        return verdict_cli(
            "import", "file", tmp_path / "input", "--storage", sqlite_url, *flags, exit_code=exit_code
        )

    return run


def counts(result):
    summary = json.loads(result.stdout)
    return summary["seen"], summary["stored"], summary["skip_reasons"]


@pytest.mark.parametrize("name", CONTENTS)
def test_a_file_its_gzip_and_standard_input_are_the_same_calls(run, verdict_cli, sqlite_url, name):
    packed = gzip.compress(CONTENTS[name])
    assert counts(run(CONTENTS[name])) == (1, 1, {})
    assert counts(run(packed, "--format", name)) == (1, 0, {"already_stored": 1})
    piped = verdict_cli("import", "file", "-", "--storage", sqlite_url, input=packed)
    assert counts(piped) == (1, 0, {"already_stored": 1})


def test_a_folder_may_mix_formats_and_one_bad_file_costs_only_itself(verdict_cli, sqlite_url, tmp_path):
    folder = tmp_path / "exports"
    (folder / "manifests").mkdir(parents=True)
    for name, content in {
        **CONTENTS,
        "notes.txt": b"Hello",
        ".hidden": b"x",
        "manifests/a.json": b"{",
    }.items():
        (folder / name).write_bytes(content)
    result = verdict_cli("import", "file", folder, "--storage", sqlite_url)
    assert counts(result) == (5, 4, {"unreadable_file": 1})
    assert "notes.txt" in result.stderr


@pytest.mark.parametrize(
    "columns", ["started_at,provider", "time,observations", "time,batches", "time,turns"]
)
def test_a_table_is_not_mistaken_for_a_format_that_has_such_a_field(run, columns):
    assert counts(run(f"{columns},model\n2026-12-01T09:00:00Z,3,m\n".encode())) == (1, 1, {})


@pytest.mark.parametrize("title", ["", "sep=;\n", "Export of Monday;;;;\n\n"])
def test_a_tools_csv_that_a_spreadsheet_saved_is_still_that_tools(run, title):
    rows = "id;type;startTime;output\na;GENERATION;2026-12-01 09:00;\x1b[1mHi\n  \nb;SPAN;2026-12-01 09:00;\n"
    assert counts(run(f"{title}{rows}".encode())) == (1, 1, {})


@pytest.mark.parametrize("space", ["", " "])
def test_a_tools_csv_from_another_locale(run, verdict_cli, sqlite_url, space):
    rows = (
        "id;type;startTime;output;totalCost;latencyMs\r\n"
        'a;GENERATION;2026-12-01 09:00;"Où; 1,5";0,25;1234,5\r\n'
        "1,23457E+15;GENERATION;2026-12-01 09:00;Hi;;\r\n"
        "b;SPAN;2026-12-01 09:00;;;\r\n"
    )
    saved = rows.replace(";", f";{space}").encode("cp1252")
    refusal = run(saved, exit_code=2).stderr
    assert "--encoding" in refusal and "id was rounded by a spreadsheet" in refusal

    assert counts(run(saved, "--encoding", "cp1252")) == (2, 1, {"invalid_record": 1})
    (trace,) = verdict_cli.export("traces", sqlite_url)
    assert (trace["cost_usd"], trace["latency_ms"]) == (0.25, 1234.5)
    assert trace["response_redacted"] == f"Où;{space} 1,5"


@pytest.mark.parametrize("name", CONTENTS)
def test_what_powershell_redirected_is_read_once_its_encoding_is_named(run, name):
    saved = CONTENTS[name].decode().encode("utf-16")
    assert "--encoding" in run(saved, exit_code=2).stderr
    assert counts(run(saved, "--encoding", "utf-16")) == (1, 1, {})


@pytest.mark.parametrize(("agent", "flag"), [("claude-code", "--claude-root"), ("codex", "--codex-root")])
def test_a_coding_agents_transcript_is_sent_to_import_local(run, shared, agent, flag):
    names = "rollout-*.jsonl" if agent == "codex" else "*-*.jsonl"
    transcripts = [path.read_bytes() for path in (shared / "samples" / agent).rglob(names)]
    assert len(transcripts) > 20
    for transcript in filter(bytes.strip, transcripts):
        assert f"verdict import local {flag}" in run(transcript, exit_code=2).stderr


def test_a_transcript_is_a_table_only_on_request(run):
    line = {"type": "user", "uuid": "u", "parentUuid": None, "sessionId": "s", "timestamp": "2026-12-01"}
    assert "Claude Code transcript" in run(json.dumps(line).encode() + b"\n", exit_code=2).stderr
    assert counts(run(json.dumps(line).encode(), "--format", "table")) == (1, 1, {})
    assert counts(
        run(b'{"type": "event_msg", "payload": "x", "model": "m", "timestamp": "2026-12-02"}\n')
    ) == (1, 1, {})


def test_a_list_of_traces_is_a_table(run):
    assert counts(run(b"[" + CONTENTS["verdict"] + b"]")) == (1, 1, {})


def test_spans_under_rewritten_headers_are_not_taken_for_calls(run):
    saved = b"Name,Span Kind,Start Time,Input\nlookup,TOOL,2026-12-01 09:00,17\n"
    assert "Span Kind is a tracing tool's" in run(saved, exit_code=2).stderr
    assert counts(run(saved, "--format", "table")) == (1, 1, {})


def test_what_verdict_exports_is_recognised(run, verdict_cli, sqlite_url):
    run(
        json.dumps(
            request(span(1, {"openinference.span.kind": "AGENT"}), span(2, chat("Hi"), parent=1))
        ).encode()
    )
    for kind in ("traces", "runs"):
        exported = verdict_cli("export", kind, "--storage", sqlite_url).stdout_bytes
        assert counts(run(exported)) == (1, 0, {"already_stored": 1})


def test_a_legacy_langfuse_export_takes_its_sessions_from_the_traces(verdict_cli, sqlite_url, tmp_path):
    when = "2026-12-01 09:00:00.123000"
    rows = {
        "observations": {
            "id": "o",
            "trace_id": "t",
            "parent_observation_id": "gone",
            "type": "GENERATION",
            "start_time": when,
        },
        "traces": {"id": "t", "project_id": "p", "timestamp": when, "session_id": "s", "release": "v2"},
    }
    for name, row in rows.items():
        (tmp_path / "blob" / name).mkdir(parents=True)
        (tmp_path / "blob" / name / "1.csv").write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
    verdict_cli("import", "file", tmp_path / "blob", "--storage", sqlite_url)
    (trace,) = verdict_cli.export("traces", sqlite_url)
    assert (trace["session_id"], trace["tags"]) == ("s", {"release": "v2", "verdict.source": "langfuse"})


@pytest.mark.parametrize(
    ("content", "stored", "reasons"),
    [
        (b"\xef\xbb\xbf\r\n" + OTLP + b"\r\n\r\n" + OTHER, 2, {}),
        (b'{"resourceSp\n' + OTLP + b"\n" + OTHER[:50], 1, {"invalid_json": 2}),
        (b'ans": []}\n' + OTLP + b"\n", 1, {"invalid_json": 1}),
        (b"[\n" + OTLP + b"\n]", 1, {}),
        (OTLP + b"\n\xef\xbb\xbf" + OTHER, 2, {}),
        (OTLP + b"\n" + OTHER.replace(b"Hello", b"H\xe9llo"), 1, {"invalid_encoding": 1}),
        (OTLP + b'\n{"a": 1}\n{"resourceSpans": 3}', 1, {"unknown_record": 1, "invalid_record": 1}),
        (OTLP + b"\n" + OTHER.replace(b"startTime", b"other"), 1, {"invalid_start_time": 1}),
        (OTHER.replace(b"Hello", rb"\\ud800\\u0000"), 1, {}),
        (b'{"data": [], "meta": {"cursor": "next"}}', 0, {}),
    ],
    ids=[
        "windows",
        "broken ends",
        "starts midway",
        "array",
        "joined",
        "latin-1",
        "strays",
        "undated",
        "unstorable",
        "empty page",
    ],
)
def test_untidy_files(run, content, stored, reasons):
    assert counts(run(content))[1:] == (stored, reasons)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (
            b'{"hello": "world"}',
            (),
            "Tried: datadog, langfuse, langsmith, mlflow, opik, otlp, phoenix, voice",
        ),
        (b"Dear diary,\n", (), "no known format"),
        (b"\x89PNG\r\n\x1a\n\0\0", (), "no known format"),
        (b"", (), "empty"),
        (OTLP[:200], (), "not valid JSON"),
        (b"[" * 100_000, (), "nested too deeply"),
        (gzip.compress(OTLP)[:-20], (), "gzip data is damaged"),
        (b"PAR1 nothing", (), "not a readable Parquet file"),
        (b"\n\x7f\x01\x02", (), "not OTLP protobuf"),
        (CONTENTS["voice"], ("--format", "datadog"), "Try --format auto"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(run, content, flags, message):
    assert message in run(content, *flags, exit_code=2).stderr


@pytest.mark.parametrize("calls", [1, 2, 3, 5])
@pytest.mark.parametrize("between", [",\n", "\n,", "\n,\n"])
def test_a_document_with_each_span_on_its_own_line_is_read_whole(run, calls, between):
    spans = between.join(json.dumps(span(n + 1, chat(f"Hi {n}", "Hello"))) for n in range(calls))
    document = f'{{"resourceSpans": [{{"scopeSpans": [{{"spans": [\n{spans}\n]}}]}}]}}\n'
    assert counts(run(document.encode())) == (calls, calls, {})
    assert "not valid JSON" in run(document.encode()[:-3], exit_code=2).stderr


def test_the_size_limit_holds_after_inflating(run, monkeypatch):
    monkeypatch.setattr(input_file, "MAX_DOCUMENT_BYTES", 10_000)
    assert "the limit for one document" in run(gzip.compress(b"[" + b" " * 10_000 + b"]"), exit_code=2).stderr


def test_protobuf_is_read_alone_or_with_a_length_before_each_message(run):
    def packed(number):
        # Protobuf's own JSON has IDs in base64, where OTLP's has them in hex.
        ids = {
            "traceId": b64encode(bytes([number] * 16)).decode(),
            "spanId": b64encode(bytes([number] * 8)).decode(),
        }
        sent = request(span(number, chat(f"Question {number}", "Hello"), **ids))
        return ParseDict(sent, ExportTraceServiceRequest(), True).SerializeToString()

    first, second = packed(1), packed(2)
    assert counts(run(first)) == (1, 1, {})
    framed = b"".join(len(each).to_bytes(4) + each for each in (first, second))
    assert counts(run(framed)) == (2, 1, {"already_stored": 1})


def test_the_collectors_framed_protobuf(run, shared):
    messages = [
        (shared / "samples/telemetry/otel-openai-v2" / f"default_{each}.pb").read_bytes()
        for each in ("logs", "traces")
    ]
    assert counts(run(b"".join(len(each).to_bytes(4) + each for each in messages))) == (6, 6, {})


@pytest.mark.parametrize(
    ("source", "calls"), [("phoenix", 11), ("langsmith", 16), ("opik", 11), ("datadog", 11)]
)
def test_all_exports_of_the_same_calls_store_them_once(
    verdict_cli, sqlite_url, shared, tmp_path, source, calls
):
    shutil.copytree(
        shared / "samples/telemetry" / source,
        tmp_path / source,
        ignore=shutil.ignore_patterns("expected.json", "*.md"),
    )
    summary = verdict_cli.json(
        "import", "file", tmp_path / source, "--format", source, "--storage", sqlite_url
    )
    assert (summary["stored"], len(verdict_cli.export("traces", sqlite_url))) == (calls, calls)
