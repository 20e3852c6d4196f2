"""Reading and changing a tenant's schedule."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from verdict.domain.evaluation.settings import PipelineConfig
from verdict.domain.ports.service import NoticeOutbox, ServiceStates
from verdict.domain.service.notices import Delivery
from verdict.domain.service.schedule import Schedule, StepName, StepResult

_RECENT_NOTICES = 50


class ServiceStatus(Struct, frozen=True):
    """Without `steps`, no service has ever run for this tenant."""

    schedule: Schedule
    saved: bool
    last_started_at: datetime | None
    next_due_at: datetime | None
    steps: dict[StepName, StepResult]
    waiting_notices: int
    recent_notices: list[Delivery]


class Scheduling:
    def __init__(self, states: ServiceStates, outbox: NoticeOutbox) -> None:
        self._states = states
        self._outbox = outbox

    async def status(self, tenant_id: str) -> ServiceStatus:
        state = await self._states.state(tenant_id)
        schedule = state.schedule or Schedule()
        return ServiceStatus(
            schedule,
            state.schedule is not None,
            state.last_started_at,
            schedule.next_due(state.last_started_at),
            state.steps,
            await self._outbox.waiting(tenant_id),
            await self._outbox.recent(tenant_id, _RECENT_NOTICES),
        )

    async def update(self, tenant_id: str, **fields: Any) -> None:
        """Sets these fields of the Schedule, and keeps the others. Setting `pipeline` replaces every judge."""
        if "pipeline" in fields:
            fields["more_pipelines"] = ()
        await self._change(tenant_id, lambda old: Schedule(**asdict(old) | fields))

    async def add_pipeline(self, tenant_id: str, config: PipelineConfig) -> Schedule:
        """Gives the schedule as it was before."""
        return await self._change(tenant_id, lambda old: old.with_pipeline(config))

    async def remove_judge(self, tenant_id: str, name: str) -> None:
        await self._change(tenant_id, lambda old: old.without_judge(name))

    async def clear(self, tenant_id: str) -> None:
        await self._states.change(tenant_id, lambda state: replace(state, schedule=None))

    async def _change(self, tenant_id: str, changed: Callable[[Schedule], Schedule]) -> Schedule:
        before = await self._states.change(
            tenant_id, lambda state: replace(state, schedule=changed(state.schedule or Schedule()))
        )
        return before.schedule or Schedule()
