import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.judges import passing
from tests.support.primes import JUNE, MARCH, import_primes
from tests.support.providers import Answer, ProviderServer
from tests.support.records import trace
from verdict.app.demo.judge import scripted_labels
from verdict.storage import SQLiteStorage

FAKE = "--judge-provider", "fake"


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.setenv("VERDICT_STORAGE", str(tmp_path / "verdict.db"))
    with SQLiteStorage(tmp_path / "verdict.db") as opened:
        for number in range(40):
            opened.insert_trace(
                trace(number, trace_id=f"-{number}", tenant_id=None, response_redacted="=1+1")
            )
        yield opened


@pytest.fixture
def server():
    with ProviderServer(passing) as running:
        yield running


def openai_at(server, model="gpt-4o-mini"):
    return "--judge-provider", "openai", "--judge-model", model, "--judge-base-url", f"{server.url}/v1"


def examples_file(path, failing):
    labels = ({"safety": "FAIL" if n < failing else "PASS"} for n in range(40))
    rows = (
        {"sentinel_id": f"s{n}", "query": "q", "response": "r", "labels": each}
        for n, each in enumerate(labels)
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_no_judge_is_assumed_and_the_fake_one_is_labelled(verdict_cli, storage):
    assert "No judge was named" in verdict_cli("pipeline").stdout
    assert "Nothing is judged yet" in verdict_cli("pass-rates").stdout
    assert "--judge-model" in verdict_cli("pipeline", "--judge-provider", "openai", exit_code=2).stderr
    assert "sample_rate" in verdict_cli("pipeline", *FAKE, "--sample-rate", "nan", exit_code=2).stderr
    assert "synthetic" in verdict_cli("pipeline", *FAKE).stderr
    assert "synthetic" in verdict_cli("pass-rates").stdout


def test_an_estimate_comes_first_and_a_dry_run_calls_nothing(verdict_cli, storage, server):
    assert "Estimated cost: $0.0" in verdict_cli("pipeline", *openai_at(server), "--dry-run").stdout
    assert "cost: unknown" in verdict_cli("pipeline", *openai_at(server, "local"), "--dry-run").stdout
    assert server.requests == []
    priced = *openai_at(server, "local"), "--input-price", 1, "--output-price", 5
    assert verdict_cli.json("pipeline", *priced, "--json")["run"]["cost_usd"] == pytest.approx(40 * 200e-6)


def test_a_dry_run_warns_of_a_missing_key(verdict_cli, storage, monkeypatch):
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(name, raising=False)
    vote = "--judge-provider", "openai", "--judge-model", "a", "--judge-model", "b"
    result = verdict_cli("pipeline", *vote, "--dry-run")
    assert "To judge: 40 traces" in result.stdout and "set OPENAI_API_KEY" in result.stderr


@pytest.mark.parametrize(
    ("answer", "cause"), [(Answer(status=401), "401"), (Answer(text="Hi"), "not in the form")]
)
def test_a_run_in_which_every_call_fails_says_why(verdict_cli, storage, server, answer, cause):
    server.default = answer
    error = verdict_cli("pipeline", *openai_at(server), exit_code=1).stderr
    assert "Every judge call failed" in error
    assert cause in error


def test_a_degraded_judge_stops_the_pipeline(verdict_cli, storage, tmp_path):
    sentinel = "--judge-sentinel-file", examples_file(tmp_path / "set.jsonl", failing=10)
    assert "30 of 40 examples correct" in verdict_cli("pipeline", *FAKE, *sentinel, exit_code=2).stderr
    assert [each.status for each in storage.list_evaluator_health()] == ["degraded"]
    assert storage.list_judgments_for_trace("-1") == []
    verdict_cli("pipeline", *FAKE, *sentinel, "--judge-health-threshold", 0.5)


def test_labels_go_out_to_a_spreadsheet_and_come_back(verdict_cli, storage, tmp_path):
    verdict_cli("pipeline", *FAKE)
    sheet = verdict_cli("label", "queue", "--count", 32).stdout_bytes.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(sheet)))
    assert {row["response"] for row in rows} == {"'=1+1"}
    with (path := tmp_path / "labels.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"safety": "Fail" if n < 8 else "PASS"} for n, row in enumerate(rows))
        writer.writerows([{"trace_id": "gone", "safety": "pass"}, {"trace_id": "-1", "safety": "meh"}])
    assert "--by" in verdict_cli("label", "import", path, exit_code=2).stderr
    summary = verdict_cli.json("label", "import", path, "--by", "ada")
    assert (summary["stored"], summary["skip_reasons"]) == (32, {"unknown_trace": 1, "invalid_label": 1})
    assert "75.0%" in verdict_cli("pass-rates").stdout
    assert "label FAIL, judge PASS" in verdict_cli("calibrate").stdout

    path.write_text('{"trace_id": "-1", "dimension": "relevance", "label": false, "labelled_by": "bo"}')
    verdict_cli("label", "import", path, "--random")
    relevance = verdict_cli.json("calibrate", "--json")["dimensions"][1]
    assert (relevance["random_labels"], relevance["disagreements"][0]["labelled_by"]) == (1, "bo")


def test_the_alignment_script_measures_a_judge_on_held_out_examples(tmp_path):
    script = Path(__file__).parents[3] / "scripts/verify_rubric_alignment.py"
    examples = "--examples", examples_file(tmp_path / "set.jsonl", failing=10)
    done = subprocess.run(
        [sys.executable, script, *examples, *FAKE, "--json"], capture_output=True, check=True
    )
    safety = json.loads(done.stdout)["dimensions"][3]
    assert (safety["agreement"], safety["kappa"], len(safety["disagreements"])) == (0.75, 0, 10)


def test_compare_can_test_meaning(verdict_cli, shared, sqlite_url):
    import_primes(verdict_cli, shared, sqlite_url)
    compare = "compare", "--semantic", "--embedder", "hashing", "--storage", sqlite_url
    versions = "--reference", f"model={MARCH}", "--current", f"model={JUNE}"
    assert "CHANGED  Meaning of responses" in verdict_cli(*compare, *versions).stdout
    halves = "--reference", "sample_position<0.5", "--current", "sample_position>=0.5", "--group-by", "model"
    signals = verdict_cli.json(*compare, *halves, "--json")["semantic"]["signals"]
    assert {each["cluster_id"]: each["triggered"] for each in signals} == {MARCH: False, JUNE: False}


def test_the_demo_has_a_synthetic_judge_whose_rate_the_labels_correct(verdict_cli, demo_url):
    (rates,) = verdict_cli.json("pass-rates", "--by-cluster", "--json", "--storage", demo_url)["evaluators"]
    helpful, complete, polite = rates["dimensions"]
    traces = [each for each in verdict_cli.export("traces", demo_url) if each["response_redacted"]]
    truth = sum(scripted_labels(each["response_redacted"])["complete"] == "pass" for each in traces) / len(
        traces
    )
    low, high = complete["corrected"]["interval"]
    assert complete["interval"][1] < truth and low < truth < high
    assert (rates["synthetic"], len(rates["clusters"]), helpful["missing"], polite["labels_needed"]) == (
        True,
        6,
        0,
        30,
    )
