"""One pass of the service. Any number of services may run beside each other."""

import logging
from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from verdict.app.service.steps import Steps, UseCases
from verdict.domain.errors import VerdictError
from verdict.domain.ports.service import ServiceStates
from verdict.domain.service.schedule import Schedule, ServiceState, StepName, StepResult
from verdict.domain.times import utc_now

# Pruning is last, so that nothing is deleted before the monitors have seen it.
_WHEN_DUE: tuple[StepName, ...] = (
    "capture",
    "analysis",
    "evaluation",
    "monitor",
    "notifications",
    "retention",
)
# These cost next to nothing when there is nothing new, and an alarm should not wait for the interval.
_EVERY_PASS: tuple[StepName, ...] = ("monitor", "notifications")

_log = logging.getLogger("verdict.service")


class Service:
    def __init__(self, states: ServiceStates, use: UseCases, clock: Callable[[], datetime] = utc_now) -> None:
        self._states = states
        self._use = use
        self._clock = clock

    async def run_pass(self, tenant_id: str, *, forced: bool) -> dict[StepName, StepResult]:
        """A step that fails is recorded, and the others still run. Only one service finds the interval due."""
        now = self._clock()

        def is_due(state: ServiceState) -> bool:
            return forced or ((state.schedule or Schedule()).next_due(state.last_started_at) or now) <= now

        state = await self._states.change(
            tenant_id, lambda old: replace(old, last_started_at=now) if is_due(old) else old
        )
        steps = Steps(self._use, tenant_id, state.schedule or Schedule(), now, is_due(state), forced)
        return {name: await self._run_step(steps, name) for name in (_WHEN_DUE if steps.due else _EVERY_PASS)}

    async def _run_step(self, steps: Steps, name: StepName) -> StepResult:
        result: StepResult
        try:
            result = await getattr(steps, name)()
        except (VerdictError, OSError) as error:
            result = StepResult("failed", str(error))
        except Exception as error:
            _log.exception("The %s step failed", name)
            result = StepResult(
                "failed", f"{type(error).__name__} inside Verdict; the service's log has the cause"
            )
        result = replace(result, finished_at=self._clock())
        await self._states.change(
            steps.tenant_id, lambda old: replace(old, steps={**old.steps, name: result})
        )
        return result
