"""`verdict releases`, and the differences that `verdict compare` prints."""

import json
from datetime import timedelta

from tests.support.primes import JUNE, MARCH, import_primes
from tests.support.records import START


def store(verdict_cli, tmp_path, storage, first, count, release, answer):
    path = tmp_path / f"{first}.jsonl"
    rows = (
        {
            "trace_id": f"t{at}",
            "started_at": (START + timedelta(minutes=at) - timedelta(days=9)).isoformat(),
            "provider": "openai",
            "request_model": "gpt-4o",
            "prompt_redacted": f"Where is order {at % 50}?",
            "response_redacted": answer if at % 2 else "It is on its way to you.",
            "tags": {"release": release},
        }
        for at in range(first, first + count)
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    verdict_cli("import", "file", path, "--format", "verdict", "--storage", storage)


def test_the_gate_follows_the_newest_release(verdict_cli, tmp_path, sqlite_url):
    gate = "releases", "--fail-on-regression", "--storage", sqlite_url
    store(verdict_cli, tmp_path, sqlite_url, 0, 300, "v1", "It left the depot today.")
    assert "Too little ran before" in verdict_cli(*gate, exit_code=3).stdout
    store(verdict_cli, tmp_path, sqlite_url, 300, 200, "v2", "It left the depot today.")
    assert "NO REGRESSION  Release v2: 200 calls" in verdict_cli(*gate).stdout
    store(verdict_cli, tmp_path, sqlite_url, 500, 200, "v3", "I'm sorry, but I can't help with that.")
    newest = verdict_cli.json(*gate, "--json", exit_code=1)["releases"][0]
    assert (newest["field"], newest["value"], newest["result"]) == ("tags.release", "v3", "regression")
    assert newest["cells"][0]["metric"] == "refusal_signature"
    verdict_cli(*gate, "v2")
    said = verdict_cli(*gate, "v3", exit_code=1).stdout
    assert "Asked   Where is order" in said and "After   I'm sorry" in said
    assert "named 'v4'" in verdict_cli(*gate, "v4", exit_code=2).output


def test_the_differences_name_what_a_reader_sees_in_real_answers(verdict_cli, shared, sqlite_url):
    import_primes(verdict_cli, shared, sqlite_url)
    sides = "--reference", f"model={MARCH}", "--current", f"model={JUNE}"
    found = verdict_cli.json("compare", *sides, "--storage", sqlite_url, "--json")["differences"]
    said = [each["description"] for each in found]
    assert any(each.startswith('are now just "[No]"') for each in said)
    assert any(each.startswith('no longer open with "Step 1') for each in said)
    assert all(pair["same_question"] for each in found for pair in each["examples"])
