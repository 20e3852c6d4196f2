from collections.abc import Mapping, Sequence
from typing import Protocol

from verdict.domain.evaluation.labels import Label, LabelledVerdict
from verdict.domain.evaluation.pass_rates import Tally
from verdict.domain.evaluation.questions import Questions
from verdict.domain.filters import Filter
from verdict.domain.judgment import Evaluator


class Labels(Protocol):
    async def questions(self, tenant_id: str) -> Questions: ...

    async def save(
        self, tenant_id: str, labels: Sequence[Label], *, drawn: bool, keep_notes: bool = True
    ) -> set[str]:
        """Replaces each person's earlier answer to the same question, and gives the trace IDs that are unknown.

        `drawn` says that the traces were picked at random. With `keep_notes`, a label without a note keeps the old one.
        """

    async def draw(self, tenant_id: str, fingerprint: str, dimensions: Sequence[str], size: int) -> list[str]:
        """The first judged traces of the uniform sample with no label on any of the evaluator's questions.

        They, and the labelled traces before them, are recorded as drawn.
        """

    async def of_traces(self, tenant_id: str, trace_ids: Sequence[str]) -> list[Label]:
        """Newest first."""

    async def beside_verdicts(
        self, tenant_id: str, fingerprint: str, where: Filter
    ) -> list[LabelledVerdict]: ...


class Tallies(Protocol):
    async def tallies(
        self,
        tenant_id: str,
        evaluator: Evaluator,
        where: Filter,
        sample_rate: float,
        newest_labelled: Mapping[str, int],
        *,
        by_cluster: bool,
    ) -> dict[tuple[str | None, str], Tally]:
        """By cluster and dimension, with top-ups; or else by None and dimension, without them.

        `newest_labelled` gives a trace's row number for each dimension that has random labels.
        """
