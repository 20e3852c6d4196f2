"""Datasets and replays as a user runs them, against the providers' real SDKs."""

import asyncio
import csv
import json
import signal
import sys
import threading
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

import verdict
from tests.support.primes import JUNE, MARCH
from tests.support.providers import Answer, ProviderServer
from tests.support.replays import NEW, OLD, REFUSAL, WEATHER, NoisyModel, asked, call, write_questions
from verdict.domain.values import hash_user
from verdict.entrypoints.cli.running import with_services

TOOLS = [{"type": "function", "function": WEATHER}]


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    with ProviderServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", running.url)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", running.url)
        yield running


def keep(calls, url="verdict.db"):
    with_services(url, lambda services: services.ingest.store(calls), create=True)


@pytest.fixture
def replay(verdict_cli, server):
    def run(*flags, **options):
        chosen = () if {"--dataset", "--where"} & set(flags) else ("--where", "")
        return verdict_cli.json("replay", *chosen, "--yes", "--json", *flags, **options)

    return run


def cells(result):
    return {each["metric"]: each for each in result["cells"]}


def by_model(**answers):
    return lambda request: answers["new" if request.body["model"] == NEW else "old"]


def test_a_worse_candidate_fails_the_gate_and_writes_its_reports(replay, server, tmp_path):
    server.default = NoisyModel({OLD: 0, NEW: 0.4})
    write_questions(tmp_path / "set.jsonl", 40)
    flags = "--fail-on-regression", "--junit", "out/r.xml", "--markdown", "r.md"
    result = replay("--dataset", "set.jsonl", "--model", NEW, *flags, exit_code=1)
    assert (result["result"], result["pairs"], len(server.requests)) == ("regression", 40, 80)
    assert result["summary"].startswith("The candidate is worse, in a test of 40 pairs. Refusals went")
    failed = ElementTree.parse("out/r.xml").findall(".//testcase[failure]")
    assert [each.get("name") for each in failed] == ["result", "refusal_signature"]
    assert "| Refusals | 0.0% |" in (tmp_path / "r.md").read_text()


@pytest.mark.parametrize(("calls", "exit_code", "result"), [(5, 3, "inconclusive"), (80, 0, "no_regression")])
def test_an_equal_candidate_passes_only_with_enough_pairs(replay, calls, exit_code, result):
    keep(map(call, range(calls)))
    found = replay("--model", NEW, "--fail-on-regression", "--junit", "r.xml", exit_code=exit_code)
    assert found["result"] == result
    assert len(ElementTree.parse("r.xml").findall(".//error")) == bool(exit_code)
    monthly = found["monthly_cost"]
    assert monthly["calls"] == 30 * calls
    # 60 new and 40 cached input tokens and 20 output tokens, at gpt-4o-mini's prices.
    assert monthly["original_usd"] == pytest.approx(30 * calls * (60 * 0.15 + 40 * 0.075 + 20 * 0.6) / 1e6)


@pytest.mark.parametrize("hours", [24, 26, 60, 240])
def test_the_month_is_projected_from_whole_days(replay, hours):
    start = datetime(2026, 3, 1, tzinfo=UTC)
    keep(call(hour, started_at=start + timedelta(hours=hour)) for hour in range(hours))
    assert replay("--model", NEW, "--limit", "1")["monthly_cost"]["calls"] == 24 * 30


def test_ctrl_c_has_its_own_exit_code_and_the_replay_resumes(verdict_cli, replay, server):
    keep(map(call, range(20)))

    def interrupt(request):
        if (request.body["model"], asked(request)) == first.setdefault("call", (NEW, asked(request))):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return Answer()

    first, server.default = {}, interrupt
    # A shell's background job ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        stopped = verdict_cli("replay", "--where", "", "--model", NEW, "--yes", exit_code=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert "the same command resumes" in stopped.stderr
    server.default = Answer()
    assert (replay("--model", NEW)["pairs"], len(server.requests)) == (20, 40)


def test_nothing_is_sent_without_approval(verdict_cli, server):
    keep([call(1)])
    said = verdict_cli("replay", "--where", "", "--model", NEW, exit_code=2).stderr
    assert "Estimate: 1 pair, 2 model calls, about $" in said
    assert "--yes or --max-cost" in said
    assert verdict_cli.json("replay", "--where", "", "--model", NEW, "--dry-run", "--json")["pairs"] == 1
    assert not server.requests


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--where", "model=none", "--model", NEW), "No call matches"),
        (("--where", ""), "Name the candidate"),
        (("--dataset", "nothing", "--model", NEW), "There is no dataset 'nothing'"),
        (("--dataset", "nothing.csv", "--model", NEW), "No such file"),
        (
            ("--where", "", "--model", "claude-haiku-4-5"),
            "A replay on anthropic needs a key: set ANTHROPIC_API_KEY",
        ),
        (("--where", "", "--model", "mine", "--max-cost", "1"), "mine has no known price"),
        (("--where", "", "--edit-prompt", "Be rude", ""), "holds the text to replace"),
        (("--where", "", "--target", "nowhere:answer"), "Cannot load nowhere:answer"),
        (("--where", "", "--model", NEW, "--pairwise"), "A pairwise judge needs a model"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(verdict_cli, server, monkeypatch, flags, message):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    keep([call(1)])
    assert message in verdict_cli("replay", "--yes", "--junit", "r.xml", *flags, exit_code=2).stderr
    assert ElementTree.parse("r.xml").find(".//error") is not None
    assert not server.requests


@pytest.mark.parametrize(("status", "calls", "most"), [(404, 60, 1), (400, 60, 60), (400, 3, 6), (500, 3, 6)])
def test_a_candidate_that_fails_every_call_is_an_error(replay, server, status, calls, most):
    keep(map(call, range(calls)))
    server.default = by_model(new=Answer(status=status), old=Answer())
    flags = "--model", NEW, "--max-retries", "0", "--concurrency", "2"
    failed = replay(*flags, exit_code=2)
    assert (failed["status"], failed["result"]) == ("failed", "inconclusive")
    assert "candidate" in failed["reason"]
    assert len(server.requests) <= most

    server.default = Answer()
    assert replay(*flags)["pairs"] == calls
    assert sum(each.body["model"] == OLD for each in server.requests) == calls


def test_a_run_that_reached_its_budget_resumes_without_paying_twice(replay, server):
    keep(call(number, max_tokens=20) for number in range(80))
    stopped = replay("--model", NEW, "--max-cost", "0.005", "--fail-on-regression", exit_code=3)
    assert stopped["status"] == "budget_reached"
    assert 0 < stopped["cost_usd"] <= 0.005
    assert replay("--model", NEW)["result"] == "no_regression"
    assert len({(each.body["model"], asked(each)) for each in server.requests}) == len(server.requests) == 160


def test_a_budget_below_the_dearest_call_buys_nothing(verdict_cli, server):
    # The candidate goes first, and its call alone would fit.
    keep([call(1, request_model="gpt-4o", max_tokens=1000)])
    refused = verdict_cli("replay", "--where", "", "--model", OLD, "--max-cost", "0.005", exit_code=2)
    assert "one call costs $0.01" in refused.stderr
    assert not server.requests


def test_replays_are_exported_with_their_pairs(verdict_cli, replay, server):
    keep(map(call, range(3)))
    server.default = by_model(old=Answer("Write to ada@example.com"), new=Answer(REFUSAL))
    result = replay("--model", NEW)
    text = verdict_cli("export", "replays").stdout
    exported = json.loads(text)
    assert exported["replay"] == result
    said = {
        (each["call"]["trace_id"], each["original"]["text"], each["candidate"]["text"])
        for each in exported["pairs"]
    }
    assert said == {(f"t{n}", "Write to <EMAIL>", REFUSAL) for n in range(3)}
    assert not verdict_cli("export", "replays", "--tenant-id", "other").stdout
    assert "not to replays" in verdict_cli("export", "replays", "--where", "model=x", exit_code=2).stderr
    verdict_cli("import", "file", "-", "--format", "verdict", input=text, exit_code=2)


def test_a_month_of_no_known_cost_is_not_projected(verdict_cli, server):
    keep([call(1, request_model="mine")])
    said = verdict_cli("replay", "--where", "", "--model", "yours", "--yes").stdout
    assert "It made 2 calls of unknown cost" in said
    assert "a month" not in said


def test_calls_that_cannot_be_sent_are_counted_by_reason(replay, server):
    picture = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
    keep(
        [
            call(0),
            call(1, raw_messages=None),
            call(2, raw_messages=[{"role": "user", "content": picture}]),
            call(3, raw_messages=[{"role": "user", "content": "word " * 150_000}] * 2),
            call(4, tool_definitions=[{"type": "web_search"}]),
            call(5, raw_messages=[{"type": "function_call_output", "call_id": "c", "output": "Sun"}]),
            call(6, request_model=None),
            call(7),
        ]
    )
    too_long = Answer(status=400, body={"error": {"message": "maximum context length exceeded"}})
    server.default = lambda request: too_long if asked(request) == "Question 7" else Answer()
    result = replay("--model", NEW)
    once = dict.fromkeys(("no_content", "image", "hosted_tool", "incomplete", "no_model"), 1)
    assert (result["pairs"], result["left_out"]) == (1, once | {"too_long": 2})


def test_another_providers_calls_are_never_sent_to_openai_by_a_guess(verdict_cli, server, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    keep([call(1, provider="azure")])
    said = verdict_cli("replay", "--where", "", "--model", NEW, "--dry-run", exit_code=2).stderr
    assert "a provider that Verdict cannot call" in said


_SCHEMA = {"type": "object", "properties": {"say": {"type": "string"}}, "required": ["say"]}
_ASKED = {"role": "user", "content": "Rain?"}
_RECORDED = {
    "chat": {
        "raw_messages": [
            {"role": "developer", "content": "Be kind."},
            _ASKED,
            {
                "role": "assistant",
                "tool_calls": [
                    {"id": "c1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "Sun"},
        ],
        "tool_definitions": TOOLS,
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": _SCHEMA}},
        "model_settings": {"top_p": 0.5, "stop": "END", "tool_choice": "required"},
    },
    "responses": {
        "raw_messages": [
            {"role": "system", "content": "Be kind."},
            {"role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city": "Oslo"}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Sun"},
        ],
        "tool_definitions": [{"type": "function", **WEATHER}],
        "response_format": {"type": "json_schema", "name": "reply", "schema": _SCHEMA},
        "model_settings": {"top_p": 0.5, "stop": ["END"], "tool_choice": "required"},
    },
    "anthropic": {
        "raw_messages": [
            {"role": "system", "content": [{"type": "text", "text": "Be kind."}]},
            _ASKED,
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Sun"}]},
        ],
        "tool_definitions": [
            {"name": "weather", "description": "The forecast", "input_schema": WEATHER["parameters"]}
        ],
        "response_format": {"type": "json_schema", "schema": _SCHEMA},
        "model_settings": {"top_p": 0.5, "stop_sequences": ["END"], "tool_choice": {"type": "any"}},
    },
    "google": {
        "raw_messages": [
            {"role": "system", "parts": [{"text": "Be kind."}]},
            {"role": "user", "parts": [{"text": "Rain?"}]},
            {
                "role": "model",
                "parts": [{"function_call": {"id": "c1", "name": "weather", "args": {"city": "Oslo"}}}],
            },
            {"role": "user", "parts": [{"function_response": {"name": "weather", "response": "Sun"}}]},
        ],
        "tool_definitions": [
            {
                "function_declarations": [
                    WEATHER
                    | {
                        "parameters": {
                            "type": "OBJECT",
                            "properties": {"city": {"type": "STRING"}},
                            "required": ["city"],
                        }
                    }
                ]
            }
        ],
        "response_format": _SCHEMA,
        "model_settings": {
            "top_p": 0.5,
            "stop_sequences": ["END"],
            "tool_config": {"function_calling_config": {"mode": "ANY"}},
        },
    },
}


@pytest.mark.parametrize("shape", _RECORDED)
def test_a_call_of_any_provider_is_translated_for_each(replay, server, shape):
    keep([call(1, temperature=0.3, max_tokens=77, **_RECORDED[shape])])
    replay("--model", "claude-haiku-4-5")
    replay("--model", "gemini-2.5-flash")
    anthropic, openai, google, _ = (each.body for each in server.requests)
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    assert openai == {
        "model": OLD,
        "messages": [
            {"role": "system", "content": "Be kind."},
            _ASKED,
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "c1", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "Sun"},
        ],
        "max_tokens": 77,
        "temperature": 0.3,
        "top_p": 0.5,
        "stop": ["END"],
        "tools": TOOLS,
        "tool_choice": "required",
        "response_format": _RECORDED["chat"]["response_format"],
    }
    assert anthropic == {
        "model": "claude-haiku-4-5",
        "system": "Be kind.",
        "messages": _RECORDED["anthropic"]["raw_messages"][1:],
        "tools": _RECORDED["anthropic"]["tool_definitions"],
        "output_config": {
            "format": {"type": "json_schema", "schema": _SCHEMA | {"additionalProperties": False}}
        },
        "max_tokens": 77,
        "temperature": 0.3,
        **_RECORDED["anthropic"]["model_settings"],
    }
    assert google["generationConfig"] == {
        "maxOutputTokens": 77,
        "temperature": 0.3,
        "topP": 0.5,
        "stopSequences": ["END"],
        "responseMimeType": "application/json",
        "responseJsonSchema": _SCHEMA,
    }
    assert google["contents"][1]["parts"][0]["functionCall"] == {"name": "weather", "args": {"city": "Oslo"}}
    assert google["contents"][2]["parts"] == [
        {"functionResponse": {"name": "weather", "response": {"result": "Sun"}}}
    ]
    assert google["toolConfig"] == {"functionCallingConfig": {"mode": "ANY"}}
    assert WEATHER["parameters"] in google["tools"][0]["functionDeclarations"][0].values()


def captured(server, send):
    verdict.init(storage="sqlite:///verdict.db")
    try:
        send()
    finally:
        verdict.shutdown()
    server.reset()


def test_a_call_whose_earlier_messages_the_provider_holds_is_left_out(replay, server):
    def send():
        for held in (
            {},
            {"previous_response_id": None},
            {"previous_response_id": "resp_1"},
            {"conversation": "conv_1"},
            {"prompt": {"id": "pmpt_1"}},
        ):
            server.client("openai").responses.create(model=OLD, input="And then?", **held)
        google = server.client("google")
        google.models.generate_content(
            model="gemini-2.5-flash", contents="And?", config={"cached_content": "c"}
        )

    captured(server, send)
    result = replay("--model", NEW)
    assert (result["pairs"], result["left_out"]) == (2, {"incomplete": 4})


def test_thinking_is_as_it_was_recorded_unless_the_model_turns_that_down(replay, server):
    from google.genai.types import GenerateContentConfig, ThinkingConfig

    thinking = {"type": "enabled", "budget_tokens": 1024}

    def send():
        config = GenerateContentConfig(
            max_output_tokens=50, thinking_config=ThinkingConfig(thinking_budget=0)
        )
        google = server.client("google")
        google.models.generate_content(model="gemini-2.5-flash", contents="Rain?", config=config)
        server.client("anthropic").messages.create(
            model="claude-haiku-4-5", max_tokens=2000, messages=[_ASKED], thinking=thinking
        )

    captured(server, send)
    refusal = {
        "error": {"code": 400, "message": "Budget 0 is invalid. This model only works in thinking mode."}
    }
    server.script(Answer(status=400, body=refusal))
    result = replay("--where", "model=gemini-2.5-flash", "--model", "gemini-2.5-pro")
    sent = [each.body["generationConfig"].get("thinkingConfig", {}) for each in server.requests]
    assert [list(each.values()) for each in sent] == [[0], [], [0]]
    assert result["warnings"] == ["Not sent to the candidate, which does not take it: thinking_config."]
    replay("--where", "provider=anthropic", "--model", "claude-sonnet-4-5")
    assert [each.body["thinking"] for each in server.requests[3:]] == [thinking] * 2


def test_effort_and_safety_settings_go_to_their_own_provider(replay, server):
    rule = {"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}

    def send():
        google = server.client("google")
        config = {"safety_settings": [rule]}
        google.models.generate_content(model="gemini-2.5-flash", contents="Rain?", config=config)
        server.client("anthropic").messages.create(
            model="claude-haiku-4-5", max_tokens=200, messages=[_ASKED], output_config={"effort": "low"}
        )

    captured(server, send)
    not_sent = "Not sent to the candidate, which does not take it: {}."
    result = replay("--where", "model=gemini-2.5-flash", "--model", NEW)
    assert result["warnings"] == [not_sent.format("safety_settings")]
    assert replay("--where", "provider=anthropic", "--model", NEW)["warnings"] == [not_sent.format("effort")]
    google, anthropic = (each.body for each in server.requests[1::2])
    assert google["safetySettings"] == [rule]
    assert (anthropic["output_config"], "effort" in anthropic) == ({"effort": "low"}, False)


def test_a_strict_tool_stays_strict_or_the_result_says_that_it_did_not(replay, server):
    schema = WEATHER["parameters"] | {"additionalProperties": False}
    tool = {"name": "weather", "input_schema": schema, "strict": True}
    keep([call(1, provider="anthropic", request_model="claude-haiku-4-5", tool_definitions=[tool])])
    assert replay("--model", NEW)["warnings"] == []
    openai, anthropic = (each.body for each in server.requests)
    assert (anthropic["tools"], openai["tools"][0]["function"]["strict"]) == ([tool], True)
    assert "strict_tools" not in openai | anthropic

    not_sent = ["Not sent to the candidate, which does not take it: strict_tools."]
    assert replay("--model", "gemini-2.5-flash")["warnings"] == not_sent
    refusal = {"error": {"message": "Invalid schema for function 'weather': 'required' must have every key"}}
    server.script(Answer(status=400, body=refusal))
    assert replay("--model", NEW)["warnings"] == not_sent
    assert "strict" not in server.requests[-2].body["tools"][0]["function"]


@pytest.mark.parametrize("shared", ["$defs", "definitions"])
def test_anthropic_gets_a_schema_that_it_takes(replay, server, shared):
    stars = {"type": ["object", "null"], "properties": {"stars": {"type": "integer", "minimum": 1}}}
    schema = {"type": "object", "properties": {"rating": {"$ref": f"#/{shared}/R"}}, shared: {"R": stars}}
    keep([call(1, response_format={"type": "json_schema", "json_schema": {"name": "r", "schema": schema}})])
    replay("--model", "claude-haiku-4-5")
    sent = server.requests[0].body["output_config"]["format"]["schema"]
    assert sent["properties"] == {"rating": {"$ref": "#/$defs/R"}}
    assert sent["$defs"]["R"] == stars | {
        "properties": {"stars": {"type": "integer", "description": "{minimum: 1}"}},
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "settings",
    [{"parallel_tool_calls": False}, {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}],
)
def test_one_tool_at_a_time_is_asked_of_either_provider(replay, server, settings):
    keep([call(1, tool_definitions=TOOLS, model_settings=settings)])
    assert replay("--model", "claude-haiku-4-5")["warnings"] == []
    anthropic, openai = (each.body for each in server.requests)
    assert anthropic["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    assert (openai["parallel_tool_calls"], "parallel_tool_calls" in anthropic) == (False, False)


def test_a_setting_that_the_candidate_turns_down_is_left_out_and_said(replay, server):
    keep([call(1, temperature=0.3, model_settings={"top_k": 5})])
    refusal = {"error": {"message": "Unsupported value: 'temperature'", "param": "temperature"}}
    server.script(Answer(status=400, body=refusal))
    assert (
        "Not sent to the candidate, which does not take it: temperature, top_k."
        in replay("--model", NEW)["warnings"]
    )
    assert [each.body.get("temperature") for each in server.requests] == [0.3, None, 0.3]


def test_bad_arguments_are_a_regression_and_no_tool_is_run(replay, server):
    keep(call(number, tool_definitions=TOOLS) for number in range(12))
    server.default = by_model(
        old=Answer("", ("weather", {"city": "Oslo"})), new=Answer("", ("weather", {"town": 1}))
    )
    found = cells(replay("--model", NEW))
    assert (found["invalid_tool_call"]["current_value"], found["invalid_tool_call"]["severity"]) == (
        1,
        "alert",
    )
    assert found["tool.weather"]["effect"] == 0
    assert len(server.requests) == 24


def test_tools_and_schemas_are_rated_over_the_calls_that_have_them(replay, server):
    shape = {"type": "json_schema", "json_schema": {"name": "any", "schema": {"type": "object"}}}
    keep(call(number, tool_definitions=TOOLS) for number in range(2))
    keep(call(number, response_format=shape) for number in range(2, 10))
    keep(map(call, range(10, 160)))

    def answer(request):
        arguments = {"city" if request.body["model"] == OLD else "town": "Oslo"}
        return Answer("", ("weather", arguments)) if "tools" in request.body else Answer("{}")

    server.default = answer
    result = replay("--model", NEW)
    tools, schema = cells(result)["invalid_tool_call"], cells(result)["follows_schema"]
    assert (tools["current_n"], tools["current_value"]) == (2, 1)
    assert (schema["current_n"], schema["current_value"]) == (8, 1)
    assert result["result"] == "inconclusive"


def test_a_new_prompt_reaches_only_the_candidate(replay, server, tmp_path):
    keep([call(1)])
    (tmp_path / "new.txt").write_bytes("\ufeffBe brief.\r\nAlways.\r\n".encode())
    replay("--system-prompt", "new.txt")
    replay("--edit-prompt", "kind", "exact")
    prompts = [each.body["messages"][0]["content"] for each in server.requests]
    assert prompts == ["Be brief.\nAlways.", "Be kind.", "Be exact.", "Be kind."]


@pytest.mark.parametrize(("bias", "result"), [(False, "regression"), (True, "inconclusive")])
def test_a_pairwise_judge_sees_both_orders(replay, server, bias, result):
    def model(request):
        if request.body["model"] != "judge":
            return Answer("Good." if request.body["model"] == OLD else "Poor.")
        first_wins = bias or "[first answer]\nGood." in json.loads(asked(request))["response"]
        return Answer(json.dumps({"first_is_better": {"verdict": "PASS" if first_wins else "FAIL"}}))

    keep(map(call, range(10)))
    server.default = model
    found = replay("--model", NEW, "--pairwise", "--judge-provider", "openai", "--judge-model", "judge")
    assert (found["result"], len(server.requests)) == (result, 40)
    assert cells(found)["pairwise.preferred"]["reference_value"] == (0 if bias else 1)


@pytest.mark.parametrize(("readable", "result"), [(True, "regression"), (False, "inconclusive")])
def test_a_kept_evaluator_grades_both_sides(verdict_cli, replay, server, tmp_path, readable, result):
    def model(request):
        if request.body["model"] != "judge":
            return Answer("Good." if request.body["model"] == OLD else "Poor.")
        said = json.dumps({"right": {"verdict": "FAIL" if "Poor" in asked(request) else "PASS"}})
        return Answer(
            said if readable or "on the way" in asked(request) or "Good" in asked(request) else "Hm"
        )

    keep(map(call, range(10)))
    server.default = model
    (tmp_path / "r.toml").write_text(
        'name="mine"\nversion="1"\n[[dimensions]]\nname="right"\ndescription="Right."'
    )
    verdict_cli("pipeline", "--judge-provider", "openai", "--judge-model", "judge", "--rubric", "r.toml")
    found = replay("--model", NEW, "--evaluator", "mine")
    assert found["result"] == result
    assert ("judge.right.pass" in cells(found)) == readable


def test_a_scorer_that_breaks_on_the_candidates_answers_is_a_regression(server, tmp_path):
    server.default = by_model(old=Answer("12 apples"), new=Answer("some apples"))
    questions = write_questions(tmp_path / "set.jsonl", 10)
    result = verdict.replay(
        questions, model=NEW, scorers=[lambda trace: int(trace.response_redacted[:2]) > 0]
    )
    assert (result.result, result.cells[0].metric) == ("regression", "scorer_error")
    assert "ValueError" in result.warnings[0]


def test_a_replay_is_never_traffic(verdict_cli, server, tmp_path):
    client = server.client("openai", is_async=True)

    async def application(messages):
        verdict.set_context(workload="agent")
        with verdict.span("answer"):
            return await client.chat.completions.create(model=NEW, messages=messages)

    async def from_a_notebook():
        return verdict.replay(write_questions(tmp_path / "set.jsonl", 3), target=application)

    verdict.init(storage="sqlite:///traffic.db")
    try:
        result = asyncio.run(from_a_notebook())
        server.client("openai").chat.completions.create(model="real", messages=[_ASKED])
    finally:
        verdict.shutdown()
    assert (result.pairs, len(server.requests)) == (3, 7)
    assert [each["request_model"] for each in verdict_cli.export("traces", "traffic.db")] == ["real"]
    assert verdict_cli.export("spans", "traffic.db") == []


def test_nothing_unredacted_reaches_the_store_or_a_report(replay, server, tmp_path):
    (tmp_path / "set.csv").write_text(f"prompt,model\nWrite to ada@example.com,{OLD}\n")
    server.default = Answer("Sent to bob@example.com", ("mail<b>|x", {"to": "eve@example.com"}))
    replay("--dataset", "set.csv", "--model", NEW, "--junit", "r.xml", "--markdown", "r.md")
    assert asked(server.requests[0]) == "Write to <EMAIL>"
    assert not [each for each in tmp_path.glob("[rv]*") if b"@example.com" in each.read_bytes()]
    assert r"mail\<b\>\|x" in (tmp_path / "r.md").read_text()
    assert "mail<b>|x" in "".join(ElementTree.parse("r.xml").getroot().itertext())


def test_a_failure_in_a_report_is_redacted_by_the_given_rules(verdict_cli, server, tmp_path):
    (tmp_path / "rules.toml").write_text("[patterns]\nemployee = 'EMP-\\d+'\n")
    keep([call(1)])
    flags = "--where", "latency_ms>EMP-12", "--model", NEW, "--redaction-rules", "rules.toml"
    verdict_cli("replay", *flags, "--markdown", "r.md", exit_code=2)
    report = (tmp_path / "r.md").read_text()
    assert "EMPLOYEE" in report and "EMP-12" not in report


def test_a_dataset_exports_to_a_file_that_replays_alike(verdict_cli, replay, server, tmp_path):
    keep([call(1, temperature=0, **_RECORDED["anthropic"]), call(2)])
    verdict_cli("dataset", "add", "one", "--trace", "t1")
    assert "already" in verdict_cli("dataset", "add", "one", "--where", "", exit_code=2).stderr
    (tmp_path / "one.jsonl").write_text(verdict_cli("dataset", "export", "one").stdout)
    replay("--dataset", "one", "--model", NEW)
    replay("--dataset", "one.jsonl", "--model", NEW, "--storage", "ci.db")
    bodies = [each.body for each in server.requests]
    assert bodies[:2] == bodies[2:]
    assert bodies[0]["temperature"] == 0
    verdict_cli("dataset", "remove", "one")
    assert verdict_cli.json("dataset", "list", "--json") == {"datasets": []}


@pytest.mark.parametrize(
    "content",
    [
        "My questions\n\nQuestion;System Prompt;Expected\n\nRain?;Be kind.;no\n",
        json.dumps({"system": "Be kind.", "input": "Rain?", "Expected": "no"}),
        json.dumps(
            {
                "messages": [
                    {"role": "system", "content": "Be kind."},
                    _ASKED,
                    {"role": "assistant", "content": "No"},
                ],
                "Expected": "no",
            }
        ),
    ],
)
def test_files_as_people_write_them_give_the_same_call(verdict_cli, server, tmp_path, content):
    (tmp_path / "set.txt").write_text(content)
    verdict_cli("dataset", "add", "mine", "--file", "set.txt")
    found = verdict_cli.json("dataset", "export", "mine")
    assert found["raw_messages"] == [{"role": "system", "content": "Be kind."}, _ASKED]
    assert found["tags"]["Expected"] == "no"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"prompt": "a"}\n{"prompt": \n{"prompt": "b"}\n', "line 2"),
        ("model,text\na,b\n", "--map prompt=COLUMN"),
    ],
)
def test_a_bad_file_is_refused_whole(verdict_cli, server, tmp_path, content, message):
    (tmp_path / "set.txt").write_text(content)
    assert message in verdict_cli("dataset", "add", "mine", "--file", "set.txt", exit_code=2).stderr


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize(
    "who", [("--user-id", "ada"), ("--where", "Lovelace"), ("--where", "tags.customer=acme")]
)
def test_a_dataset_outlives_pruning_but_not_erasure(verdict_cli, replay, storage_url, who, pruned):
    hers = {"raw_messages": [{"role": "user", "content": "I am Lovelace"}], "tags": {"customer": "acme"}}
    keep([call(1, user_id_hash=hash_user("ada"), **hers), call(2)], storage_url)
    store = "--storage", storage_url
    verdict_cli("dataset", "add", "both", "--where", "", *store)
    verdict_cli("dataset", "add", "hers", "--where", "Lovelace", *store)
    if pruned:
        assert verdict_cli.json("prune", "--older-than", "1d", "--json", *store)["deleted"]["traces"] == 2
    assert replay("--dataset", "both", "--model", NEW, *store)["pairs"] == 2
    assert verdict_cli.json("delete", *who, "--yes", "--json", *store)["deleted"]["kept_calls"] == 3
    (left,) = verdict_cli.json("dataset", "list", "--json", *store)["datasets"]
    assert (left["name"], left["calls"]) == ("both", 1)
    assert verdict_cli.json("dataset", "list", "--json", "--tenant-id", "other", *store) == {"datasets": []}


def test_no_table_names_a_person_who_was_erased(verdict_cli, replay, tmp_path):
    contacts = {"name": "mail", "description": "Writes to Lovelace"}
    keep([call(1, tool_definitions=[contacts]), call(2)])
    verdict_cli("dataset", "add", "both", "--where", "model=gpt-4o-mini")
    verdict_cli("dataset", "add", "others", "--where", "Question -Lovelace")
    verdict_cli("dataset", "add", "Lovelace", "--where", "")
    verdict_cli("dataset", "remove", "Lovelace")
    replay("--where", "Question -Lovelace", "--model", NEW)
    verdict_cli("prune", "--older-than", "1d")
    verdict_cli("delete", "--where", "Lovelace", "--yes")
    assert b"lovelace" not in b"".join(each.read_bytes() for each in tmp_path.glob("verdict.db*")).lower()
    left = verdict_cli.json("dataset", "list", "--json")["datasets"]
    assert [(each["calls"], each["where"]) for each in left] == [(1, "model=gpt-4o-mini"), (1, None)]


def test_gpt_4_got_worse_at_primes(server, shared, tmp_path):
    with (shared / "samples/llm-drift/primes.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    answers = {(row["model"], row["query"]): row["answer"] for row in rows}
    with (tmp_path / "primes.csv").open("w", newline="") as file:
        questions = [(row["query"], row["ref_answer"]) for row in rows if row["model"] == MARCH]
        csv.writer(file).writerows([("query", "expected"), *questions[::10]])
    server.default = lambda request: Answer(answers[request.body["model"], asked(request)])

    def correct(trace):
        said = trace.response_redacted.lower()
        return ("yes" if said.rfind("[yes]") > said.rfind("[no]") else "no") == trace.tags["expected"].lower()

    result = verdict.replay("primes.csv", original_model=MARCH, model=JUNE, scorers=[correct])
    assert (result.result, result.cells[0].metric) == ("regression", "score.correct")
    assert result.cells[0].reference_value > 0.7 > 0.6 > result.cells[0].current_value > 0.4


def test_a_probe_opens_one_incident_when_the_provider_changes_the_model(verdict_cli, server, storage_url):
    store = "--storage", storage_url
    keep(map(call, range(20)), storage_url)
    verdict_cli("dataset", "add", "core", "--where", "", *store)
    verdict_cli("probe", "add", "core", "--model", OLD, "--yes", *store)

    def run(text):
        server.default = Answer(text)
        said = verdict_cli("service", "--once", *store).output
        status = verdict_cli.json("monitor", "status", "--name", "probe.core", "--json", *store)
        return (
            status["status"],
            [each["resolution"] for each in status["incidents"]],
            "Monitor probe.core" in said,
        )

    fine = "Your order is on the way, and will be there soon."
    assert [run(fine), run(fine)] == [("no_alert", [], False)] * 2
    assert len(server.requests) == 60
    assert run(REFUSAL) == ("alert", [None], True)
    assert run(REFUSAL) == ("alert", [None], False)
    assert (
        "Refusals went from 0.0% to 100.0%"
        in verdict_cli("monitor", "status", "--name", "probe.core", *store).output
    )
    assert run(fine) == ("no_alert", ["recovered"], True)
    assert run("No")[0] == "alert"
    verdict_cli("monitor", "accept", "--name", "probe.core", *store)
    (accepted,) = verdict_cli.json("audit", "--json", *store)["events"]
    assert (accepted["action"], "monitor probe.core" in accepted["detail"]) == ("accept", True)
    assert run("No")[:2] == ("no_alert", ["new_baseline", "recovered"])
    assert verdict_cli.json("monitor", "status", "--json", *store)["name"] == "default"
    assert "uses this dataset" in verdict_cli("dataset", "remove", "core", *store, exit_code=2).stderr
    verdict_cli("probe", "remove", "core", *store)
    assert verdict_cli.json("probe", "list", "--json", *store) == {"probes": []}
