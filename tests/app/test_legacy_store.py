import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from verdict.domain.values import LOCAL_TENANT
from verdict.read_port import StorageVerdictReadPort, agent_run_read_to_json
from verdict.storage import PostgresStorage, SQLiteStorage


@pytest.fixture
def old(shared, tmp_path):
    (tmp_path / "old").mkdir()
    return shutil.copyfile(shared / "samples/legacy-store/verdict-0.1.0a19.db", tmp_path / "old/a ?#.db")


@pytest.fixture
def expected(shared):
    return json.loads((shared / "samples/legacy-store/expected.json").read_text().replace("+00:00", "Z"))


def plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def has(record, fields):
    assert {name: record[name] for name in fields} == fields


def test_the_sample_is_copied_whole_twice_and_left_untouched(old, expected, verdict_cli, storage_url):
    before = old.read_bytes()

    first, second = (
        verdict_cli.json("import", "legacy-store", old, "--storage", storage_url) for _ in range(2)
    )

    assert (first["stored"], first["skipped"], second["skip_reasons"]) == (106, 0, {"already_stored": 106})
    listed = first["found"] | first["not_carried_over"] | {"verdict_schema_migrations": 2}
    assert listed == {table: rows for table, rows in expected["table_rows"].items() if rows}
    assert (old.read_bytes(), list(old.parent.iterdir())) == (before, [old])
    traces = [
        trace
        for tenant in (LOCAL_TENANT, "tenant-a")
        for trace in verdict_cli.export("traces", storage_url, "--tenant-id", tenant)
    ]
    by_id = {trace["trace_id"]: trace for trace in traces}
    assert Counter(trace["tenant_id"] for trace in traces) == expected["traces"]["listed_for_tenant"]
    for example in expected["traces"]["examples"].values():
        has(by_id[example["trace_id"]], example | {"tenant_id": example["tenant_id"] or LOCAL_TENANT})
    judgments = {each["judgment_id"]: each for each in verdict_cli.export("judgments", storage_url)}
    has(judgments[expected["judgments"]["example"]["judgment_id"]], expected["judgments"]["example"])
    fingerprints = Counter(each["evaluator_fingerprint"] for each in judgments.values())
    assert fingerprints == expected["judgments"]["by_fingerprint"]
    assert (
        verdict_cli.export("traces", storage_url, "--where", "response_empty=true finish_reason=tool_use")
        == []
    )


def test_spans_runs_and_drift_are_readable_through_the_storage_api(old, expected, verdict_cli, storage_url):
    verdict_cli("import", "legacy-store", old, "--storage", storage_url)
    path = storage_url.removeprefix("sqlite:///")

    with SQLiteStorage(path) if path != storage_url else PostgresStorage(storage_url) as storage:
        spans = {span.span_id: plain(span) for span in storage.list_spans()}
        assert len(spans) == expected["spans"]["total"]
        for example in expected["spans"]["examples"]:
            has(spans[example["span_id"]], example)
        for run in expected["agent_runs"]:
            read = StorageVerdictReadPort(storage).get_agent_run(tenant_id=LOCAL_TENANT, run_id=run["run_id"])
            assert json.loads(agent_run_read_to_json(read)) == run["read_port"]
            bundle = storage.get_agent_run_bundle(LOCAL_TENANT, run["run_id"])
            assert Counter(event.event_type for event in bundle.events) == run["events_by_type"]
        drift = expected["legacy_drift"]
        snapshot = storage.get_latest_drift_run_snapshot(drift["run"]["evaluator_fingerprint"])
        assert plain(snapshot) == [drift["run"], drift["signals"]]
        assert plain(storage.list_drift_signals()) == drift["signals"]


def test_rows_still_in_the_log_are_read_and_a_bad_row_costs_only_itself(old, verdict_cli, sqlite_url):
    with closing(sqlite3.connect(old, isolation_level=None)) as writer:
        writer.execute("UPDATE traces SET tags_json = '{' WHERE rowid = (SELECT max(rowid) FROM traces)")
        writer.execute("UPDATE traces SET tenant_id = 'b' WHERE session_id = 'conv-0'")
        writer.execute("UPDATE agent_turns SET input_tokens = 5, cached_input_tokens = 90, output_tokens = 1")
        result = verdict_cli.json("import", "legacy-store", old, "--storage", sqlite_url)

    assert result["skip_reasons"] == {"invalid_record": 1}
    assert verdict_cli.export("judgments", sqlite_url, "--tenant-id", "b")
    assert {
        turn["input_tokens"] for run in verdict_cli.export("runs", sqlite_url) for turn in run["turns"]
    } == {95}


@pytest.mark.parametrize("content", [b"", b"timestamp,prompt\n" * 50])
def test_another_kind_of_file_is_refused_before_a_store_is_made(content, verdict_cli, tmp_path):
    (path := tmp_path / "old.db").write_bytes(content)

    result = verdict_cli("import", "legacy-store", path, "--storage", tmp_path / "new.db", exit_code=2)

    assert "store of Verdict 0.1.0a19" in result.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_a_small_store_is_copied_with_each_record_in_its_tenant(verdict_cli, storage_url, tmp_path):
    """The others need the reference data."""
    when = {"started_at": "2026-09-01T13:00:00+00:00"}
    of_run = {"tenant_id": "shop", "run_id": "r", "status": "completed"}
    rows = {
        "traces": when
        | {"trace_id": "t", "tenant_id": "shop", "parent_span_id": "s", "tags_json": '{"tries": 2}'}
        | {"prompt_redacted": "I am ada@example.com", "response_redacted": "Hello", "cost_usd": 0.25},
        "judgments": {"judgment_id": "j", "trace_id": "t", "evaluator_fingerprint": "f" * 64}
        | {"created_at": when["started_at"], "dimensions_json": '[{"name": "kind", "verdict": "fail"}]'},
        "spans": when | {"span_id": "s", "name": "answer", "trace_id": None},
        "import_sources": when
        | {"tenant_id": "shop", "observed_at": when["started_at"], "source_session_id": "source"},
        "agent_runs": when | of_run | {"source_session_id": "source"},
        "agent_turns": when
        | of_run
        | {"turn_id": "u", "sequence": 0, "input_tokens": 5, "cached_input_tokens": 90},
        "agent_events": of_run
        | {"event_id": "e", "turn_id": "u", "sequence": 0, "occurred_at": when["started_at"]}
        | {"event_type": "model_call", "trace_id": "t"},
        "monitor_policies": {"policy_id": "p"},
    }
    with closing(sqlite3.connect(old := tmp_path / "old.db", isolation_level=None)) as db:
        for table, row in rows.items():
            db.execute(f"CREATE TABLE {table} ({', '.join(row)})")
            db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", list(row.values()))
    before = old.read_bytes()

    first, second = (
        verdict_cli.json("import", "legacy-store", old, "--storage", storage_url) for _ in range(2)
    )

    assert (first["stored"], second["stored"], first["not_carried_over"]) == (4, 0, {"monitor_policies": 1})
    assert old.read_bytes() == before
    (call,), (judgment,), (span,), (run,) = (
        verdict_cli.export(kind, storage_url, "--tenant-id", "shop")
        for kind in ("traces", "judgments", "spans", "runs")
    )
    has(call, {"prompt_redacted": "I am <EMAIL>", "response_redacted": "Hello", "cost_usd": 0.25})
    assert (call["tags"]["tries"], judgment["dimensions"][0]["verdict"], span["name"]) == (
        "2",
        "fail",
        "answer",
    )
    assert [(turn["input_tokens"], turn["events"][0]["trace_id"]) for turn in run["turns"]] == [(95, "t")]
