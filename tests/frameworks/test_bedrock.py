import gc

import boto3
import pytest
from botocore.config import Config
from botocore.eventstream import EventStream
from botocore.exceptions import ClientError, EventStreamError, ParamValidationError
from urllib3.exceptions import ProtocolError

import verdict
from tests.support.providers import DUMMY_KEY, Answer
from tests.support.wire_formats import Converse

MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
MESSAGES = [{"role": "user", "content": [{"text": "Hi"}]}]
REQUEST = {"modelId": MODEL, "messages": MESSAGES}
THROTTLED = Answer(
    status=429, headers={"x-amzn-ErrorType": "ThrottlingException"}, body={"message": "Slow down"}
)


def connect(server, attempts=1):
    return boto3.client(
        "bedrock-runtime",
        endpoint_url=server.url,
        region_name="us-east-1",
        aws_access_key_id=DUMMY_KEY,
        aws_secret_access_key=DUMMY_KEY,
        config=Config(retries={"total_max_attempts": attempts}),
    )


@pytest.fixture
def client(server):
    return connect(server)


@pytest.fixture(params=["whole", "stream"])
def ask(request, client):
    if request.param == "whole":
        return lambda **more: client.converse(**REQUEST | more)
    return lambda **more: list(client.converse_stream(**REQUEST | more)["stream"])


def test_a_call_is_stored_with_its_tool_and_cached_tokens(ask, server, captured):
    server.script(Answer(tool=("weather", {"city": "Oslo"}), headers={"x-amzn-RequestId": "r1"}))
    ask(system=[{"text": "Be brief"}], inferenceConfig={"maxTokens": 64, "temperature": 0.5})
    [trace] = captured()
    assert (trace.provider, trace.request_model, trace.response_id) == ("aws", MODEL, "r1")
    assert trace.raw_messages == [{"role": "system", "content": [{"text": "Be brief"}]}, *MESSAGES]
    assert (trace.max_tokens, trace.temperature, trace.error) == (64, 0.5, None)
    assert (trace.response_redacted, trace.finish_reason) == ("Hello there, friend", "tool_use")
    assert [(call.name, call.arguments) for call in trace.tool_calls] == [("weather", {"city": "Oslo"})]
    assert (trace.input_tokens, trace.cached_input_tokens, trace.output_tokens) == (100, 40, 20)
    assert trace.cost_usd > 0


def test_the_application_sees_the_same_without_capture(client, captured):
    def seen():
        stream = client.converse_stream(**REQUEST)["stream"]
        assert type(stream) is EventStream
        return list(stream), client.converse(**REQUEST)["output"]

    with_capture = seen()
    verdict.shutdown()
    assert seen() == with_capture
    assert len(captured()) == 2


def test_cache_writes_and_the_tier_are_counted(client, server, captured):
    usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15, "cacheWriteInputTokens": 30}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 20}, {"ttl": "5m", "inputTokens": 10}]
    server.script(
        Answer(body=Converse().whole(Answer(), MODEL) | {"usage": usage, "serviceTier": {"type": "flex"}})
    )
    client.converse(**REQUEST)
    [trace] = captured()
    assert (trace.input_tokens, trace.cache_write_input_tokens) == (40, 30)
    assert trace.tags["verdict.billed_units"] == "20 cache_write_1h_tokens"
    assert trace.tags["verdict.service_tier"] == "flex"


def test_an_image_is_not_stored(ask, captured):
    ask(
        messages=[
            {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": b"pixels" * 999}}}]}
        ]
    )
    assert captured()[0].raw_messages[0]["content"][0]["image"]["source"]["bytes"].startswith("<OMITTED")


def test_errors_are_raised_and_stored(ask, server, captured):
    server.script(THROTTLED)
    with pytest.raises(ClientError):
        ask()
    with pytest.raises(ParamValidationError):
        ask(inferenceConfig=7)
    throttled, invalid = captured()
    assert throttled.error.startswith("ThrottlingException")
    assert invalid.error.startswith("ParamValidationError")
    assert throttled.input_tokens is None


def test_a_retried_call_is_one_trace(server, captured):
    server.script(THROTTLED)
    connect(server, attempts=2).converse(**REQUEST)
    assert (len(server.requests), [trace.error for trace in captured()]) == (2, [None])


@pytest.mark.parametrize(("then", "raised"), [("error", EventStreamError), ("drop", ProtocolError)])
def test_a_broken_stream_keeps_its_text(client, server, captured, then, raised):
    server.script(Answer(then=then))
    with pytest.raises(raised):
        list(client.converse_stream(**REQUEST)["stream"])
    [trace] = captured()
    assert (trace.response_redacted, trace.tags["verdict.stream_completion"]) == ("Hello ", "error")
    assert trace.error.startswith(raised.__name__)


def test_a_stream_goes_on_after_a_break_and_ends_when_closed(client, captured):
    stream = client.converse_stream(**REQUEST)["stream"]
    for _ in range(2):
        next(iter(stream))
    assert captured() == []
    stream.close()
    [trace] = captured()
    assert (trace.response_redacted, trace.output_tokens, trace.error) == ("Hello ", None, None)
    assert trace.tags["verdict.stream_completion"] == "partial"


def test_a_dropped_stream_is_stored(client, captured):
    client.converse_stream(**REQUEST)
    gc.collect()
    verdict.shutdown()
    assert [trace.tags["verdict.stream_completion"] for trace in captured()] == ["partial"]


def test_other_operations_are_left_alone(client, server, captured):
    client.invoke_model(modelId=MODEL, body="{}")
    assert (len(server.requests), captured()) == (1, [])
