import hashlib
import hmac
import logging
import random
import subprocess
import sys

import openai
import pytest

import verdict
from tests.support.calls import CHAT, QUESTION, read, user
from tests.support.providers import Answer
from verdict.client import get_client, shutdown
from verdict.redaction import RedactionRules
from verdict.schema import ToolCall
from verdict.storage import BufferedStorage, InMemoryStorage, open_storage


def start(**options):
    return verdict.init(storage="memory://", **options).storage


@pytest.mark.parametrize(
    "options",
    [
        {"storage": "mysql://host/db"},
        {"storage": "sqlite:///"},
        {"storage": 7},
        {"sample_rate": 1.5},
        {"sample_rate": float("nan")},
        {"sample_rate": "1"},
        {"redaction_mode": "hash"},
        {"redaction_mode": "encrypt"},
        {"redaction_secret": b"bytes"},
        {"redaction_rules": "absent.toml"},
        {"instrumentors": ["cohere"]},
        {"instrumentors": "openai"},
        {"tenant_id": ""},
        {"service_name": None},
        {"capture_content": "false"},
        {"tags": {"region": None}},
        {"prices": {"m": {}}},
    ],
    ids=str,
)
def test_bad_values_start_nothing(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError):
        verdict.init(**options)
    assert get_client() is None and not list(tmp_path.iterdir())


def test_a_second_init_warns_and_shutdown_undoes_the_first(gpt, caplog):
    unwrapped = vars(openai._base_client.SyncAPIClient)["request"]
    first = verdict.init(storage="memory://")
    assert verdict.init(storage="memory://", sample_rate=0) is first is get_client()
    assert "called again" in caplog.text
    shutdown()
    assert vars(openai._base_client.SyncAPIClient)["request"] is unwrapped
    storage = start()
    CHAT.call(gpt)
    assert len(storage.list_traces()) == 1


def test_the_default_store_is_in_the_folder_where_init_ran(gpt, tmp_path, monkeypatch, verdict_cli):
    monkeypatch.chdir(tmp_path)
    verdict.init()
    monkeypatch.chdir("/")
    CHAT.call(gpt)
    (trace,) = verdict_cli.export("traces", tmp_path / "verdict.db")
    assert (trace["service_name"], trace["environment"]) == ("unknown-service", "production")


def test_settings_reach_every_call(gpt, storage_url):
    storage = verdict.init(
        storage=storage_url,
        service_name="shop",
        environment="staging",
        tenant_id="acme",
        release="v2",
        tags={"region": "eu"},
        prices={"gpt-*": {"input": 1000, "output": 0}},
        redaction_rules=RedactionRules(patterns={"ORDER": r"A-\d+"}),
        redaction_mode="hash",
        redaction_secret="pepper",
    ).storage
    verdict.set_context(user_id="ada")
    CHAT.call(gpt, "Order A-17")
    (trace,) = storage.list_traces(tenant_id="acme")
    assert (trace.service_name, trace.environment, trace.tags) == (
        "shop",
        "staging",
        {"region": "eu", "release": "v2"},
    )
    assert trace.cost_usd == pytest.approx(0.1)
    assert trace.prompt_redacted.endswith(
        f"<ORDER:{hmac.new(b'pepper', b'A-17', 'sha256').hexdigest()[:12]}>"
    )
    assert trace.user_id_hash == hmac.new(b"pepper", b"ada", "sha256").hexdigest()


def test_without_content_only_metadata_is_kept(gpt, server):
    storage = start()
    CHAT.call(gpt)
    fingerprint = storage.list_traces()[0].system_prompt_fingerprint
    shutdown()
    storage = start(capture_content=False)
    server.script(Answer(tool=("lookup", {"order": 7})), Answer(status=500), Answer(body={"error": "Broke"}))
    CHAT.call(gpt)
    with pytest.raises(openai.InternalServerError):
        CHAT.call(gpt)
    CHAT.call(gpt)
    with pytest.raises(KeyError), verdict.span("step"):
        raise KeyError(QUESTION)
    with verdict.span("step") as span:
        span.set_error(QUESTION)
    reported, raised, answered = storage.list_traces()
    assert (answered.prompt_redacted, answered.response_redacted, answered.raw_messages) == (None, None, None)
    assert (answered.input_tokens, answered.system_prompt_fingerprint) == (100, fingerprint)
    assert answered.tool_calls == (ToolCall("lookup", None, "call_1"),)
    assert (raised.error, reported.error) == ("InternalServerError", "ProviderError")
    assert [each.error for each in storage.list_spans()] == ["Error", "KeyError"]


def test_sampling_leaves_the_applications_randomness_alone(gpt, monkeypatch):
    storage, state = start(sample_rate=0), random.getstate()
    CHAT.call(gpt)
    assert storage.list_traces() == [] and random.getstate() == state
    shutdown()
    monkeypatch.setattr("verdict.entrypoints.sdk.recorder._chance", random.Random(1))
    storage = start(sample_rate=0.25)
    for _ in range(60):
        CHAT.call(gpt)
    assert 8 <= len(storage.list_traces()) <= 22


def test_only_the_chosen_providers_are_captured(gpt):
    storage = start(instrumentors=["anthropic"])
    CHAT.call(gpt)
    assert storage.list_traces() == []


def test_an_sdk_that_has_changed_is_warned_of_once(monkeypatch, caplog):
    monkeypatch.delattr(openai._base_client.SyncAPIClient, "request")
    monkeypatch.delattr(openai._base_client.AsyncAPIClient, "request")
    start(instrumentors=["openai"])
    assert caplog.text.count("could not wrap this release of openai") == 1


def test_metrics_hold_counts_and_times(gpt):
    client = verdict.init(storage=BufferedStorage(InMemoryStorage(), flush_interval=60))
    assert client.runtime_metrics.snapshot(client.storage)["capture"]["overhead_ms"]["p50"] is None
    CHAT.call(gpt)
    CHAT.call(gpt)
    client.storage.flush()
    snapshot = client.runtime_metrics.snapshot(client.storage)
    overhead = snapshot["capture"].pop("overhead_ms")
    assert (
        overhead["samples"] == 2
        and 0 < overhead["p50"] <= overhead["p95"] <= overhead["p99"] <= overhead["max"]
    )
    assert snapshot == {
        "capture": {"attempts": 2, "failures": 0, "dropped_records": 0},
        "buffer": {"enabled": True, "pending": 0, "capacity": 10_000, "store_failing": False},
    }


def test_no_statement_reaches_the_applications_log(gpt, sqlite_url, caplog):
    with caplog.at_level(logging.DEBUG):
        verdict.init(storage=sqlite_url)
        CHAT.call(gpt)
        shutdown()
    assert not [each for each in caplog.records if each.name.startswith(("aiosqlite", "verdict"))]


def test_a_conversation_grows_with_its_new_text(gpt, server, tmp_path):
    words, rng = [f"word{n}" for n in range(3000)], random.Random(1)
    verdict.init(storage=tmp_path / "verdict.db", buffered_writes=True)
    history = []
    for _ in range(200):
        question, answer = (" ".join(rng.choices(words, k=50)) for _ in range(2))
        server.script(Answer(text=answer))
        history.append(user(question))
        # The SDK's own checks of a long history would take most of this test's time.
        CHAT.call(gpt, messages=[], extra_body={"messages": history})
        history.append({"role": "assistant", "content": answer})
    assert get_client().storage.list_traces(limit=1)[0].raw_messages == history[:-1]
    shutdown()
    new_text = sum(len(each["content"]) for each in history)
    # Storing each call's history would take 100 times the new text.
    assert (tmp_path / "verdict.db").stat().st_size < 8 * new_text


def test_importing_and_starting_load_nothing_heavy():
    script = """
import sys, verdict
assert not {"msgspec", "asyncio", "wrapt"} & sys.modules.keys()
verdict.init(storage="memory://").storage.list_traces()
heavy = {"litestar", "strawberry", "numpy", "scipy", "asyncpg", "openai", "anthropic", "genai_prices", "click"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


async def test_calls_in_a_turn_are_linked_and_follow_its_run(server, gpt):
    storage = start(tenant_id="acme")
    async with (
        server.client("openai", is_async=True) as client,
        verdict.agent_run(name="a", session_id="s1") as run,
    ):
        async with run.turn(user_input=QUESTION):
            await CHAT.call(client)
            stream = await CHAT.stream(client)
        await read(stream)
    traces = storage.list_traces()[::-1]
    assert {(each.session_id, each.tags["verdict.agent_run_id"]) for each in traces} == {("s1", run.run_id)}
    events = storage.get_agent_run_bundle("acme", run.run_id).events
    assert [each.trace_id for each in events] == [each.trace_id for each in traces]
    assert Answer().text not in str(events)


def test_the_user_is_hashed_without_a_secret_too(gpt):
    storage = start()
    verdict.set_context(user_id="ada")
    CHAT.call(gpt)
    assert storage.list_traces()[0].user_id_hash == hashlib.sha256(b"ada").hexdigest()


def test_the_sdk_and_the_commands_read_one_environment(storage_url, gpt, tmp_path, monkeypatch, verdict_cli):
    (rules := tmp_path / "rules.toml").write_text("[patterns]\norder = 'ORD-[0-9]+'")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "VERDICT_STORAGE", storage_url.replace("sqlite:///", "").replace("verdict.db", "named.db")
    )
    monkeypatch.setenv("VERDICT_TENANT_ID", "acme")
    monkeypatch.setenv("VERDICT_REDACTION_RULES", str(rules))
    verdict.init()
    CHAT.call(gpt, "About ORD-123456")
    verdict.shutdown()
    verdict.init(tenant_id="globex")
    CHAT.call(gpt, "Another tenant's")
    verdict.shutdown()
    with open_storage() as storage:
        storage.insert_trace(verdict.Trace(prompt_redacted="Again ORD-123456"))
        assert [each.tenant_id for each in storage.list_traces()] == ["acme", "acme"]
        assert len(storage.list_traces(tenant_id="globex")) == 1
    exported = verdict_cli("export", "traces").stdout
    assert exported.count("\n") == 2 and "123456" not in exported and not (tmp_path / "verdict.db").exists()


def test_importing_the_sdk_leaves_the_slow_modules_to_its_worker():
    code = "import sys; from verdict import init; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"verdict.domain.redaction", "genai_prices", "numpy"}.isdisjoint(loaded.split())
