from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from verdict.domain.evaluation.runs import Backlog, JudgeRun
from verdict.domain.evaluation.sampling import Stratum
from verdict.domain.filters import Filter


class JudgeBacklog(Protocol):
    """A trace is pending until the evaluator completes it, or has `most_errors` stored errors for it."""

    async def backlog(self, tenant_id: str, fingerprint: str, where: Filter, most_errors: int) -> Backlog: ...

    async def pending(
        self,
        tenant_id: str,
        fingerprint: str,
        where: Filter,
        most_errors: int,
        limit: int,
        among: Sequence[str] | None = None,
    ) -> list[str]:
        """Trace IDs by sample position, with those that have failed before at the end."""

    async def strata(self, tenant_id: str, where: Filter, first: int) -> list[Stratum]: ...


class JudgeRuns(Protocol):
    async def save(self, tenant_id: str, run: JudgeRun) -> None:
        """Keeps a running run's claims alive, and releases those of any other."""

    async def adopt_sample_rate(self, tenant_id: str, run: JudgeRun) -> None:
        """Makes the run's rate the evaluator's, and restates which of its judgments are top-ups.

        Raises InputError while a run with another rate is alive.
        """

    async def claim(
        self, tenant_id: str, run: JudgeRun, trace_ids: Sequence[str], now: datetime
    ) -> tuple[list[str], list[str]]:
        """The traces that are now this run's, and those that a living run holds. The rest need no judging."""

    async def recent(self, tenant_id: str, limit: int, now: datetime) -> list[JudgeRun]:
        """Newest first. A run that fell silent is given as interrupted."""
