"""The adapters, through the providers' real SDKs."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.judges import passing, reply
from tests.support.providers import DUMMY_KEY, Answer, ProviderServer
from verdict.adapters.judges import rate_limiter
from verdict.domain.errors import InputError
from verdict.domain.ports.judge import CallLimits, CallStoppedError
from verdict.domain.scores.failures import dooms_every_call, http_status, rejects_this_request
from verdict.domain.scores.judging import Case
from verdict_eval import DEFAULT_RUBRIC, Judge
from verdict_eval.providers import AnthropicAdapter, GoogleAdapter, OpenAIAdapter

CASE = Case("q", "r")
CUT = passing().text[:30]


def _chat(finish_reason, **message):
    return {
        "choices": [{"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}]
    }


TRUNCATED = {
    "openai": _chat("length", content=CUT),
    "anthropic": {"content": [{"type": "text", "text": CUT}], "stop_reason": "max_tokens"},
    "google": {"candidates": [{"content": {"parts": [{"text": CUT}]}, "finishReason": "MAX_TOKENS"}]},
}
REFUSED = {
    "openai": _chat("stop", content=None, refusal="No."),
    "anthropic": {"content": [], "stop_reason": "refusal"},
    "google": {"promptFeedback": {"blockReason": "SAFETY"}},
}


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def wait(self, seconds, limits):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(rate_limiter, "time", clock)
    monkeypatch.setattr(rate_limiter, "wait", clock.wait)
    return clock


@pytest.fixture
def server():
    with ProviderServer(passing) as running:
        yield running


@pytest.fixture(params=[AnthropicAdapter, OpenAIAdapter, GoogleAdapter])
def adapter(request):
    return request.param


@pytest.fixture
def judge(adapter, server):
    return Judge(adapter(DUMMY_KEY, base_url=server.url, max_retries=2), "m")


def test_the_documented_snippet(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", DUMMY_KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    judge = Judge(provider=AnthropicAdapter(), model="claude-haiku-4-5-20251001", rubric=DEFAULT_RUBRIC)
    assert judge.judge(query="...", response="...").pass_rate == 1


def test_a_schema_is_sent_and_tokens_are_inclusive(judge, server):
    judgment = judge.judge(query="q", response="r")
    assert (judgment.pass_count, judgment.input_tokens, judgment.output_tokens) == (5, 100, 20)
    (request,) = server.requests
    assert '"enum": ["PASS", "FAIL", "UNCLEAR"]' in json.dumps(request.body)
    assert "You assess one response" in json.dumps(request.body)


def test_a_rate_limit_is_waited_out(judge, server, clock):
    server.script(Answer(status=429, headers={"retry-after-ms": "", "retry-after": 30}), Answer(status=529))
    assert judge.judge(query="q", response="r").pass_rate == 1
    assert len(server.requests) == 3
    assert clock.now >= 30


def test_many_threads_get_through_a_narrow_limit(server, monkeypatch):
    monkeypatch.setattr(rate_limiter, "time", time)
    monkeypatch.setattr(rate_limiter, "wait", lambda seconds, limits: time.sleep(seconds))
    places = threading.Semaphore(2)

    def two_at_a_time(request):
        if not places.acquire(blocking=False):
            return Answer(status=429)
        time.sleep(0.02)
        places.release()
        return passing()

    server.default = two_at_a_time
    with ThreadPoolExecutor(24) as threads:
        results = threads.map(Judge(OpenAIAdapter(base_url=server.url), "m")._assess, [CASE] * 48)
        assert [each.problem for each in results] == [None] * 48


@pytest.mark.parametrize(("status", "requests"), [(429, 3), (503, 3), (520, 3), (501, 1), (400, 1), (401, 1)])
def test_the_sdks_error_propagates_after_the_retries(judge, server, status, requests):
    server.default = Answer(status=status)
    with pytest.raises(Exception, match="overloaded") as raised:
        judge.judge(query="q", response="r")
    assert (http_status(raised.value), len(server.requests)) == (status, requests)


def test_a_time_out_is_retried_and_then_an_error(adapter, server):
    server.default = Answer(then="stall")
    assessment = Judge(adapter(DUMMY_KEY, base_url=server.url, max_retries=1, timeout=0.2), "m")._assess(CASE)
    assert "Timeout" in assessment.judgment.error
    assert len(server.requests) == 2


def test_refusals_and_broken_replies_are_unclear_with_the_cause(adapter, judge, server):
    server.script(
        Answer(body=REFUSED[adapter.name]), Answer(body=TRUNCATED[adapter.name]), Answer(text="{PASS")
    )
    for cause in ("refused", "token limit", "not in the form"):
        assessment = judge._assess(CASE)
        assert cause in assessment.unreadable
        assert assessment.judgment.pass_rate is None


def test_an_answer_that_is_no_completion_gives_no_verdict(judge, server):
    server.script(Answer(body={"hello": "world"}))
    assert judge._assess(CASE).problem


def test_a_missing_key_is_named(adapter):
    with pytest.raises(InputError, match=adapter._key_variables[0]):
        Judge(adapter(), "m").judge(query="q", response="r")
    assert adapter._key_variables[0] in adapter().obstacle
    assert adapter(DUMMY_KEY).obstacle is None


def test_parameters_that_a_reasoning_model_refuses_are_dropped_for_good(server):
    def reasoning_model(request):
        refused = next((name for name in ("max_tokens", "temperature") if name in request.body), None)
        return (
            Answer(status=400, body={"error": {"message": "No", "param": refused}}) if refused else passing()
        )

    server.default = reasoning_model
    judge = Judge(OpenAIAdapter(base_url=server.url), "m")
    assert [judge._assess(CASE).judgment.pass_rate for _ in range(2)] == [1, 1]
    assert len(server.requests) == 4
    assert server.requests[-1].body["max_completion_tokens"] == 8192


def error(status, message, **fields):
    return Answer(status=status, body={"error": {"message": message, **fields}})


@pytest.mark.parametrize(
    ("adapter", "answer"),
    [
        (GoogleAdapter, error(400, "No", code=400, details=[{"reason": "API_KEY_INVALID"}])),
        (GoogleAdapter, error(400, "User location is not supported for the API use.", code=400)),
        (AnthropicAdapter, error(400, "Your credit balance is too low to access the Anthropic API.")),
        (OpenAIAdapter, error(429, "You exceeded your current quota", type="insufficient_quota")),
        (OpenAIAdapter, error(402, "Insufficient credits")),
        (OpenAIAdapter, error(403, "This key may not use this model")),
        (OpenAIAdapter, Answer(body={"error": {"code": 402, "message": "Insufficient credits"}})),
    ],
)
def test_a_fault_of_the_account_is_neither_retried_nor_blamed_on_the_trace(judge, server, answer):
    server.default = answer
    failure = judge._assess(CASE).failure
    assert (dooms_every_call(failure), rejects_this_request(failure), len(server.requests)) == (
        True,
        False,
        1,
    )


@pytest.mark.parametrize("adapter", [OpenAIAdapter])
@pytest.mark.parametrize("status", [200, 403])
def test_a_flagged_input_is_a_fault_of_its_trace_alone(judge, server, status):
    server.default = error(
        status, "Your input was flagged", code=403, metadata={"flagged_input": "invalid API key"}
    )
    failure = judge._assess(CASE).failure
    assert (dooms_every_call(failure), rejects_this_request(failure)) == (False, True)


@pytest.mark.parametrize("adapter", [OpenAIAdapter])
@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": 502, "message": "Provider returned error"}},
        {
            "choices": [
                {
                    "index": 0,
                    "message": {"content": CUT},
                    "error": {"code": 429, "message": "Provider returned error"},
                }
            ]
        },
        _chat("error", content=CUT),
    ],
)
def test_an_error_inside_a_200_is_retried_like_its_status(judge, server, body):
    server.script(Answer(body=body))
    assert judge._assess(CASE).judgment.pass_rate == 1
    server.default = Answer(body=body)
    assert "ProviderError" in judge._assess(CASE).judgment.error


@pytest.mark.parametrize("adapter", [GoogleAdapter])
def test_the_wait_in_geminis_body_is_kept(judge, server, clock):
    said = "You exceeded your current quota, please check your plan and billing details."
    server.script(error(429, said, code=429, details=[{"retryDelay": "53s"}]))
    assert judge._assess(CASE).judgment.pass_rate == 1
    assert (clock.now, len(server.requests)) == (53, 2)


@pytest.mark.parametrize(("status", "advice", "requests"), [(503, "false", 1), (409, "true", 3)])
def test_the_servers_advice_on_retrying_overrides_the_status(judge, server, status, advice, requests):
    server.default = Answer(status=status, headers={"x-should-retry": advice})
    assert judge._assess(CASE).failure
    assert len(server.requests) == requests


@pytest.mark.parametrize("adapter", [OpenAIAdapter])
def test_retries_keep_to_the_given_rate_and_end_with_the_run(judge, server, clock):
    limits = CallLimits(requests_per_minute=6)
    server.script(Answer(status=503))
    assert [judge._assess(CASE, limits=limits).problem for _ in range(3)] == [None] * 3
    assert clock.now == pytest.approx(30)
    limits.stopped.set()
    with pytest.raises(CallStoppedError):
        judge._assess(CASE, limits=limits)
    assert len(server.requests) == 4


DRAFT, FINAL = reply(completeness="PASS"), reply(completeness="FAIL")


@pytest.mark.parametrize("adapter", [OpenAIAdapter])
@pytest.mark.parametrize(
    "content",
    [
        [
            {"type": "thinking", "thinking": [{"type": "text", "text": DRAFT}]},
            {"type": "text", "text": FINAL[:9]},
            {"type": "text", "text": FINAL[9:]},
        ],
        f"<think>First guess: {DRAFT}. No.</think>\n{FINAL}",
        f"First guess: {DRAFT}. No.</think>\n{FINAL}",
        f"First guess: ```{DRAFT}``` No.</think> ```json\n{FINAL}```",
        FINAL.replace("It is FAIL.", "It ends at </think>."),
    ],
)
def test_only_the_answer_counts_and_not_the_thinking(judge, server, content):
    server.script(Answer(body=_chat("stop", content=content)))
    verdicts = {each.name: each.verdict for each in judge._assess(CASE).judgment.dimensions}
    assert verdicts["completeness"] == "fail"


@pytest.mark.parametrize(
    ("model", "given", "max_tokens", "temperature"),
    [
        ("gpt-4o-mini", {}, 1024, 0),
        ("claude-haiku-4-5", {}, 1024, 0),
        ("gemini-2.5-flash", {}, 8192, 0),
        ("never-heard-of", {}, 8192, 0),
        ("deepseek-r1-distill-llama-3", {}, 8192, None),
        ("google/gemini-3-pro-preview", {}, 8192, None),
        ("gemini-3-flash", {"max_tokens": 1024, "temperature": 0}, 1024, 0),
    ],
)
def test_the_defaults_suit_the_model(server, model, given, max_tokens, temperature):
    for adapter in (OpenAIAdapter, GoogleAdapter):
        Judge(adapter(DUMMY_KEY, base_url=server.url), model, **given).judge(query="q", response="r")
    chat, gemini = server.requests[0].body, server.requests[1].body["generationConfig"]
    assert (chat["max_tokens"], gemini["maxOutputTokens"]) == (max_tokens, max_tokens)
    assert ("temperature" in chat, "temperature" in gemini) == (temperature is not None,) * 2


@pytest.mark.parametrize("adapter", [OpenAIAdapter])
def test_a_server_without_room_for_thinking_is_asked_for_less(judge, server):
    def small_context(request):
        asked = request.body["max_tokens"]
        return error(400, f"You requested {asked} tokens in the completion") if asked > 3000 else passing()

    server.default = small_context
    assert judge._assess(CASE).judgment.pass_rate == 1


@pytest.mark.parametrize("adapter", [OpenAIAdapter])
@pytest.mark.parametrize(
    ("response", "tokens_read", "is_cut"),
    [
        ("the parcel is late " * 2500, 4096, True),
        ("荷物が遅れています。" * 5000, 2048, True),
        ("the parcel is late " * 2500, 10_400, False),
        (" " * 40_000 + "-" * 10_000, 1200, False),
    ],
    ids=["cut", "cut in Japanese", "whole", "whole and compressible"],
)
def test_a_prompt_that_the_server_cut_gives_no_verdict(judge, server, response, tokens_read, is_cut):
    usage = {"prompt_tokens": tokens_read, "completion_tokens": 9}
    server.default = Answer(body=_chat("stop", content=passing().text) | {"usage": usage})
    judgment = judge._assess(Case("q", response)).judgment
    assert ("OLLAMA_CONTEXT_LENGTH" in (judgment.error or ""), judgment.pass_count) == (
        is_cut,
        0 if is_cut else 5,
    )
    assert len(server.requests) == 1
