"""Model calls that average 2 KB in and 1 KB out, as the OpenInference spans that Verdict and Phoenix both read."""

import random
import time

from opentelemetry.proto.trace.v1.trace_pb2 import Status, TracesData

from benchmarks.speed.prose import Prose

BATCH = 100
MODELS = ("gpt-4o", "gpt-4o-mini", "gpt-4.1")
SERVICES = ("support", "search", "billing")
CALLS_PER_SESSION = 4
_ERROR_RATE = 0.02


class Calls:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._prose = Prose(seed)

    def bodies(self, count, start, seconds, word=""):
        """OTLP requests for calls spread over the `seconds` after `start`. Each prompt ends with `word`."""
        for first in range(0, count, BATCH):
            request = TracesData()
            resource = request.resource_spans.add()
            _set(resource.resource, {"service.name": self._random.choice(SERVICES), "service.version": "v1"})
            spans = resource.scope_spans.add().spans
            for number in range(first, min(first + BATCH, count)):
                if number % CALLS_PER_SESSION == 0:
                    session = self._random.randbytes(16).hex()
                self._fill(spans.add(), start + seconds * number / count, session, word)
            yield request.SerializeToString()

    def recent(self, count):
        """Calls of the last minute."""
        return self.bodies(count, time.time() - 60, 60)

    def _fill(self, span, start, session, word):
        draw = self._random
        span.name, span.trace_id, span.span_id = "ChatCompletion", draw.randbytes(16), draw.randbytes(8)
        span.start_time_unix_nano = int(start * 1e9)
        span.end_time_unix_nano = int((start + draw.lognormvariate(0, 0.6)) * 1e9)
        span.status.code = Status.STATUS_CODE_ERROR if draw.random() < _ERROR_RATE else Status.STATUS_CODE_OK
        attributes = {
            "openinference.span.kind": "LLM",
            "session.id": session,
            "llm.provider": "openai",
            "llm.model_name": draw.choice(MODELS),
            "llm.token_count.prompt": draw.randint(400, 600),
            "llm.token_count.completion": draw.randint(200, 300),
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": f"{self._prose(draw.randint(500, 3500))} {word}".strip(),
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.content": self._prose(draw.randint(250, 1750)),
        }
        _set(span, attributes)


def _set(holder, attributes):
    for key, value in attributes.items():
        kind = "int_value" if isinstance(value, int) else "string_value"
        setattr(holder.attributes.add(key=key).value, kind, value)
