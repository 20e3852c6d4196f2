"""The pipeline: prepare clusters, then judge a sample. A run picks up wherever the last one stopped."""

from collections.abc import Callable

from msgspec import Struct

from verdict.app.evaluation.judging import Judging, JudgingPorts
from verdict.app.evaluation.planning import Bench, Planner
from verdict.domain.evaluation.health import EvaluatorHealthRecord
from verdict.domain.evaluation.runs import JudgeRun, Preview
from verdict.domain.evaluation.settings import PipelineConfig


class PipelineResult(Struct, frozen=True):
    """Without a judge, `preview` and `run` are None."""

    preview: Preview | None = None
    run: JudgeRun | None = None
    health: EvaluatorHealthRecord | None = None


class Pipeline:
    def __init__(
        self, config: PipelineConfig, bench: Bench | None, planner: Planner, ports: JudgingPorts
    ) -> None:
        self._config = config
        self._bench = bench
        self._planner = planner
        self._ports = ports

    async def preview(self, tenant_id: str) -> Preview | None:
        """What a run would judge and cost. It needs no key, and calls and writes nothing."""
        return (
            (await self._planner.plan(tenant_id, self._config, self._bench)).preview if self._bench else None
        )

    async def run(
        self,
        tenant_id: str,
        on_progress: Callable[[str], None] = lambda state: None,
        on_preview: Callable[[Preview], None] = lambda preview: None,
    ) -> PipelineResult:
        """A judge that fails, or is unhealthy, is told by `run.status`. Cancelling keeps what was paid for."""
        if not self._bench:
            return PipelineResult()
        plan = await self._planner.plan(tenant_id, self._config, self._bench)
        on_preview(plan.preview)
        judging = Judging(self._ports, tenant_id, self._config, self._bench, plan, on_progress)
        await judging.carry_out()
        return PipelineResult(plan.preview, judging.run, judging.health)
