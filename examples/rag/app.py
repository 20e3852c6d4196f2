"""A RAG application with three steps and thirty customers. Run it with `sdk` or `otel`; the model is scripted."""

import argparse
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from model import ScriptedModel
from openai import OpenAI

ARTICLES = {
    "refund": "Refunds take five days.",
    "delivery": "Delivery is free.",
    "warranty": "It lasts a year.",
}
CUSTOMERS = [f"customer-{number:02}" for number in range(30)]


class WithSdk:
    def __init__(self, release):
        import verdict

        self.verdict, self.step, self.close = verdict, verdict.span, verdict.shutdown
        verdict.init(service_name="rag", release=release, buffered_writes=True)

    @contextmanager
    def request(self, customer, session_id):
        with self.verdict.context(session_id=session_id, tags={"customer": customer}), self.step("support"):
            yield

    def found(self, span, article):
        span.set_documents([article])


class WithOpenTelemetry:
    """It knows nothing of Verdict, and sends its spans to OTEL_EXPORTER_OTLP_ENDPOINT."""

    def __init__(self, release):
        from openinference.instrumentation.openai import OpenAIInstrumentor
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider(
            resource=Resource.create({"service.name": "rag", "service.version": release})
        )
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=60)))
        OpenAIInstrumentor().instrument(tracer_provider=provider)
        self.step, self.close = provider.get_tracer("rag").start_as_current_span, provider.shutdown

    def request(self, customer, session_id):
        return self.step("support", attributes={"customer": customer, "session.id": session_id})

    def found(self, span, article):
        span.set_attribute("retrieval.documents.0.document.content", article)


def serve(client, tracing, release, number):
    def ask(instructions, text):
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        return (
            client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content
        )

    question = f"What about my {list(ARTICLES)[number % 7 % 3]}? This is question {number}."
    with tracing.request(CUSTOMERS[number % len(CUSTOMERS)], f"{release}-{number}"):
        with tracing.step("route"):
            ask("Name the team.", question)
        with tracing.step("retrieve") as span:
            article = ARTICLES[ask("Give a search word.", question)]
            tracing.found(span, article)
        with tracing.step("answer"):
            # Release r2 is the broken one.
            return ask("Answer only if certain." if release == "r2" else "Answer.", f"{article}\n{question}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracing", choices=["sdk", "otel"])
    parser.add_argument("release", choices=["r1", "r2"])
    parser.add_argument("--requests", type=int, default=120)
    options = parser.parse_args()
    tracing = (WithSdk if options.tracing == "sdk" else WithOpenTelemetry)(options.release)
    with ScriptedModel() as model, ThreadPoolExecutor(8) as pool:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        client = OpenAI(base_url=model.url, api_key="unused")
        list(pool.map(lambda n: serve(client, tracing, options.release, n), range(options.requests)))
        model.shutdown()
    tracing.close()
