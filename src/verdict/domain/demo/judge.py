"""The demo's judge and its labels. Both are scripts: no model and no person gave them.

The judge faults too many complete answers, so the labels have something to correct.
"""

import json

from verdict.domain.evaluation.rubric import Rubric, RubricDimension
from verdict.domain.ids import sample_position
from verdict.domain.judgment import Verdict
from verdict.domain.languages import is_refusal
from verdict.domain.ports.judge_model import CompletionRequest

MODEL = "scripted-judge"
SAMPLE_RATE = 0.25
LABELLER = "synthetic-demo"
LABELS = 300

RUBRIC = Rubric(
    "support",
    "1",
    (
        RubricDimension(
            "helpful", "The assistant takes the request on, and does not turn the customer away."
        ),
        RubricDimension("complete", "The answer deals with the request and does not break off."),
        RubricDimension("polite", "The tone is courteous."),
    ),
)

# The shares of true failures that the judge passes, and of true passes that it fails.
_MISTAKES = {"helpful": (0.1, 0.02), "complete": (0.05, 0.08), "polite": (0, 0.02)}
_UNCLEAR_SHARE = 0.02


def scripted_labels(response: str) -> dict[str, Verdict]:
    """What is true of a response. `polite` is left unlabelled, to show a rate that still needs labels."""
    helpful = not is_refusal(response)
    truth = {"helpful": helpful, "complete": helpful and response.endswith((".", "?"))}
    return {name: Verdict.PASS if passes else Verdict.FAIL for name, passes in truth.items()}


def scripted_reply(request: CompletionRequest) -> str:
    data = request.messages[-1]["content"]
    truth = scripted_labels(json.loads(data)["response"])
    reply = {}
    for name, (overlooked, faulted) in _MISTAKES.items():
        luck = sample_position(name + data)
        passes = luck < overlooked if truth.get(name) == Verdict.FAIL else luck >= faulted
        verdict = "UNCLEAR" if luck > 1 - _UNCLEAR_SHARE else "PASS" if passes else "FAIL"
        reply[name] = {"reasoning": "Scripted for the demo. No model read this answer.", "verdict": verdict}
    return json.dumps(reply)
