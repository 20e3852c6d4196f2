import json

import msgspec
import pytest

from tests.support.clusters import keyed
from tests.support.intents import requests
from verdict.app.demo.traffic import TRUNCATED_INTENT
from verdict.domain.traces.model import WORKLOAD_TAG
from verdict.domain.values import utc_now
from verdict.entrypoints.cli.running import with_services


@pytest.fixture
def cluster(verdict_cli, storage_url, tmp_path):
    """Runs a subcommand on a store with a dozen recent traces, and gives its JSON."""
    fields = {
        "tenant_id": "tenant-a",
        "started_at": utc_now(),
        "tags": {WORKLOAD_TAG: "agent"},
        "cluster_id": "own",
    }
    traces = [
        keyed(number, intent, prompt_redacted=text, **fields)
        for number, (text, intent) in enumerate(requests(6, ["refund", "alarm"]))
    ]
    (path := tmp_path / "traces.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(traces))
    verdict_cli("import", "file", path, "--format", "verdict", "--storage", storage_url)

    def run(words, exit_code=0):
        flags = "--storage", storage_url, "--tenant", "tenant-a", "--actor", "ops"
        printed = verdict_cli.json("cluster", *flags, *words.split(), exit_code=exit_code)
        assert printed["schema"] == "verdict-cluster-v1"
        return printed["error" if exit_code == 2 else "result"]

    return run


def test_the_documented_commands_run_in_order(cluster):
    assert cluster("normalize --limit 1000")["strategies"]["explicit"] == {"eligible": 12, "ineligible": {}}
    version = cluster("fit --strategy explicit --target-workload agent")["version_id"]
    assert cluster(f"assign --version {version}")["pending"] is False
    assert cluster(f"validate --version {version}")["passed"] is True
    assert cluster(f"activate --version {version} --expected-generation 0")["generation"] == 1
    assert cluster(f"activate --version {version} --expected-generation 0", 2) == "generation_conflict"
    refit = cluster("refit --cutoff 2999-01-01T00:00:00+02:00")["version_id"]
    assert cluster(f"validate --version {refit}", 1)["problems"] == ["It has no cluster."]
    assert cluster(f"rollback --version {version} --expected-generation 1")["generation"] == 2
    cluster("rename --cluster-id refund --display-name Money")
    shown = cluster("inspect --identity-limit 1 --assignment-offset 10 --event-limit 2")
    assert [each["display_name"] for each in shown["identities"]] == ["Money"]
    assert [each["trace_id"] for each in shown["assignments"]] == ["t1", "t0"]
    assert [each["action"] for each in shown["events"]] == ["rename", "rollback"]
    assert [each["state"] for each in shown["versions"]] == ["preview", "active"]


def test_the_pipeline_projects_new_traces_through_the_active_version(cluster, verdict_cli, storage_url):
    pipeline = "pipeline", "--storage", storage_url, "--tenant-id", "tenant-a", "--json"
    assert verdict_cli.json(*pipeline)["clusters"] is None
    assert (
        "No cluster version is active"
        in verdict_cli(*pipeline, "--registry-mode", "active", exit_code=2).stderr
    )
    version = cluster("fit --strategy explicit")["version_id"]
    cluster(f"activate --version {version} --expected-generation 0")
    modes = [("--registry-mode", "active"), (), ("--registry-mode", "off")]
    done = []
    for number, mode in enumerate(modes, 100):
        late = keyed(number, "refund", tenant_id="tenant-a")
        with_services(storage_url, lambda store, late=late: store.ingest.store([late]))
        done.append(verdict_cli.json(*pipeline, *mode)["clusters"])
    assert done == [{"version_id": version, "assigned": 1, "pending": False}] * 2 + [None]
    assert cluster("inspect")["coverage"]["pending"] == 1


def test_an_export_shows_the_active_cluster_and_imports_as_the_traces_own(
    cluster, verdict_cli, storage_url, tmp_path
):
    cluster(f"activate --version {cluster('fit --strategy explicit')['version_id']} --expected-generation 0")
    exported = verdict_cli.export("traces", storage_url, "--tenant-id", "tenant-a")
    assert {each["cluster_id"][:4] for each in exported} == {"clu_"}
    assert {each["registry_label"]["display_name"] for each in exported} == {"refund", "alarm"}
    (path := tmp_path / "export.jsonl").write_text("\n".join(map(json.dumps, exported)))
    importing = "import", "file", path, "--format", "verdict", "--storage"
    assert verdict_cli.json(*importing, storage_url)["stored"] == 0
    verdict_cli(*importing, copy := tmp_path / "copy.db")
    assert {each["cluster_id"] for each in verdict_cli.export("traces", copy, "--tenant-id", "tenant-a")} == {
        "own"
    }


@pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)
def test_each_refusal_has_its_code(cluster, tmp_path):
    refusals = {
        "fit": "invalid_request",
        "fit --strategy explicit --cutoff yesterday": "invalid_request",
        "fit --strategy explicit --target-workload judge": "invalid_request",
        f"fit --strategy semantic --model-path {tmp_path}/absent": "model_unavailable",
        f"fit --strategy semantic --model-path {tmp_path}": "invalid_model_configuration",
        "refit": "no_active_registry",
        "assign --version crv_absent": "unknown_version",
        "inspect --version crv_absent": "unknown_version",
        "normalize --limit 10001": "invalid_limit",
        "inspect --event-offset -1": "invalid_limit",
        "rename --cluster-id clu_absent --display-name x": "invalid_request",
    }
    assert {words: cluster(words, 2) for words in refusals} == refusals
    assert cluster("inspect")["versions"] == []


@pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)
def test_a_version_from_a_folder_needs_that_folder(cluster, tmp_path, monkeypatch):
    from verdict_eval.clustering import FrozenMiniLMEmbedder, HashingEmbedder

    monkeypatch.setattr(FrozenMiniLMEmbedder, "embed", HashingEmbedder.embed)
    (tmp_path / "model.safetensors").write_text("first")
    version = cluster(f"fit --strategy semantic --model-path {tmp_path}")["version_id"]
    activate = f"activate --version {version} --expected-generation 0"
    assert cluster(activate, 2) == "model_path_required"
    (tmp_path / "model.safetensors").write_text("second")
    assert cluster(f"{activate} --model-path {tmp_path}", 2) == "invalid_model_configuration"
    assert cluster(f"validate --version {version} --model-path {tmp_path}", 1)["model"] is False


@pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)
def test_the_hash_embedder_is_called_lexical_wherever_it_is_used(cluster):
    fitted = cluster("fit --strategy semantic --embedder hashing")
    assert "lexical" in fitted["model"]
    for result in (fitted, cluster("inspect")):
        assert {"experimental", "lexical"} <= {each["code"] for each in result["warnings"]}


def test_the_demos_planted_regression_is_found_in_its_cluster_and_no_other(verdict_cli, demo_url):
    cells = verdict_cli.json("compare", "--storage", demo_url, "--group-by", "cluster", "--json")["cells"]
    truncation = {cell["group_name"]: cell["alert"] for cell in cells if cell["metric"] == "truncated"}
    assert len(truncation) == 6
    assert [name for name, alert in truncation.items() if alert] == [TRUNCATED_INTENT]
