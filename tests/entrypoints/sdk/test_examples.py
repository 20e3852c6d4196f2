"""The examples in the documentation run as written."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import verdict
from tests.support.calls import CHAT, QUESTION, user
from tests.support.providers import DUMMY_KEY
from verdict.adapters.prices import PriceTable

MANUAL = Path(__file__).parents[3] / "docs" / "sdk.md"


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def _an_empty_folder_and_a_provider(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    for provider, url in (("OPENAI", f"{server.url}/v1"), ("ANTHROPIC", server.url)):
        monkeypatch.setenv(f"{provider}_API_KEY", DUMMY_KEY)
        monkeypatch.setenv(f"{provider}_BASE_URL", url)


def test_the_manual(tmp_path):
    names = {}
    for example in examples(MANUAL):
        exec(example, names)
    storage = verdict.get_client().storage
    assert storage.get_trace(names["trace_id"]).session_id == "chat-17"
    assert (len(storage.list_traces()), len(storage.list_spans())) == (2, 2)
    (tmp_path / "prices.toml").write_text(*examples(MANUAL, "toml"))
    call = verdict.Trace(request_model="house-1", input_tokens=10**6, output_tokens=10**6)
    assert PriceTable("prices.toml").cost_usd(call) == pytest.approx(1)


def test_the_reference_examples(shared, gpt, server):
    def example(mark):
        (found,) = (each for each in examples(shared / "spec" / "core.md") if mark in each)
        return found

    names = {
        "session_id": "s1",
        "user_message": QUESTION,
        "order_id": 7,
        "lookup_order": lambda order_id: {"id": order_id},
        "respond": lambda question, order: CHAT.text(CHAT.call(gpt, question)),
        "authorized_tenant_id": "__verdict_local__",
        "provider_client": gpt,
        "messages": [user(QUESTION)],
        "gateway_profile": SimpleNamespace(headers=lambda call_id: {"x-call": call_id}),
    }
    exec(example("agent_run(name"), names)
    names["selected_run_id"] = names["run"].run_id
    exec(example("StorageVerdictReadPort(storage)"), names)
    assert names["storage"].trace_exists(names["run"].model_calls[0].trace_id)
    exec(example("model_call_context"), names)
    assert names["storage"].trace_exists(server.requests[-1].headers["x-call"])

    verdict.shutdown()
    exec(example("client = Anthropic()"), names)
    request = "model='claude-haiku-4-5', max_tokens=9, messages=messages"
    exec(example("workload_context").replace("...", request), names)
    latest = names["storage"].list_traces(limit=1)[0]
    assert (latest.provider, latest.service_name, latest.workload) == ("anthropic", "my-app", "agent")
