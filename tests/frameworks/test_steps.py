"""The table in docs/requests.md: each framework routes a question and answers it, directly and over OTLP."""

from contextlib import nullcontext
from typing import TypedDict

import agents
import litellm
import pydantic_ai
import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from llama_index.core.llms import ChatMessage
from llama_index.core.retrievers import BaseRetriever as LlamaRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai import OpenAI as LlamaOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.litellm import LiteLLMInstrumentor
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import verdict
from tests.support.providers import DUMMY_KEY, Answer
from tests.support.telemetry import Imported
from verdict.adapters.importers.files import FileReader
from verdict.domain.ingest.formats import TableOptions
from verdict.entrypoints.services import open_store

# By default the Agents SDK uploads its traces to OpenAI.
agents.set_trace_processors([])

STEPS = ("route", "answer")
QUESTION, PASSAGE = "Can I return it?", "Returns are free."
ACME = {"customer": "acme"}


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(PASSAGE)]


class LlamaPolicies(LlamaRetriever):
    def _retrieve(self, query):
        return [NodeWithScore(node=TextNode(text=PASSAGE), score=0.5)]


def _langchain_steps(server, step):
    model = ChatOpenAI(model="gpt-4o", base_url=f"{server.url}/v1", api_key=DUMMY_KEY, stream_usage=True)

    def route(state):
        with step("route"):
            model.invoke(state["question"])
        return state

    def answer(state):
        with step("answer"):
            Policies().invoke(state["question"])
            list(model.stream(state["question"]))
        return state

    return route, answer


async def langchain(server, step):
    route, answer = map(RunnableLambda, _langchain_steps(server, step))
    await (route | answer).ainvoke({"question": QUESTION}, {"metadata": ACME})


async def langgraph(server, step):
    graph = StateGraph(TypedDict("State", {"question": str})).add_sequence(_langchain_steps(server, step))
    await graph.add_edge(START, "route").compile().ainvoke({"question": QUESTION}, {"metadata": ACME})


async def llamaindex(server, step):
    model = LlamaOpenAI(model="gpt-4o", api_base=f"{server.url}/v1", api_key=DUMMY_KEY)
    with step("route"):
        model.complete(QUESTION)
    with step("answer"):
        LlamaPolicies().retrieve(QUESTION)
        await model.achat([ChatMessage(QUESTION)])


async def pydantic(server, step):
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(f"{server.url}/v1", DUMMY_KEY))
    for name in STEPS:
        with step(name):
            await pydantic_ai.Agent(model, name=name).run(QUESTION)


async def openai_agents(server, step):
    model = agents.OpenAIResponsesModel("gpt-4o", server.client("openai", is_async=True))
    for name in STEPS:
        with step(name):
            await agents.Runner.run(agents.Agent(name, model=model), QUESTION)


async def lite(server, step):
    for name in STEPS:
        with step(name):
            await litellm.acompletion(
                "anthropic/claude-sonnet-4-5",
                [{"role": "user", "content": QUESTION}],
                api_base=server.url,
                api_key=DUMMY_KEY,
            )


class PydanticInstrumentor:
    def instrument(self, tracer_provider):
        pydantic_ai.Agent.instrument_all(pydantic_ai.InstrumentationSettings(tracer_provider=tracer_provider))

    def uninstrument(self):
        pydantic_ai.Agent.instrument_all(False)


INSTRUMENTORS = {
    langchain: LangChainInstrumentor,
    langgraph: LangChainInstrumentor,
    llamaindex: LlamaIndexInstrumentor,
    pydantic: PydanticInstrumentor,
    openai_agents: OpenAIAgentsInstrumentor,
    lite: LiteLLMInstrumentor,
}
NAME_THEIR_OWN_STEPS = (langchain, langgraph, pydantic, openai_agents)
RETRIEVE = (langchain, langgraph, llamaindex)


@pytest.fixture(autouse=True)
def _two_answers(server):
    server.script(
        Answer("returns", input_tokens=70, output_tokens=7), Answer("Yes", input_tokens=300, output_tokens=30)
    )


def check(traces):
    assert [
        (each.step, each.input_tokens, each.output_tokens, each.response_redacted) for each in traces
    ] == [
        ("route", 70, 7, "returns"),
        ("answer", 300, 30, "Yes"),
    ]
    assert traces[0].request_id is not None and traces[0].request_id == traces[1].request_id
    for each in traces:
        assert {name: value for name, value in each.tags.items() if not name.startswith("verdict.")} == ACME


@pytest.mark.parametrize("application", INSTRUMENTORS)
async def test_directly(server, captured, application):
    async with verdict.context(tags=ACME), verdict.span("support"):
        await application(server, verdict.span)
    check(captured())


@pytest.mark.parametrize("application", INSTRUMENTORS)
async def test_over_otlp(server, application):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, instrumentor = provider.get_tracer("shop"), INSTRUMENTORS[application]()
    step = nullcontext if application in NAME_THEIR_OWN_STEPS else tracer.start_as_current_span
    instrumentor.instrument(tracer_provider=provider)
    try:
        with tracer.start_as_current_span("support", attributes=ACME):
            await application(server, step)
    finally:
        instrumentor.uninstrument()

    store = open_store("memory://")
    imported = Imported(store)
    try:
        # One at a time, as they ended, so that each parent comes after its children.
        for span in exporter.get_finished_spans():
            body = encode_spans([span]).SerializeToString()
            await imported.add(*FileReader("otlp", TableOptions()).read_bytes(body, "spans.pb"))
        traces, spans = await imported.traces(), await imported.spans()
    finally:
        await store.close()
    check(traces)
    found = {document.text for each in spans for document in each.documents}
    assert found == ({PASSAGE} if application in RETRIEVE else set())
