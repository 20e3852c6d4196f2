"""Import real calls, say what changed, and take everything out again."""

import csv
import json
import random
import shutil

import msgspec
import pytest

from tests.support.primes import JUNE, MARCH, import_primes, published
from tests.support.records import START, TENANT, bundle, trace
from verdict.domain.runs.model import nest
from verdict.domain.scores.model import DimensionScore, Judgment
from verdict.domain.traces.model import SpanRecord, ToolCall
from verdict.domain.values import Verdict

MODELS = (
    "--reference",
    f"request_model={MARCH}",
    "--current",
    f"request_model={JUNE}",
    "--evaluator",
    "imported",
)


def test_the_published_drift_is_reproduced(verdict_cli, shared, storage_url, tmp_path):
    assert import_primes(verdict_cli, shared, storage_url)["stored"] == 2000
    renamed = shutil.copy(shared / "samples/llm-drift/primes.csv", tmp_path / "renamed.csv")
    again = import_primes(verdict_cli, shared, storage_url, renamed)
    assert again.pop("import_id")
    assert again == {"seen": 2000, "stored": 0, "skipped": 2000, "skip_reasons": {"already_stored": 2000}}

    result = verdict_cli.json("compare", *MODELS, "--json", "--storage", storage_url)
    cells, expected = {cell["metric"]: cell for cell in result["cells"]}, published(shared)
    accuracy, length = cells["judge.correct.pass"], cells["response_characters.low"]
    assert (accuracy["reference_value"], accuracy["current_value"], accuracy["direction"]) == (
        0.84,
        0.511,
        "worse",
    )
    assert accuracy["p_value"] == pytest.approx(expected["fisher_two_sided_p_for_correct"], rel=1e-9, abs=0)
    assert length["alert"]
    medians = [length["measure"][side]["median"] for side in ("reference", "current")]
    assert medians == [expected[model]["median_response_characters"] for model in (MARCH, JUNE)]

    printed = verdict_cli(
        "compare", *MODELS, "--fail-on-regression", "--storage", storage_url, exit_code=1
    ).stdout
    assert printed.startswith("Behaviour got worse")
    assert (
        printed.index("from 84.0% to 51.1%")
        < printed.index("Median response length fell")
        < printed.index("Not tested")
    )
    assert "840 of 1,000 → 511 of 1,000; -32.9 points (95% interval" in printed
    assert "Not tested: Truncated responses, as " in printed
    assert "Examples: " not in printed
    in_full = verdict_cli("compare", *MODELS, "--verbose", "--storage", storage_url).stdout
    assert "840 of 1,000 → 511 of 1,000" in in_full and "Examples: " in in_full


@pytest.mark.parametrize("model", [MARCH, JUNE])
def test_random_halves_of_one_model_raise_no_alert(verdict_cli, shared, sqlite_url, tmp_path, model):
    with (shared / "samples/llm-drift/primes.csv").open(newline="", encoding="utf-8") as source:
        rows = [row for row in csv.DictReader(source) if row["model"] == model]
    for seed in range(5):
        for row, half in zip(rows, random.Random(seed).sample("ab" * 500, 1000), strict=True):
            row[f"tags.half{seed}"] = half
    (tmp_path / "halves.jsonl").write_text("\n".join(map(json.dumps, rows)))
    import_primes(verdict_cli, shared, sqlite_url, tmp_path / "halves.jsonl")
    for seed in range(5):
        halves = (
            "--reference",
            f"tags.half{seed}=a",
            "--current",
            f"tags.half{seed}=b",
            "--evaluator",
            "imported",
        )
        assert verdict_cli.json("compare", *halves, "--json", "--storage", sqlite_url)["status"] == "no_alert"


def test_export_then_import_loses_nothing(verdict_cli, storage_url, tmp_path):
    messages = [{"role": "user", "content": [{"type": "text", "text": "a\u2028b 請求"}]}]
    rich = trace(
        raw_messages=messages, prompt_redacted="a\u2028b 請求", tool_calls=(ToolCall("f", {"x": 1}),)
    )
    scores = [DimensionScore("safe", Verdict.UNCLEAR, "Why", "m")]
    records = {
        "traces": [rich, trace(1, error="down", response_redacted=None, tags={"k": "v"}, cost_usd=0.25)],
        "judgments": [Judgment("j", "t0", START, scores, evaluator_config={"t": 0.5}, tenant_id=TENANT)],
        "spans": [SpanRecord("s", "work", "t0", started_at=START, attributes={"n": [1]}, tenant_id=TENANT)],
        "runs": [nest(bundle(agent_name="helper"))],
    }
    for kind, written in records.items():
        (tmp_path / kind).write_bytes(msgspec.json.Encoder().encode_lines(written))
        verdict_cli("import", "file", tmp_path / kind, "--format", "verdict", "--storage", storage_url)
        assert verdict_cli.export(kind, storage_url, "--tenant-id", TENANT) == json.loads(
            msgspec.json.encode(written)
        )
        assert verdict_cli.export(kind, storage_url) == []


def test_bad_lines_are_reported_and_good_ones_kept(verdict_cli, sqlite_url, tmp_path):
    good = '{"started_at": "2026-12-01T09:00:00Z", "tenant_id": "theirs", "modle": "m"}'
    negative = '{"started_at": "2026-12-01T09:00:00Z", "input_tokens": -1}'
    (tmp_path / "in").write_text("\n".join([good, "{broken", "{}", negative, "[" * 100_000, good]))
    flags = ("--format", "verdict", "--storage", sqlite_url, "--tenant-id", "ours")
    result = verdict_cli("import", "file", tmp_path / "in", *flags)
    assert json.loads(result.stdout)["skip_reasons"] == {"invalid_json": 2, "invalid_record": 2}
    for said in (
        "line 2: not JSON",
        "line 3: started_at is missing",
        "line 4: input_tokens must be",
        "modle",
    ):
        assert said in result.stderr
    assert len(verdict_cli.export("traces", sqlite_url, "--tenant-id", "ours")) == 2


def test_a_gate_that_tested_nothing_does_not_pass(verdict_cli, sqlite_url, tmp_path):
    assert "no store at" in verdict_cli("compare", "--storage", sqlite_url, exit_code=2).stderr
    (tmp_path / "in").write_bytes(msgspec.json.encode(trace(tenant_id=None)))
    verdict_cli("import", "file", tmp_path / "in", "--format", "verdict", "--storage", sqlite_url)
    assert verdict_cli("compare", "--storage", sqlite_url).stdout.startswith("Too little to compare")
    verdict_cli("compare", "--fail-on-regression", "--storage", sqlite_url, exit_code=3)
    overlapping = ("--reference", "provider=openai", "--current", "model=gpt-4o", "--storage", sqlite_url)
    assert "match both" in verdict_cli("compare", *overlapping, exit_code=2).stderr
    assert "real traces" in verdict_cli("demo", "--no-serve", "--storage", sqlite_url, exit_code=2).stderr


def test_too_little_to_compare_is_said_once(verdict_cli, sqlite_url):
    at = "--storage", sqlite_url, "--tenant-id", TENANT
    verdict_cli(
        "import", "file", "-", *at, input=msgspec.json.Encoder().encode_lines(list(map(trace, range(9))))
    )
    printed = verdict_cli("compare", *at).stdout
    assert printed.startswith("Too little to compare: the reference side has") and "Not tested" not in printed
    assert "Not tested: Provider errors" in verdict_cli("compare", "--verbose", *at).stdout
