"""Two weeks of seeded conversations, with a harmless release and then a bad one.

The bad release raises provider errors, refusals and latency everywhere, and cuts answers short in one intent.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.demo import script
from verdict.domain.demo.runs import agent_run
from verdict.domain.records import Record
from verdict.domain.trace import AGENT_RUN_TAG, INTENT_TAG, RELEASE_TAG, SOURCE_TAG, WORKLOAD_TAG, Trace

SYNTHETIC = "synthetic-demo"
DAYS = 14
BAD_RELEASE = "r42"
BAD_RELEASE_AFTER = timedelta(days=11, hours=9, minutes=14)
TRUNCATED_INTENT = "product_advice"

_CONVERSATIONS = 3000
_AGENT_SHARE = 0.08
_CALLS_BY_HOUR = (2, 1, 1, 1, 2, 3, 5, 7, 9, 10, 10, 9, 8, 9, 10, 10, 9, 8, 7, 6, 5, 4, 3, 2)


class _Release(Struct, frozen=True):
    name: str
    after: timedelta
    system_prompt: str = script.SYSTEM_PROMPT
    error_rate: float = 0.007
    refusal_rate: float = 0.02
    slowdown: float = 1.0
    truncation_rate: float = 0.005


_RELEASES = (
    _Release("r40", timedelta()),
    _Release("r41", timedelta(days=5, hours=14)),
    _Release(BAD_RELEASE, BAD_RELEASE_AFTER, script.STRICTER_SYSTEM_PROMPT, 0.06, 0.11, 1.7, 0.25),
)
_MODELS = (
    ("openai", "gpt-4o-mini", "stop", "length"),
    ("anthropic", "claude-haiku-4-5", "end_turn", "max_tokens"),
)


def demo_traffic(end: datetime, seed: int = 7) -> Iterator[tuple[Record, ...]]:
    """The records of each conversation, oldest first. `end` is a midnight."""
    random = Random(seed)
    hours = random.choices(range(24), _CALLS_BY_HOUR, k=_CONVERSATIONS)
    offsets = sorted(
        timedelta(random.randrange(DAYS), hours=hour, minutes=random.uniform(0, 52)) for hour in hours
    )
    for number, offset in enumerate(offsets):
        release = next(each for each in reversed(_RELEASES) if each.after <= offset)
        intent = random.choices(script.INTENTS, [each.weight for each in script.INTENTS])[0]
        exchanges = list(
            _conversation(random, f"demo-{number:04}", end - timedelta(DAYS) + offset, release, intent)
        )
        if random.random() >= _AGENT_SHARE:
            yield tuple(exchanges)
            continue
        run = agent_run(random, exchanges, intent.tool)
        yield *(replace(each, tags={**each.tags, AGENT_RUN_TAG: run.run.run_id}) for each in exchanges), run


def _conversation(
    random: Random, session_id: str, at: datetime, release: _Release, intent: script.Intent
) -> Iterator[Trace]:
    provider, model, stopped, cut_off = random.choices(_MODELS, (7, 3))[0]
    details = {
        "order": f"A{random.randint(1000, 9999)}",
        "item": random.choice(script.ITEMS),
        "days": random.randint(2, 9),
        "amount": random.randint(15, 240),
    }
    tags = {
        SOURCE_TAG: SYNTHETIC,
        WORKLOAD_TAG: "agent",
        INTENT_TAG: intent.key,
        RELEASE_TAG: release.name,
        "region": random.choices(("us", "eu", "apac"), (5, 4, 1))[0],
    }
    service = random.choices(("support-chat", "help-centre"), (4, 1))[0]
    # Some conversations go badly as a whole, as real ones do.
    trouble = random.gammavariate(1, 1)
    truncation_rate = (release if intent.key == TRUNCATED_INTENT else _RELEASES[0]).truncation_rate
    history = [{"role": "system", "content": release.system_prompt}]
    for turn in range(random.choices((1, 2, 3, 4, 5), (40, 28, 17, 10, 5))[0]):
        history = [*history, {"role": "user", "content": random.choice(intent.questions).format(**details)}]
        latency = round(random.lognormvariate(6.7, 0.35) * release.slowdown, 1)
        outcome: dict[str, Any]
        if random.random() < release.error_rate * trouble:
            outcome = {"error": random.choice(script.ERRORS)}
        else:
            answer = " ".join(
                (random.choice(intent.answers), *random.sample(script.CLOSINGS, random.randint(0, 2)))
            )
            refused, truncated = (
                random.random() < release.refusal_rate * trouble,
                random.random() < truncation_rate,
            )
            answer = random.choice(script.REFUSALS) if refused else answer.format(**details)
            answer = answer[:-24] if truncated else answer
            outcome = {
                "response_redacted": answer,
                "response_model": model,
                "finish_reason": cut_off if truncated else stopped,
                "input_tokens": 400 + sum(len(message["content"]) for message in history) // 4,
                "output_tokens": len(answer) // 4,
            }
        yield Trace(
            trace_id=f"{session_id}-{turn}",
            started_at=at,
            ended_at=at + timedelta(milliseconds=latency),
            latency_ms=latency,
            provider=provider,
            request_model=model,
            raw_messages=history,
            session_id=session_id,
            service_name=service,
            environment="demo",
            tags=tags,
            **outcome,
        )
        if "response_redacted" in outcome:
            history = [*history, {"role": "assistant", "content": outcome["response_redacted"]}]
        at += timedelta(seconds=random.uniform(20, 90))
