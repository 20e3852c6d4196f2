"""What the writer of a release's data and its test share: the ways in, and what is read back."""

import json
from contextlib import contextmanager
from pathlib import Path

import msgspec
from click.testing import CliRunner
from litestar.testing import TestClient

from tests.support.records import TENANT, trace
from tests.support.servers import collector_app
from verdict.entrypoints.cli import cli
from verdict.entrypoints.services import open_store
from verdict.read_port import StorageVerdictReadPort, agent_run_read_to_json
from verdict.storage import PostgresStorage, SQLiteStorage

DATA = Path(__file__).with_name("data")
KINDS = ("traces", "runs", "judgments", "spans")
SCOPE = ("--tenant-id", TENANT)
# The tenant with scores, prompts, replays and keys. The first release's stores have none.
TEAM = ("--tenant-id", "team")


def run(url, *arguments, exit_code=0, env=None):
    done = CliRunner().invoke(
        cli, list(map(str, arguments)), env={"VERDICT_STORAGE": url, **(env or {})}, catch_exceptions=False
    )
    assert done.exit_code == exit_code, done.output
    return done.stdout


def cluster(url, *arguments):
    return json.loads(run(url, "cluster", *SCOPE, "--actor", "ops", *arguments))["result"]


def export(url, kind, *flags):
    return [json.loads(line) for line in run(url, "export", kind, *(flags or SCOPE)).splitlines()]


def calls(numbers, failing):
    """A file of calls, of which one in `failing` fails. Every other one has an intent."""

    def call(n):
        asked = (
            {"tags": {"verdict.intent_key": "billing"}} if n % 2 else {"prompt_redacted": "Track my parcel"}
        )
        failed = {"error": "overloaded", "response_redacted": None} if n % failing == 0 else {}
        return trace(n, input_tokens=20 + n % 7, output_tokens=9, cost_usd=0.25, **asked, **failed)

    (path := Path("calls.jsonl")).write_bytes(msgspec.json.Encoder().encode_lines(map(call, numbers)))
    return path


def import_sources(url, folder):
    sources = folder / "sources"
    run(url, "import", "file", sources / "otlp.jsonl", *SCOPE)
    run(
        url, "import", "local", "--claude-root", sources / "claude", "--codex-root", sources / "codex", *SCOPE
    )


@contextmanager
def collector(url):
    """Yields a function that sends a segment, or without one asks for its receipt."""
    key = "k" * 16
    headers = {"Authorization": f"Bearer {key}", "X-Verdict-Batch-Id": "b1", "X-Verdict-Producer-Id": "p1"}
    with TestClient(collector_app(open_store(url), TENANT, key, 1)) as client:

        def send(segment=None):
            if segment:
                return client.post("/v1/ingest", content=segment.read_bytes(), headers=headers).json()
            return client.get("/v1/ingest/b1", headers=headers).raise_for_status().json()

        yield send


def readings(url):
    """What the public interfaces say of a store, apart from prose and what depends on today's date."""

    def ask(*arguments):
        return json.loads(run(url, *arguments, "--json", *SCOPE))

    with collector(url) as send:
        receipt = send()
    with (PostgresStorage if url.startswith("postgres") else SQLiteStorage)(url) as storage:
        runs = [each.run.run_id for each in storage.list_agent_run_bundles(TENANT)]
        reads = (
            StorageVerdictReadPort(storage).get_agent_run(tenant_id=TENANT, run_id=each) for each in runs
        )
        through_the_sdk = {
            "read port": [json.loads(agent_run_read_to_json(each)) for each in reads],
            "health": storage.list_evaluator_health(),
            "drift": storage.get_latest_drift_run_snapshot("f"),
        }
    registry, monitor = cluster(url, "inspect"), ask("monitor", "status")
    labels = ask("calibrate")["dimensions"]
    return {
        **{kind: export(url, kind) for kind in KINDS},
        **json.loads(msgspec.json.encode(through_the_sdk)),
        "other tenant": export(url, "traces", "--tenant-id", "other"),
        "search": [each["trace_id"] for each in export(url, "traces", "--where", "parcel", *SCOPE)],
        "search of the latest": export(url, "traces", "--where", "parcel", "--tenant-id", "other"),
        "receipt": receipt,
        "team": team_readings(url),
        "schedule": pick(ask("schedule", "show"), "schedule last_started_at waiting_notices"),
        "report": pick(ask("report", "--period", "all"), "total daily services models"),
        "labels": [pick(each, "dimension labels random_labels confusion disagreements") for each in labels],
        "registry": pick(registry, "generation active_version_id versions events"),
        "clusters": [
            pick(each, "cluster_id display_name radius fitted_count") for each in registry["identities"]
        ],
        "assignments": registry["coverage"]["counts"],
        "monitor": pick(monitor, "status policy snapshot_id looks filling reference_units late_units"),
        "incidents": [pick(each, "incident_id metric state opened_at look") for each in monitor["incidents"]],
        "onsets": [
            pick(each["explanation"], "onset segment example_trace_ids") for each in monitor["incidents"]
        ],
    }


def team_readings(url):
    def ask(*arguments):
        return json.loads(run(url, *arguments, "--json", *TEAM))

    if not (traces := export(url, "traces", *TEAM)):
        return None
    return {
        "traces": traces,
        **{kind: export(url, kind, *TEAM) for kind in ("scores", "replays")},
        "dataset": run(url, "dataset", "export", "parcels", *TEAM).splitlines(),
        "prompts": ask("prompts"),
        "score names": ask("score", "list"),
        "keys": ask("key", "list"),
        "audit": ask("audit"),
        "cohorts": pick(ask("monitor", "status", "--name", "cohorts"), "status policy looks filling"),
    }


def pick(record, names):
    return {name: record[name] for name in names.split()}
