"""Judging and labelling the demo, through the same use cases as real traffic."""

from collections.abc import Callable

from verdict.app.evaluation.labelling import Labelling
from verdict.app.evaluation.pipeline import Pipeline
from verdict.domain.demo.judge import LABELLER, LABELS, scripted_labels
from verdict.domain.evaluation.labels import Label

_NOTE = "Scripted for the demo. No person gave this label."


class DemoEvaluation:
    def __init__(self, pipeline: Pipeline, labelling: Labelling) -> None:
        self._pipeline = pipeline
        self._labelling = labelling

    async def fill(self, tenant_id: str, on_progress: Callable[[str], None]) -> None:
        """Doing it again adds nothing."""
        preview = await self._pipeline.preview(tenant_id)
        if not (preview and preview.planned):
            return
        await self._pipeline.run(tenant_id, on_progress)
        queue = await self._labelling.queue(tenant_id, preview.evaluator.fingerprint, LABELS)
        rows = [
            ("demo", [Label(item.trace_id, dimension, verdict, LABELLER, _NOTE)])
            for item in queue.items
            for dimension, verdict in scripted_labels(item.case.response).items()
        ]
        await self._labelling.import_all(tenant_id, rows, evaluator=preview.evaluator.fingerprint)
