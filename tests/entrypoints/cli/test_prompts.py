"""Prompt versions as a user meets them: imported, listed, compared, exported and erased."""

import json

import msgspec
import pytest

from tests.app.test_prompts import NEW, OLD, call
from tests.support.telemetry import chat, request, span

TOOL = {"name": "find_order", "parameters": {"type": "object"}}


@pytest.fixture
def storage(verdict_cli, sqlite_url, tmp_path):
    """A third of the calls fail from the moment when a line is edited."""
    calls = [
        call(
            number,
            NEW if number >= 480 else OLD,
            error="Overloaded" if number >= 480 and number % 3 == 0 else None,
            tool_definitions=[TOOL],
            model_settings={"top_p": 0.5},
            tenant_id=None,
        )
        for number in range(600)
    ]
    (tmp_path / "calls.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(calls))
    verdict_cli("import", "file", tmp_path / "calls.jsonl", "--format", "verdict", "--storage", sqlite_url)
    return sqlite_url


def versions(verdict_cli, storage):
    (prompt,) = verdict_cli.json("prompts", "--storage", storage, "--json")["prompts"]
    return prompt["versions"]


def test_an_alert_shows_the_edited_line(verdict_cli, storage):
    cells = verdict_cli.json("compare", "--storage", storage, "--json")["cells"]
    old, new = (each["version_id"] for each in versions(verdict_cli, storage))
    (why,) = (each["explanation"] for each in cells if each["metric"] == "provider_error")
    (found,) = why["coincided"]
    assert (found["field"], found["value"], found["replaced"]) == ("prompt_version", new, old)
    assert found["diff"] + "\n" == verdict_cli("prompts", "--storage", storage, "diff", old, new).stdout
    assert f"-{OLD}\n+{NEW}" in found["diff"]
    assert f"prompts diff {old} {new}" in verdict_cli("prompts", "--storage", storage).stdout
    assert (
        "No call has" in verdict_cli("prompts", "diff", old, "v9", "--storage", storage, exit_code=2).output
    )


def test_each_version_has_the_scores_of_its_calls(verdict_cli, storage):
    ids = [each["trace_id"] for each in verdict_cli.export("traces", storage)]
    rows = [
        f"{ids[n]},{word}\n"
        for n, word in ((0, "yes"), (1, "yes"), (598, "yes"), (599, "no"), (597, "no"), (596, "no"))
    ]
    table = "trace_id,thumb\n" + "".join(rows)
    verdict_cli("import", "file", "-", "--score", "helpful=thumb", "--storage", storage, input=table)
    found = [
        [(each["name"], each["count"], each["mean"]) for each in own["scores"]]
        for own in versions(verdict_cli, storage)
    ]
    assert found == [[("helpful", 2, 1)], [("helpful", 4, 0.25)]]
    assert "helpful  25.0% true of 4 scores" in verdict_cli("prompts", "--storage", storage).stdout


def test_an_export_brings_back_the_tools_and_the_same_versions(verdict_cli, storage, tmp_path):
    exported = verdict_cli.export("traces", storage)
    assert (exported[0]["tool_definitions"], exported[0]["model_settings"]) == ([TOOL], {"top_p": 0.5})
    (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, exported[::-1])))
    verdict_cli("import", "file", tmp_path / "out.jsonl", "--storage", tmp_path / "copy.db")
    assert verdict_cli.export("traces", tmp_path / "copy.db")[::-1] == exported
    assert versions(verdict_cli, tmp_path / "copy.db") == versions(verdict_cli, storage)


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "gen_ai.tool.definitions": json.dumps([TOOL]),
            "gen_ai.request.top_p": 0.5,
            "langfuse.observation.prompt.name": "support",
            "langfuse.observation.prompt.version": 3,
        },
        {
            "llm.tools.0.tool.json_schema": json.dumps(TOOL),
            "llm.invocation_parameters": '{"top_p": 0.5}',
            "prompt.id": "support",
            "llm.prompt_template.version": "3",
        },
        {
            "llm.request.functions.0.name": "find_order",
            "llm.request.functions.0.parameters": '{"type": "object"}',
            "ai.settings.topP": 0.5,
            "gen_ai.prompt.name": "support",
            "gen_ai.prompt.version": "3",
        },
    ],
)
def test_telemetry_brings_tools_settings_and_a_vendors_version(verdict_cli, sqlite_url, tmp_path, attributes):
    (tmp_path / "spans.json").write_text(json.dumps(request(span(1, chat("Hi", "Hello", **attributes)))))
    verdict_cli("import", "file", tmp_path / "spans.json", "--storage", sqlite_url)
    (trace,) = verdict_cli.export("traces", sqlite_url)
    assert (trace["tool_definitions"], trace["model_settings"]) == ([TOOL], {"top_p": 0.5})
    assert trace["prompt_version"] == "support@3"


TIME, ASKED = "2026-12-01T09:00:00Z", [{"role": "user", "content": "Hi"}]
VENDOR_RECORDS = {
    "langfuse": {
        "id": "o",
        "traceId": "t",
        "type": "GENERATION",
        "startTime": TIME,
        "input": {"messages": ASKED, "tools": [TOOL]},
        "modelParameters": {"top_p": 0.5},
        "promptName": "support",
        "promptVersion": 3,
    },
    "langsmith": {
        "id": "r",
        "trace_id": "r",
        "run_type": "llm",
        "start_time": TIME,
        "inputs": {"messages": ASKED},
        "extra": {
            "invocation_params": {"tools": [TOOL], "top_p": 0.5},
            "metadata": {"lc_hub_repo": "support", "lc_hub_commit_hash": "3"},
        },
    },
    "datadog": {
        "span_id": "1",
        "trace_id": "2",
        "start_ns": 1_796_115_600 * 10**9,
        "duration": 10**9,
        "meta": {
            "kind": "llm",
            "input": {"messages": ASKED, "prompt": {"id": "support", "version": "3"}},
            "tool_definitions": [TOOL],
            "metadata": {"top_p": 0.5},
        },
    },
    "opik": {
        "id": "s",
        "trace_id": "t",
        "type": "llm",
        "start_time": TIME,
        "input": {"messages": ASKED},
        "metadata": {
            "tools": [TOOL],
            "top_p": 0.5,
            "opik_prompts": [{"name": "support", "version": {"template": "Be kind.", "commit": "3"}}],
        },
    },
}


@pytest.mark.parametrize("vendor", VENDOR_RECORDS)
def test_a_vendors_export_brings_tools_settings_and_its_version(verdict_cli, sqlite_url, tmp_path, vendor):
    (tmp_path / "calls.jsonl").write_text(json.dumps(VENDOR_RECORDS[vendor]))
    verdict_cli("import", "file", tmp_path / "calls.jsonl", "--storage", sqlite_url)
    (trace,) = verdict_cli.export("traces", sqlite_url)
    assert (trace["tool_definitions"], trace["model_settings"]) == ([TOOL], {"top_p": 0.5})
    assert trace["prompt_version"] == "support@3"


def test_a_tables_column_names_the_version(verdict_cli, sqlite_url, tmp_path):
    (tmp_path / "calls.csv").write_text(
        "timestamp,prompt,response,prompt_version\n2026-12-01T09:00Z,Hi,Hello,7\n"
    )
    verdict_cli("import", "file", tmp_path / "calls.csv", "--storage", sqlite_url)
    (version,) = versions(verdict_cli, sqlite_url)
    assert (version["version_id"], version["named"], version["template"]) == ("7", True, None)
