"""Judging and labelling the demo, through the same use cases as real traffic."""

from collections.abc import Callable

from verdict.app.evaluation.labelling import Labelling
from verdict.app.evaluation.pipeline import Pipeline
from verdict.domain.demo.judge import LABELLER, LABELS, scripted_labels
from verdict.domain.evaluation.labels import Label


async def evaluate_demo(
    pipeline: Pipeline, labelling: Labelling, tenant_id: str, on_progress: Callable[[str], None]
) -> None:
    """Doing it again adds nothing."""
    preview = await pipeline.preview(tenant_id)
    if not (preview and preview.planned):
        return
    await pipeline.run(tenant_id, on_progress)
    queue = await labelling.queue(tenant_id, preview.evaluator.fingerprint, LABELS)
    labels = (
        Label(
            item.trace_id, dimension, verdict, LABELLER, "Scripted for the demo. No person gave this label."
        )
        for item in queue.items
        for dimension, verdict in scripted_labels(item.case.response).items()
    )
    await labelling.import_all(tenant_id, [("demo", [label]) for label in labels])
