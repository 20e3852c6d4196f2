"""The pipeline: prepare clusters, then judge a sample. A run picks up wherever the last one stopped."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from verdict.app.clusters.projection import Projected, Projection
from verdict.app.evaluation.judging import Judging, JudgingPorts
from verdict.app.evaluation.planning import Bench, Plan, Planner
from verdict.app.progress import Progress, quietly
from verdict.domain.evaluation.health import EvaluatorHealthRecord
from verdict.domain.evaluation.runs import JudgeRun, Preview
from verdict.domain.evaluation.settings import PipelineConfig


class PipelineResult(Struct, frozen=True):
    """Without a judge, `preview` and `run` are None. So is `clusters` if no version was used."""

    preview: Preview | None = None
    run: JudgeRun | None = None
    health: EvaluatorHealthRecord | None = None
    clusters: Projected | None = None


class Pipeline:
    def __init__(
        self,
        config: PipelineConfig,
        bench: Bench | None,
        planner: Planner,
        ports: JudgingPorts,
        projection: Projection,
    ) -> None:
        self._config = config
        self._bench = bench
        self._planner = planner
        self._ports = ports
        self._projection = projection

    async def preview(self, tenant_id: str) -> Preview | None:
        """What a run would judge and cost. It needs no key, and calls and writes nothing."""
        plan = await self.plan(tenant_id)
        return plan.preview if plan else None

    async def plan(self, tenant_id: str) -> Plan | None:
        """The preview, with the traces that it priced."""
        return await self._planner.plan(tenant_id, self._config, self._bench) if self._bench else None

    async def run(
        self,
        tenant_id: str,
        on_progress: Progress = quietly,
        on_preview: Callable[[Preview], None] = lambda preview: None,
        only: Sequence[str] | None = None,
    ) -> PipelineResult:
        """A judge that fails, or is unhealthy, is told by `run.status`. Cancelling keeps what was paid for.

        With `only`, it judges those traces of an earlier plan that are still waiting, and no others.
        """
        clusters = await self._prepare_clusters(tenant_id, on_progress)
        if not self._bench:
            return PipelineResult(clusters=clusters)
        plan = await self._planner.plan(tenant_id, self._config, self._bench, only)
        on_preview(plan.preview)
        judging = Judging(self._ports, tenant_id, self._config, self._bench, plan, on_progress)
        await judging.carry_out()
        return PipelineResult(plan.preview, judging.run, judging.health, clusters)

    async def _prepare_clusters(self, tenant_id: str, on_progress: Progress) -> Projected | None:
        match self._config.registry_mode:
            case "active":
                return await self._projection.run(tenant_id, None, progress=on_progress)
            case "auto":
                return await self._projection.catch_up(tenant_id, on_progress)
        return None
