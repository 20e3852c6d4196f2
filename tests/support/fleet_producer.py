"""An application for the fault test. For each number on its input, it handles that many more requests."""

import json
import os
import random
import sys
from contextlib import nullcontext

import verdict
from tests.support.planted import SECRETS
from verdict.domain.traces.model import Trace
from verdict.entrypoints.sdk.recorder import get_recorder

CANARY = "innocentcanary"
SPANS_PER_RUN = 10


def planted_secrets(seed):
    chance = random.Random(seed)
    return [SECRETS[kind](chance) for kind in ("github", "email") * 8]


def handle(name, has_span, is_agent, secret):
    text = f"{CANARY} {name} asks about an order, and mentions {secret} on the way. " * 4
    with verdict.span(name, note=text) if has_span else nullcontext():
        get_recorder().record(
            Trace(
                trace_id=name, request_model="gpt-4o", prompt_redacted=text, response_redacted=f"Done. {text}"
            )
        )
    if is_agent:
        with verdict.agent_run(name=name) as run, run.turn(user_input=text) as turn:
            turn.record_command(command=f"echo {secret}", exit_code=0)
            turn.set_output(text)


def main(spool, producer, seed, calls_per_span):
    transport = "storage" if "VERDICT_ENDPOINT" in os.environ else "file"
    client = verdict.init(transport=transport, spool_directory=spool, instrumentors=[])
    secrets, handled = planted_secrets(int(seed)), 0
    for more in map(int, sys.stdin):
        for number in range(handled, handled + more):
            has_span, is_agent = (number % (int(calls_per_span) * each) == 0 for each in (1, SPANS_PER_RUN))
            handle(f"{producer}-{number}", has_span, is_agent, secrets[number % len(secrets)])
        handled += more
        print(json.dumps(client.runtime_metrics.snapshot()["capture"]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
