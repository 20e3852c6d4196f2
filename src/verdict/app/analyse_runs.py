"""Giving a snapshot of findings to each agent run that has none.

Most get one with the write that changes them. That leaves the SDK's runs that are open, or whose process died.
"""

import asyncio
from collections.abc import Callable

from verdict.app.progress import quietly
from verdict.domain.findings import RunAnalysis, analyze_agent_run
from verdict.domain.ports.runs import Revised, RunSnapshots


class AnalyseRuns:
    def __init__(self, snapshots: RunSnapshots) -> None:
        self._snapshots = snapshots

    async def catch_up(
        self, tenant_id: str, limit: int | None = None, on_progress: Callable[[int], None] = quietly
    ) -> int:
        """Looks at up to `limit` runs, newest first, and returns how many got a snapshot. Safe to repeat."""
        done = 0
        async for runs in self._snapshots.unanalysed(tenant_id, limit):
            done += await self._snapshots.save(tenant_id, await asyncio.to_thread(_analyse, runs))
            on_progress(done)
        return done


def _analyse(runs: list[Revised]) -> list[tuple[int, RunAnalysis]]:
    return [(each.revision, analyze_agent_run(each.bundle)) for each in runs]
