"""Prints a synthetic Langfuse export, in which the newer model fails and breaks its JSON more often.

With --harmless, it behaves as the older one does.
"""

import json
import random
import sys
from datetime import UTC, datetime, timedelta

START = datetime(2026, 12, 1, tzinfo=UTC)
# The model asked for, the snapshot that answers, and how often it fails and answers in prose.
OLD = "gpt-4o-mini", "gpt-4o-mini-2024-07-18", 0.01, 0.02
NEW = "gpt-4.1-nano", "gpt-4.1-nano-2025-04-14", 0.08, 0.15
if "--harmless" in sys.argv:
    NEW = NEW[:2] + OLD[2:]

chance = random.Random(1)
for number in range(1000):
    model, snapshot, failures, prose = OLD if number < 600 else NEW
    started = START + timedelta(minutes=10 * number)
    observation = {
        "id": f"{number:016x}",
        "trace_id": f"{number + 1:032x}",
        "session_id": f"ticket-{number // 2}",
        "type": "GENERATION",
        "start_time": started.isoformat(),
        "end_time": (started + timedelta(seconds=chance.uniform(0.4, 1.2))).isoformat(),
        "input": json.dumps([{"role": "user", "content": f"Route ticket {number // 2}. Answer in JSON."}]),
    }
    if chance.random() < failures:
        observation |= {
            "provided_model_name": model,
            "level": "ERROR",
            "status_message": "Rate limit reached",
        }
    else:
        answer = "It is for billing." if chance.random() < prose else '{"team":"billing"}'
        output = json.dumps({"role": "assistant", "content": answer})
        observation |= {"provided_model_name": snapshot, "level": "DEFAULT", "output": output}
    print(json.dumps(observation))
