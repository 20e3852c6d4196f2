"""One contender of the capture benchmark: an application that calls the OpenAI SDK over an in-process transport.

It answers each scenario named on standard input with the seconds that one block of its calls took, as JSON.
The scenario `paced` is chat with a pause after each call, as in an application that has other work.
"""

import json
import sqlite3
import statistics
import sys
import time
from contextlib import closing

from benchmarks.speed.text import TOOLS, Text

BLOCKS = {"chat": 100, "stream": 10, "history": 30}
PACED_CALLS, PAUSE_SECONDS = 200, 0.02
STREAM_CHUNKS = 200
PEERS = ("openinference", "openllmetry")

_HEAD = {"id": "reply", "created": 1, "model": "gpt-4o"}
_USAGE = {"prompt_tokens": 500, "completion_tokens": 250, "total_tokens": 750}


def whole_reply(answer):
    choice = {"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
    body = {**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
    return {"content": json.dumps(body).encode(), "headers": {"content-type": "application/json"}}


def streamed_reply(answer):
    size = len(answer) // STREAM_CHUNKS
    choices = [
        {"index": 0, "delta": {"content": answer[at : at + size]}} for at in range(0, len(answer), size)
    ]
    choices[-1]["finish_reason"] = "stop"
    chunks = (json.dumps({**_HEAD, "object": "chat.completion.chunk", "choices": [each]}) for each in choices)
    body = "".join(f"data: {line}\n\n" for line in [*chunks, "[DONE]"])
    return {"content": body.encode(), "headers": {"content-type": "text/event-stream"}}


def start_verdict(folder, buffered):
    import verdict

    storage = verdict.init(storage=f"sqlite:///{folder}/verdict.db", buffered_writes=buffered).storage
    return storage.flush, lambda: count_captured(folder)


def count_captured(folder):
    with closing(sqlite3.connect(f"{folder}/verdict.db")) as store:
        return store.execute("SELECT COUNT(*) FROM traces WHERE import_id IS NULL").fetchone()[0]


def start_peer(peer):
    if peer == "openinference":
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


class Application:
    """`flush` finishes the contender's outstanding work, and `kept` says how many calls it has recorded."""

    def __init__(self, contender, folder, thinning):
        import httpx2
        import openai

        self.calls = 0
        self._thinning = thinning
        self._text = Text(1)
        history = [{"role": ("assistant", "user")[n % 2], "content": self._text(1000)} for n in range(39)]
        self._history = json.dumps(history)
        transport = httpx2.MockTransport(lambda request: httpx2.Response(200, **self._reply))
        http = httpx2.Client(transport=transport)
        self._chat = openai.OpenAI(
            api_key="dummy", base_url="http://127.0.0.1", http_client=http
        ).chat.completions
        first = self._exchange("chat")

        began = time.perf_counter()
        if contender == "bare":
            self.flush, self.kept = lambda: None, lambda: self.calls
        elif contender in PEERS:
            self.flush, self.kept = start_peer(contender)
        else:
            self.flush, self.kept = start_verdict(folder, contender == "buffered")
        set_up = time.perf_counter() - began
        self.start = {"set-up": set_up, "set-up and first call": set_up + self._call(*first)}
        for scenario in BLOCKS:
            self.block(scenario)

    def block(self, scenario):
        if scenario == "paced":
            return self._paced()
        planned = [self._exchange(scenario) for _ in range(BLOCKS[scenario] // self._thinning)]
        cpu = time.process_time()
        wait = statistics.median([self._call(*each) for each in planned])
        self.flush()
        return {"wait": wait, "CPU": (time.process_time() - cpu) / len(planned)}

    def _paced(self):
        waits = []
        for _ in range(PACED_CALLS // self._thinning):
            waits.append(self._call(*self._exchange("chat")))
            time.sleep(PAUSE_SECONDS)
        return {"median": statistics.median(waits), "p90": statistics.quantiles(waits, n=10)[-1]}

    def _exchange(self, scenario):
        if scenario == "history":
            # Read afresh, as a server would from its database.
            messages = [*json.loads(self._history), {"role": "user", "content": self._text(1000)}]
        else:
            messages = [{"role": "user", "content": self._text(2000)}]
        stream = scenario == "stream"
        return messages, (streamed_reply if stream else whole_reply)(self._text(1000)), stream

    def _call(self, messages, reply, stream):
        self._reply = reply
        self.calls += 1
        offered = {"tools": TOOLS} if len(messages) > 1 else {}
        began = time.perf_counter()
        result = self._chat.create(model="gpt-4o", messages=messages, stream=stream, **offered)
        for _ in result if stream else ():
            pass
        return time.perf_counter() - began


def main(contender, folder, thinning):
    application = Application(contender, folder, int(thinning))
    print(json.dumps(application.start), flush=True)
    for scenario in sys.stdin:
        print(json.dumps(application.block(scenario.strip())), flush=True)
    if application.kept() != application.calls:
        sys.exit(f"{contender} kept {application.kept()} of {application.calls} calls")


if __name__ == "__main__":
    main(*sys.argv[1:])
