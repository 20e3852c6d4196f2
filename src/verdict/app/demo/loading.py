"""Filling a store with the demo. Its traffic takes the path that any other takes."""

from datetime import datetime, timedelta
from itertools import islice

from msgspec import Struct

from verdict.app.clusters.fitting import FitRequest
from verdict.app.clusters.queries import Clusters
from verdict.app.demo.feedback import feedback
from verdict.app.demo.judge import judge_and_label
from verdict.app.demo.traffic import SYNTHETIC, demo_traffic
from verdict.app.drift.runner import Monitors
from verdict.app.ingest.records import Ingest
from verdict.app.scores.labelling import Labelling
from verdict.app.scores.pipeline import Pipeline
from verdict.app.traces import Explore
from verdict.domain.clusters.model import Strategy
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Entry
from verdict.domain.traces.filters import TAG_PREFIX, term_text
from verdict.domain.traces.model import SOURCE_TAG
from verdict.domain.values import Progress, quietly, utc_now

# A monitor with the default settings starts after this many conversations, and sees the rest as they come.
_BEFORE_THE_MONITOR = 1000


class Demo(Struct, frozen=True):
    """Fills a store with the demo. `pipeline` has the demo's scripted judge."""

    ingest: Ingest
    explore: Explore
    clusters: Clusters
    monitors: Monitors
    pipeline: Pipeline
    labelling: Labelling

    async def fill(self, tenant_id: str, on_progress: Progress = quietly) -> None:
        """Filling a store again adds nothing. One that holds real traces is refused."""
        if await self.explore.count(tenant_id, term_text(TAG_PREFIX + SOURCE_TAG, SYNTHETIC, "!=")):
            raise InputError(
                "This store holds real traces, so the demo will not add to it. Use another store"
            )
        end = await self._end(tenant_id)
        entries = (Entry("demo", (*records, *feedback(records, end))) for records in demo_traffic(end))
        await self.ingest.import_all(islice(entries, _BEFORE_THE_MONITOR), tenant_id)
        if not await self.monitors.reads.monitors(tenant_id):
            preview = await self.monitors.policies.preview(tenant_id, MonitorSettings())
            await self.monitors.policies.activate(tenant_id, preview.policy.policy_id)
        await self.ingest.import_all(
            entries,
            tenant_id,
            lambda so_far: on_progress(f"{_BEFORE_THE_MONITOR + so_far.seen:,} conversations"),
        )
        await self._cluster(tenant_id, end)
        await judge_and_label(self.pipeline, self.labelling, tenant_id, on_progress)
        await self.monitors.runner.run_all(tenant_id, on_progress)

    async def _cluster(self, tenant_id: str, end: datetime) -> None:
        if not (await self.clusters.queries.overview(tenant_id)).generation:
            fitted = await self.clusters.fitting.fit(
                tenant_id, "demo", FitRequest(Strategy.EXPLICIT, cutoff=end)
            )
            await self.clusters.lifecycle.switch(tenant_id, "demo", "activate", fitted.version_id, 0)

    async def _end(self, tenant_id: str) -> datetime:
        """Last midnight, or for a demo that is already there, the midnight that it ended on."""
        newest = (await self.explore.page(tenant_id, size=1)).items
        moment = newest[0].trace.started_at + timedelta(1) if newest else utc_now()
        return moment.replace(hour=0, minute=0, second=0, microsecond=0)
