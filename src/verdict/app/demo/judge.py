"""The demo's judge and labels. Both are scripts: no model and no person gave them."""

import json

from verdict.app.scores.labelling import Labelling
from verdict.app.scores.pipeline import Pipeline
from verdict.domain.ports.judge import CompletionRequest
from verdict.domain.scores.judging import Rubric, RubricDimension
from verdict.domain.scores.model import Label
from verdict.domain.traces.languages import is_refusal
from verdict.domain.values import Progress, Verdict, sample_position

MODEL = "scripted-judge"
SAMPLE_RATE = 0.25
LABELLER = "synthetic-demo"
LABELS = 300
_NOTE = "Scripted for the demo. No person gave this label."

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


async def judge_and_label(
    pipeline: Pipeline, labelling: Labelling, tenant_id: str, on_progress: Progress
) -> None:
    """Doing it again adds nothing."""
    preview = await pipeline.preview(tenant_id)
    if not (preview and preview.planned):
        return
    await pipeline.run(tenant_id, on_progress)
    queue = await labelling.queue(tenant_id, preview.evaluator.fingerprint, LABELS)
    rows = [
        ("demo", [Label(item.trace_id, dimension, verdict, LABELLER, _NOTE)])
        for item in queue.items
        for dimension, verdict in scripted_labels(item.case.response).items()
    ]
    await labelling.import_all(tenant_id, rows, evaluator=preview.evaluator.fingerprint)
