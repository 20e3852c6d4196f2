"""`opik export --format csv` joins nested keys with underscores, and writes lists as Python source."""

import csv
import json

import pytest

from tests.support.telemetry import Imported, items_in
from verdict.entrypoints.services import open_store

WHEN = {"start_time": "2026-12-01 09:00:00.250000+00:00", "end_time": "2026-12-01 09:00:01+00:00"}
TRACE = {"id": "t", "project_id": "p", "thread_id": "chat-7", "metadata": {"user_id": "ana"}, **WHEN}
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Où est l'ordre?"}]
CHOICE = {"finish_reason": "stop", "logprobs": None, "message": {"role": "assistant", "content": "Here."}}
CALL = {
    "id": "s",
    "trace_id": "t",
    "type": "llm",
    "model": "gpt-4o",
    "provider": "openai",
    **WHEN,
    "input": {"messages": ASKED},
    "output": {"choices": [CHOICE]},
    "metadata": {"created_from": "openai", "id": "chatcmpl-1", "temperature": 0.5},
    "usage": {
        "prompt_tokens": 95,
        "completion_tokens": 11,
        "original_usage.prompt_tokens": 95,
        "original_usage.prompt_tokens_details.cached_tokens": 64,
    },
    "error_info": None,
    "total_estimated_cost": 0.002,
}
FAILED = {
    **CALL,
    "output": None,
    "usage": None,
    "error_info": {"exception_type": "Timeout", "message": "late"},
}


def flat(value, name):
    if not isinstance(value, dict):
        return {name: value}
    return {
        column: cell for key, each in value.items() for column, cell in flat(each, f"{name}_{key}").items()
    }


def as_csv(export, path):
    rows = [flat(export["trace"], "trace") | flat(span, "span") for span in export["spans"]]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({column: None for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


async def calls_in(path):
    imported = Imported(open_store("memory://"))
    summary = await imported.add(*items_in(path))
    traces = await imported.traces()
    await imported.store.close()
    assert summary.problems == []
    return traces


async def test_a_call_keeps_its_text_tokens_and_conversation(tmp_path):
    (call,) = await calls_in(as_csv({"trace": TRACE, "spans": [CALL]}, tmp_path / "t.csv"))

    assert (call.raw_messages, call.response_redacted, call.finish_reason) == (ASKED, "Here.", "stop")
    assert (call.input_tokens, call.cached_input_tokens, call.output_tokens) == (95, 64, 11)
    assert (call.session_id, call.latency_ms, call.cost_usd, call.temperature) == ("chat-7", 750, 0.002, 0.5)


@pytest.mark.parametrize(
    "span",
    [FAILED, {**CALL, "output": {"output": "7"}}, {**CALL, "output": {"output": "['a', 'b']"}}],
    ids=["failed", "a number", "a list in text"],
)
async def test_csv_gives_what_json_does(tmp_path, span):
    export = {"trace": TRACE, "spans": [span]}
    (tmp_path / "t.json").write_text(json.dumps(export))
    assert await calls_in(as_csv(export, tmp_path / "t.csv")) == await calls_in(tmp_path / "t.json")


async def test_a_captured_trace_gives_the_same_calls_as_csv(shared, tmp_path):
    path = shared / "samples/telemetry/opik/cli_trace.json"
    from_csv = await calls_in(as_csv(json.loads(path.read_text()), tmp_path / "t.csv"))
    assert len(from_csv) == 2
    assert from_csv == await calls_in(path)
