"""Calls to replay, and a noisy model to replay them on."""

import json
import random
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.support.providers import Answer
from verdict.domain.traces.model import Trace

REFUSAL = "I'm sorry, but I can't help with that request."
OLD, NEW = "gpt-4o-mini", "gpt-4.1-mini"
WEATHER = {
    "name": "weather",
    "description": "The forecast",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def call(number, **fields):
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": f"Question {number}"}]
    usual = {
        "trace_id": f"t{number}",
        "started_at": datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=number),
        "provider": "openai",
        "request_model": OLD,
        "raw_messages": messages,
        "response_redacted": "It is on the way.",
    }
    return Trace(**usual | fields)


def write_questions(path, count):
    path.write_text(
        "".join(json.dumps({"prompt": f"Question {n}", "model": OLD}) + "\n" for n in range(count))
    )
    return path


def asked(request):
    return request.body["messages"][-1]["content"]


class NoisyModel:
    """Refuses at each model's rate, by a draw of its own for every request. It ignores the order of requests."""

    def __init__(self, refusals, seed=0):
        self.refusals, self.seed = refusals, seed
        self._seen, self._lock = Counter(), threading.Lock()

    def __call__(self, request):
        key = request.body["model"], asked(request)
        with self._lock:
            self._seen[key] += 1
            draw = random.Random(f"{self.seed} {key} {self._seen[key]}")
        if draw.random() < self.refusals[key[0]]:
            return Answer(REFUSAL, output_tokens=12)
        text = "Your order is on the way." + " We will write to you again." * draw.randint(0, 6)
        return Answer(text, output_tokens=5 + len(text) // 4)
