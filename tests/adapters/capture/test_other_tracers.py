"""A team that is moving over runs Verdict and its old tracer together."""

import openai
import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import verdict
from tests.support.calls import CHAT, done, read
from tests.support.providers import Answer


@pytest.fixture
def instrument():
    exporter, tracing, instrumentor = InMemorySpanExporter(), TracerProvider(), OpenAIInstrumentor()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    yield lambda: instrumentor.instrument(tracer_provider=tracing) or exporter
    verdict.shutdown()
    instrumentor.uninstrument()
    del openai.OpenAI.request, openai.AsyncOpenAI.request


@pytest.mark.parametrize("verdict_first", [False, True])
async def test_each_sees_every_call_once(instrument, connect, is_async, verdict_first):
    if verdict_first:
        verdict.init(storage="memory://")
    exporter, client = instrument(), connect("openai")
    for turn in (1, 2):
        started = verdict.get_client() or verdict.init(storage="memory://")
        await done(CHAT.call(client))
        stream = await done(CHAT.stream(client))
        assert await read(stream) if is_async else list(stream)
        assert [each.response_redacted for each in started.storage.list_traces()] == [Answer().text] * 2
        assert started.runtime_metrics.snapshot()["capture"]["failures"] == 0
        assert len(exporter.get_finished_spans()) == 2 * turn
        verdict.shutdown()
