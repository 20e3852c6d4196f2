"""What capture adds to each call of the OpenAI SDK, beside OpenInference and OpenLLMetry.

Each contender runs in a process of its own, over an in-process transport, on text that never repeats.
Rounds are interleaved. A figure is the contender's best round less the bare SDK's best round.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.speed.printing import ratio, table
from benchmarks.speed.prose import Prose

CALLS = {"chat": 400, "stream": 40, "history": 100}
WARM_UP = 10
STREAM_CHUNKS = 200
PEERS = ("openinference", "openllmetry")
CONTENDERS = ("bare", "buffered", "committed", *PEERS)
TARGETS = {
    ("buffered", "chat wait"): 0.5,
    ("buffered", "stream wait"): 0.25,
    ("buffered", "chat CPU"): 1.5,
    ("buffered", "stream CPU"): 1.5,
    ("buffered", "history wait"): 1,
    ("buffered", "history CPU"): 1,
    ("committed", "chat wait"): 3,
    ("committed", "stream wait"): 3,
    ("committed", "set-up"): 1,
}


def exchanges(scenario, count):
    """The messages of each call, and the body of its reply."""
    prose = Prose(scenario)
    history = [{"role": ("assistant", "user")[n % 2], "content": prose(1000)} for n in range(39)]
    head = {"id": "reply", "created": 1, "model": "gpt-4o"}
    usage = {"prompt_tokens": 500, "completion_tokens": 250, "total_tokens": 750}
    for _ in range(count):
        sent = [*history, {"role": "user", "content": prose(1000)}]
        sent = sent if scenario == "history" else [{"role": "user", "content": prose(2000)}]
        answer = prose(1000)
        if scenario == "stream":
            size = len(answer) // STREAM_CHUNKS
            deltas = ({"content": answer[at : at + size]} for at in range(0, len(answer), size))
            chunks = [
                {**head, "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": d}]}
                for d in deltas
            ]
            chunks[-1]["choices"][0]["finish_reason"] = "stop"
            yield sent, "".join(f"data: {line}\n\n" for line in [*map(json.dumps, chunks), "[DONE]"]).encode()
        else:
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": answer},
                "finish_reason": "stop",
            }
            yield (
                sent,
                json.dumps(
                    {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
                ).encode(),
            )


def start(contender, folder):
    """Sets a contender up. Returns what finishes its outstanding work, and says how many calls it has kept."""
    if contender == "bare":
        return lambda: None, None
    if contender not in PEERS:
        import verdict

        storage = verdict.init(
            storage=f"sqlite:///{folder}/verdict.db", buffered_writes=contender == "buffered"
        ).storage
        return storage.flush, lambda: len(storage.list_traces(limit=10_000))
    if contender == "openinference":
        from openinference.instrumentation.openai import OpenAIInstrumentor
    else:
        from opentelemetry.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    class Discard(SpanExporter):
        exported = 0

        def export(self, spans):
            encode_spans(spans).SerializeToString()
            self.exported += len(spans)
            return SpanExportResult.SUCCESS

    provider, exporter = TracerProvider(), Discard()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    return provider.force_flush, lambda: exporter.exported


def measure(contender, folder):
    import httpx2
    import openai
    import openai.resources.chat

    began = time.perf_counter()
    flush, kept = start(contender, folder)
    figures = {"set-up": time.perf_counter() - began}
    reply = {}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, **reply))
    client = openai.OpenAI(
        api_key="dummy", base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport)
    )

    def timed(messages, body, stream):
        reply.update(
            content=body, headers={"content-type": "text/event-stream" if stream else "application/json"}
        )
        began = time.perf_counter()
        result = client.chat.completions.create(model="gpt-4o", messages=messages, stream=stream)
        for _ in result if stream else ():
            pass
        return time.perf_counter() - began

    for scenario, count in CALLS.items():
        planned = [(*each, scenario == "stream") for each in exchanges(scenario, WARM_UP + count)]
        for each in planned[:WARM_UP]:
            timed(*each)
        flush()
        cpu = time.process_time()
        figures[f"{scenario} wait"] = statistics.median(timed(*each) for each in planned[WARM_UP:])
        flush()
        figures[f"{scenario} CPU"] = (time.process_time() - cpu) / count
    if kept and kept() != sum(CALLS.values()) + WARM_UP * len(CALLS):
        sys.exit(f"{contender} kept {kept()} calls")
    return figures


def run(tracers_python, rounds):
    best = {}
    for _ in range(rounds):
        for contender in CONTENDERS:
            python = tracers_python if contender in PEERS else sys.executable
            figures = json.loads(subprocess.check_output([python, "-m", __name__, contender]))
            known = best.get(contender, figures)
            best[contender] = {name: min(value, known[name]) for name, value in figures.items()}
    bare = best.pop("bare")
    added = {who: {name: (own[name] - bare[name]) * 1e6 for name in bare} for who, own in best.items()}
    table("Added to a call, µs", bare, {who: own.values() for who, own in added.items()})
    fastest = {name: min(added[peer][name] for peer in PEERS) for name in bare}
    for (mode, name), most in TARGETS.items():
        ratio(f"{name}, {mode}, against the faster peer", added[mode][name] / fastest[name], at_most=most)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(sys.argv[1], scratch)))
