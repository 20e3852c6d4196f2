"""The adapters, through the providers' real SDKs."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.judges import passing
from tests.support.providers import DUMMY_KEY, Answer, ProviderServer
from verdict.adapters.judges import hosted, throttle
from verdict.domain.errors import InputError
from verdict.domain.evaluation.cases import Case
from verdict.domain.evaluation.failures import http_status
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

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(hosted, "time", Clock())
    monkeypatch.setattr(throttle, "time", hosted.time)
    return hosted.time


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
    for module in (hosted, throttle):
        monkeypatch.setattr(module, "time", time)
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


@pytest.mark.parametrize(("status", "requests"), [(429, 3), (503, 3), (400, 1), (401, 1)])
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
    assert server.requests[-1].body["max_completion_tokens"] == 1024
