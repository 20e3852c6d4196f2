from collections.abc import Sequence
from typing import Protocol

from verdict.domain.evaluation.health import EvaluatorHealthRecord
from verdict.domain.evaluation.rubric import Rubric


class EvaluatorState(Protocol):
    async def sample_rate(self, tenant_id: str, fingerprint: str) -> float:
        """The rate of the evaluator's latest pipeline run, or 1 if it has had none."""

    async def health(
        self, tenant_id: str | None, fingerprint: str | None = None, limit: int = 100
    ) -> list[EvaluatorHealthRecord]:
        """Sentinel results, newest first. Only trusted code may look across tenants, with None."""

    async def add_health(self, tenant_id: str, record: EvaluatorHealthRecord) -> None: ...

    async def save_rubric(self, tenant_id: str, fingerprint: str, rubric: Rubric) -> None: ...


class AwaitedTraces(Protocol):
    async def awaited_trace_ids(self, tenant_id: str, fingerprint: str) -> Sequence[str]:
        """The traces whose results something waits for. The pipeline judges them first."""
