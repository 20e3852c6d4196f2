"""Real histories and known traps, against their reference answers."""

import json
import shutil
from collections import Counter

import pytest

from tests.support.histories import Histories, events_of, tally, tokens_of
from verdict.domain.ingest.histories.transcript import Source


def cases(shared, source):
    folder = shared / "samples" / source.value
    expected = json.loads((folder / "expected.json").read_text())["cases"]
    return [(folder / name, case) for name, case in expected.items()]


def check(runs, case):
    tallies = {name: Counter(tally(run)) for name, run in runs.items()}
    assert {name: run["parent_run_id"] for name, run in runs.items()} == {
        each["id"]: each["parent"] for each in case["per_run"]
    }
    for expected in case["per_run"]:
        run = runs[expected["id"]]
        # Versions that write no task events have a turn for each prompt.
        names = (tally(run).keys() & expected.keys()) - (
            set() if expected.get("task_turns") else {"task_turns"}
        )
        assert {name: tallies[expected["id"]][name] for name in names} == {
            name: expected[name] or 0 for name in names
        }
        assert ("child_runs" in tally(run)) == (expected["kind"] == "child")
        if expected["input_tokens"] is None:
            assert {turn["input_tokens"] for turn in run["turns"]} == {None}


@pytest.mark.parametrize("source", Source)
def test_every_sample_gives_its_answers_twice(source, shared, verdict_cli, storage_url, tmp_path):
    for number, (folder, case) in enumerate(cases(shared, source)):
        where = "--storage", storage_url, "--tenant-id", f"case-{number}"
        root = "--claude-root" if source is Source.CLAUDE_CODE else "--codex-root", folder

        first = verdict_cli.json("import", "local", *root, *where)
        runs = {run["run_id"]: run for run in verdict_cli.export("runs", *where[1:])}
        traces = verdict_cli.export("traces", *where[1:])

        check(runs, case)
        assert first["stored"] == len(runs), folder
        assert first["skip_reasons"].get("malformed_line", 0) == case["totals"]["malformed_lines"], folder
        linked = [each["trace_id"] for run in runs.values() for each in events_of(run, "model_call")]
        assert sorted(filter(None, linked)) == sorted(trace["trace_id"] for trace in traces)
        assert len(traces) == (case["totals"]["model_responses"] if source is Source.CLAUDE_CODE else 0)
        if traces:
            assert sum(trace["input_tokens"] for trace in traces) == sum(map(tokens_of, runs.values()))
        assert verdict_cli.json("import", "local", *root, *where)["files_read"] == 0
        assert verdict_cli.json("import", "local", *root, *where, "--reread")["stored"] == 0, folder


@pytest.mark.parametrize("source", Source)
@pytest.mark.parametrize("backwards", [False, True])
def test_files_that_arrive_in_halves_and_in_any_order_give_the_same_runs(
    source, backwards, shared, verdict_cli, tmp_path
):
    for number, (folder, case) in enumerate(cases(shared, source)):
        files = sorted(folder.rglob("*.jsonl*"), reverse=backwards)
        if "traps" not in folder.parts and "fork" not in folder.name and "resume" not in folder.name:
            continue
        histories = Histories(verdict_cli, f"{tmp_path}/{number}.db", tmp_path / str(number))
        for file in files:
            copy = histories.roots[source] / file.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if len(files) == 1 or source is Source.CODEX:
                copy.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
                histories.scan()
            shutil.copy(file, copy)
            histories.scan()

        check(histories.runs(), case)


@pytest.mark.parametrize("source", Source)
def test_a_file_of_every_known_record_is_read(source, shared, histories):
    lines = (shared / "samples" / source.value / "real/record-catalogue/catalogue.jsonl").read_bytes()
    (histories.claude if source is Source.CLAUDE_CODE else histories.codex)("all").write_bytes(lines)

    result = histories.scan()

    assert result["stored"] >= 1
    assert result["skipped"] == 0
