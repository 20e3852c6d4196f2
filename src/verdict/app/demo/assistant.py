"""A stand-in for the demo's assistant, so that a replay can be tried without a key. No model is behind it."""

from random import Random

from verdict.app.demo import script
from verdict.domain.ports.judge import CompletionRequest, CompletionResponse
from verdict.domain.replay.model import DEMO_PROVIDER
from verdict.domain.replay.routes import system_prompt

_REFUSALS, _REFUSALS_IF_TOLD_TO_DECLINE = 0.02, 0.11
_DETAILS = {"order": "A1024", "item": "order", "days": 3, "amount": 40}


class DemoAssistant:
    """Refuses more often if its system prompt tells it to decline anything, as the demo's bad release does."""

    name = DEMO_PROVIDER

    def complete(self, req: CompletionRequest) -> CompletionResponse:
        spoken = [each["content"] or "" for each in req.messages if each["role"] != "system"]
        random, words = Random("".join(spoken)), set(spoken[-1].split())
        intent = max(
            script.INTENTS, key=lambda each: max(len(words & set(q.split())) for q in each.questions)
        )
        rate = _REFUSALS_IF_TOLD_TO_DECLINE if "decline" in system_prompt(req).lower() else _REFUSALS
        answers = script.REFUSALS if random.random() < rate else intent.answers
        return CompletionResponse(random.choice(answers).format(**_DETAILS), finish_reason="stop")
