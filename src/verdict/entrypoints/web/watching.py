"""Whether what the monitors last said is still current. The dashboard does not run them by itself."""

from collections.abc import Sequence
from datetime import timedelta

from verdict.domain.monitor.results import Monitor
from verdict.domain.times import utc_now
from verdict.entrypoints.wiring.monitor import build_monitors
from verdict.entrypoints.wiring.service import build_scheduling
from verdict.entrypoints.workspace import Workspace

# Under heavy traffic, a cohort is often full between two passes of a healthy service.
_GRACE = timedelta(minutes=10)


async def neglected(workspace: Workspace, monitors: Sequence[Monitor]) -> list[str]:
    """The names of the monitors with a full cohort that no service is about to test."""
    store, tenant_id = workspace.store, workspace.tenant_id
    service = await build_scheduling(store).status(tenant_id)
    step = service.steps.get("monitor")
    ran_at = step.finished_at if step and step.status != "failed" else None
    if service.schedule.run_monitor and ran_at and utc_now() - ran_at < _GRACE:
        return []
    runner = build_monitors(store).runner
    return [each.name for each in monitors if await runner.is_behind(tenant_id, each)]
