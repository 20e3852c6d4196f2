"""examples/rag gives the same picture through the SDK and through OpenTelemetry, and its broken step is named."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from datetime import timedelta

import pytest

from tests.support.browser import serving
from tests.support.excerpts import ROOT
from tests.support.records import START
from tests.support.servers import receiver_app
from verdict.entrypoints.services import open_store

REQUESTS = 60


def run(tracing, release, **variables):
    command = sys.executable, ROOT / "examples/rag/app.py", tracing, release, "--requests", str(REQUESTS)
    own = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    subprocess.run(command, env=own | variables, check=True, timeout=200)


def requests_in(calls):
    found = defaultdict(list)
    for call in sorted(calls, key=lambda call: call["started_at"]):
        labels = call["session_id"], call["tags"]["customer"], call["tags"]["release"], call["step"]
        found[call["request_id"]].append(
            (*labels, call["input_tokens"], call["output_tokens"], call["cost_usd"])
        )
    return sorted(found.values())


def test_both_ways_agree_and_the_refusing_step_is_named(verdict_cli, tmp_path):
    for module in ("openai", "openinference.instrumentation.openai"):
        pytest.importorskip(module)
    sdk, otel, week = (f"sqlite:///{tmp_path}/{name}.db" for name in ("sdk", "otel", "week"))
    run("sdk", "r1", VERDICT_STORAGE=sdk)
    run("sdk", "r2", VERDICT_STORAGE=sdk)
    with serving(receiver_app(open_store(otel))) as url:
        # Small batches part most children from their parents.
        run("otel", "r2", OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_BSP_MAX_EXPORT_BATCH_SIZE="25")

    good, bad = (verdict_cli.export("traces", sdk, "--where", f"release={name}") for name in ("r1", "r2"))
    requests = requests_in(bad)
    assert requests == requests_in(verdict_cli.export("traces", otel))
    assert [[call[3] for call in each] for each in requests] == [["route", "retrieve", "answer"]] * REQUESTS
    assert len({each[0][1] for each in requests}) == 30

    def spans(storage):
        return sorted(
            (each["session_id"], each["name"], each["parent_name"], each["documents"])
            for each in verdict_cli.export("spans", storage)
            if each["session_id"].startswith("r2")
        )

    assert spans(sdk) == spans(otel) and len(spans(otel)) == 4 * REQUESTS

    compared = verdict_cli(
        "compare", "--reference", "release=r1", "--current", "release=r2", "--storage", sdk
    )
    assert "step=answer" in compared.stdout and "step=route" not in compared.stdout

    # A monitor needs days, so the same requests come again and again, one every three minutes.
    repeats = [*[good] * 10, *[bad] * 3]
    path = tmp_path / "week.jsonl"
    with path.open("w") as lines:
        for repeat, calls in enumerate(repeats):
            for call in calls:
                number = repeat * REQUESTS + int(call["session_id"].partition("-")[2])
                ids = {name: f"{repeat}-{call[name]}" for name in ("trace_id", "session_id", "request_id")}
                at = (START + timedelta(minutes=3 * number)).isoformat()
                print(
                    json.dumps(call | ids | {"started_at": at, "ended_at": at, "latency_ms": 500}), file=lines
                )
    verdict_cli("import", "file", path, "--format", "verdict", "--storage", week)
    incidents = verdict_cli.json("monitor", "backtest", "--storage", week, "--json")["incidents"]
    (refusals,) = (each for each in incidents if each["metric"] == "refusal_signature")
    assert "step=answer" in refusals["explanation"]["summary"]
