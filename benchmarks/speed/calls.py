"""An application's requests, as the OpenInference spans that Verdict and Phoenix both read.

Four requests make a session of five calls. Each has a root span with a user and tags, two retrieve documents,
and one runs a tool between two calls. A call averages 2 KB in and 1 KB out, with a templated system prompt and
two tools on offer, and one in five has a score.
"""

import json
import random
import time
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import Status, TracesData

from benchmarks.speed.text import TOOLS, Text

BATCH = 100
CALLS_PER_SESSION = 5
MODELS = ("gpt-4o", "gpt-4o-mini", "gpt-4.1")
SERVICES = ("support", "search", "billing")
PLANS = ("free", "team", "enterprise")
_ERROR_RATE = 0.02
_SYSTEM = (
    "You are the assistant of an online bank. Answer briefly and politely, in the customer's language, and only "
    "from the notes below. If they do not hold the answer, say so and offer to pass the question on. Never ask "
    "for a full card number.\nThe customer is on the {plan} plan, and has {points} points.\nNotes:\n{notes}"
)


class Calls:
    """`short` calls have a line each way, and no prompt, tools or other spans. Tool spans make agent runs."""

    def __init__(self, seed, short=False, tool_spans=True):
        self._random = random.Random(seed)
        self._text = Text(seed)
        self._short = short
        self._tool_spans = tool_spans

    def bodies(self, count, start, seconds, word=""):
        """OTLP requests for calls spread over the `seconds` after `start`. Each question ends with `word`."""
        if count % CALLS_PER_SESSION:
            raise ValueError(f"Calls come in sessions of {CALLS_PER_SESSION}")
        for first in range(0, count, BATCH):
            body = TracesData()
            resource = body.resource_spans.add()
            _set(resource.resource, {"service.name": self._random.choice(SERVICES), "service.version": "v1"})
            self._spans = resource.scope_spans.add().spans
            for number in range(first, min(first + BATCH, count), CALLS_PER_SESSION):
                self._session([start + seconds * (number + turn) / count for turn in range(4)], word)
            yield body.SerializeToString()

    def recent(self, count):
        """Calls of the last minute."""
        return self.bodies(count, time.time() - 60, 60)

    def file(self, count, folder):
        """Calls of the last hour, as the OpenTelemetry Collector's file exporter writes them."""
        path = Path(folder) / f"{self._random.getrandbits(64):x}.pb"
        bodies = self.bodies(count, time.time() - 3600, 3600)
        with path.open("wb") as file:
            file.writelines(len(body).to_bytes(4) + body for body in bodies)
        return str(path)

    def _session(self, starts, word):
        draw = self._random
        self._tags = {"plan": draw.choice(PLANS), "customer": f"customer-{draw.randrange(40)}"}
        self._shared = {
            "session.id": draw.randbytes(16).hex(),
            "user.id": f"user-{draw.randrange(5000)}",
            "metadata": json.dumps(self._tags),
        }
        for turn, start in enumerate(starts):
            self._trace_id, self._root, self._clock = draw.randbytes(16), draw.randbytes(8), start
            question = f"{self._sized(200, 1400)} {word}".strip()
            call = self._answer(question, retrieves=turn % 2, uses_tool=turn == 2)
            if turn == 0:
                score = {
                    "gen_ai.evaluation.name": "rating",
                    "gen_ai.evaluation.score.value": draw.randint(1, 5),
                }
                _set(call.events.add(name="gen_ai.evaluation.result"), score)
            if not self._short:
                root = self._span("answer", "CHAIN", {"input.value": question, "output.value": self._said}, 0)
                root.span_id, root.parent_span_id, root.start_time_unix_nano = (
                    self._root,
                    b"",
                    int(start * 1e9),
                )

    def _answer(self, question, retrieves, uses_tool):
        draw, messages = self._random, [{"role": "user", "content": question}]
        if not self._short:
            notes = [self._sized(200, 600) for _ in range(2)]
            system = _SYSTEM.format(
                plan=self._tags["plan"], points=draw.randrange(9000), notes="\n".join(notes)
            )
            messages.insert(0, {"role": "system", "content": system})
            if retrieves:
                documents = [{"id": f"doc-{draw.randrange(9000)}", "content": each} for each in notes]
                found = _indexed("retrieval.documents", "document", documents)
                self._span("search notes", "RETRIEVER", {"input.value": question, **found}, 0.05)
        if uses_tool:
            arguments, result = json.dumps({"order": draw.randrange(10**7)}), self._text.json()
            asked = {"id": f"call_{draw.randbytes(8).hex()}", "function.name": "find_order"}
            asking = _indexed("tool_calls", "tool_call", [asked | {"function.arguments": arguments}])
            self._call(messages, asking, "tool_calls")
            if self._tool_spans and not self._short:
                used = {"tool.name": "find_order", "input.value": arguments, "output.value": result}
                self._span("find_order", "TOOL", used, 0.1)
            messages.append({"role": "assistant", **asking})
            messages.append({"role": "tool", "tool_call_id": asked["id"], "content": result})
        self._said = self._sized(300, 2200)
        return self._call(messages, {"content": self._said}, "stop")

    def _call(self, messages, reply, finish_reason):
        draw = self._random
        offered = [] if self._short else [{"json_schema": json.dumps(each)} for each in TOOLS]
        attributes = {
            "llm.provider": "openai",
            "llm.model_name": draw.choice(MODELS),
            "llm.invocation_parameters": '{"temperature": 0.2, "max_tokens": 800}',
            "llm.finish_reason": finish_reason,
            "llm.token_count.prompt": draw.randint(400, 600),
            "llm.token_count.completion": draw.randint(200, 300),
            **_indexed("llm.tools", "tool", offered),
            **_indexed("llm.input_messages", "message", messages),
            **_indexed("llm.output_messages", "message", [{"role": "assistant", **reply}]),
        }
        span = self._span("ChatCompletion", "LLM", attributes, draw.lognormvariate(0, 0.6))
        span.status.code = Status.STATUS_CODE_ERROR if draw.random() < _ERROR_RATE else Status.STATUS_CODE_OK
        return span

    def _span(self, name, kind, attributes, seconds):
        span = self._spans.add(name=name, trace_id=self._trace_id, span_id=self._random.randbytes(8))
        span.parent_span_id = b"" if self._short else self._root
        span.start_time_unix_nano = int(self._clock * 1e9)
        self._clock += seconds
        span.end_time_unix_nano = int(self._clock * 1e9)
        _set(span, {"openinference.span.kind": kind, **self._shared, **attributes})
        return span

    def _sized(self, least, most):
        return self._text(60 if self._short else self._random.randint(least, most))


def span_count(bodies):
    resources = (each for body in bodies for each in TracesData.FromString(body).resource_spans)
    return sum(len(scope.spans) for resource in resources for scope in resource.scope_spans)


def _indexed(prefix, kind, items):
    return {
        f"{prefix}.{at}.{kind}.{key}": value for at, item in enumerate(items) for key, value in item.items()
    }


def _set(holder, attributes):
    for key, value in attributes.items():
        kind = "int_value" if isinstance(value, int) else "string_value"
        setattr(holder.attributes.add(key=key).value, kind, value)
