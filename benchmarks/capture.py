"""What capture adds to each call of the OpenAI SDK, beside the peers that are installed.

python -m benchmarks.capture [--rounds 5] [--peer-python PATH]

Each contender runs in a process of its own, over an in-process transport, on text that never repeats.
Rounds are interleaved. A figure is the contender's best round less the bare SDK's best round.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import accumulate

CALLS = {"chat": 400, "stream": 40, "history": 100}
WARM_UP = 10
STREAM_CHUNKS = 200
PEERS = ("openinference", "openllmetry")
CONTENDERS = ("bare", "buffered", "committed", *PEERS)
NOT_INSTALLED = 3


class Prose:
    """Sentences of made-up words, some far more common than others."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        letters = "eeeetttaaaooiinnsshhrrdlcumwfgypbvk"
        self._words = [
            "".join(self._random.choices(letters, k=self._random.randint(2, 9))) for _ in range(20_000)
        ]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))

    def __call__(self, characters):
        words = self._random.choices(self._words, cum_weights=self._weights, k=characters // 3)
        sentences = (" ".join(words[at : at + 14]).capitalize() + "." for at in range(0, len(words), 14))
        return " ".join(sentences)[:characters]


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
    try:
        if contender == "openinference":
            from openinference.instrumentation.openai import OpenAIInstrumentor
        else:
            from opentelemetry.instrumentation.openai import OpenAIInstrumentor
    except ImportError:
        sys.exit(NOT_INSTALLED)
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


def best_rounds(rounds, peer_python):
    best = {}
    for _ in range(rounds):
        for contender in CONTENDERS:
            python = peer_python if contender in PEERS else sys.executable
            done = subprocess.run([python, "-m", __spec__.name, "--only", contender], stdout=subprocess.PIPE)
            if done.returncode != NOT_INSTALLED:
                done.check_returncode()
                figures, known = json.loads(done.stdout), best.get(contender, {})
                best[contender] = {
                    name: min(value, known.get(name, value)) for name, value in figures.items()
                }
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--peer-python", default=sys.executable, help="A Python with the peers and the same openai"
    )
    parser.add_argument(
        "--only", choices=CONTENDERS, help="Measure one contender, here, and print seconds as JSON"
    )
    options = parser.parse_args()
    if options.only:
        with tempfile.TemporaryDirectory() as folder:
            return print(json.dumps(measure(options.only, folder)))
    best = best_rounds(options.rounds, options.peer_python)
    bare = best.pop("bare")
    print(f"{'Added µs':14}", *(f"{name:>13}" for name in bare))
    for contender, figures in best.items():
        print(f"{contender:14}", *(f"{(figures[name] - bare[name]) * 1e6:13,.0f}" for name in bare))
    return print(f"{'(bare SDK)':14}", *(f"{value * 1e6:13,.0f}" for value in bare.values()))


if __name__ == "__main__":
    main()
