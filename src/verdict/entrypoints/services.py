"""The one place where use cases are built over a store.

Each is imported and built on first use, so that the SDK and the commands load only what they need. Keep this
module's own imports light: `verdict --help` loads it.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from verdict.adapters.sql.access import SqlAccessRepository
    from verdict.adapters.sql.aggregates.repository import SqlAggregateRepository
    from verdict.adapters.sql.clusters.repository import SqlClusterRepository
    from verdict.adapters.sql.database import Database
    from verdict.adapters.sql.ingest.repository import SqlIngestRepository
    from verdict.adapters.sql.jobs import SqlJobRepository
    from verdict.adapters.sql.lookups import SqlLookups
    from verdict.adapters.sql.monitors import SqlMonitorRepository
    from verdict.adapters.sql.replays import SqlReplayRepository
    from verdict.adapters.sql.retention.repository import SqlRetentionRepository
    from verdict.adapters.sql.runs.repository import SqlRunRepository
    from verdict.adapters.sql.scores.repository import SqlScoreRepository
    from verdict.adapters.sql.traces.repository import SqlTraceRepository
    from verdict.app.audit import Audit
    from verdict.app.clusters.assignment import Projection, TraceReader
    from verdict.app.clusters.queries import Clusters
    from verdict.app.demo.loading import Demo
    from verdict.app.doctor import Doctor
    from verdict.app.drift.answers import AnswerReader
    from verdict.app.drift.compare import Compare
    from verdict.app.drift.explainer import Explainer
    from verdict.app.drift.releases import Releases
    from verdict.app.drift.runner import Monitors
    from verdict.app.ingest.collector import Collector
    from verdict.app.ingest.histories import ImportHistories
    from verdict.app.ingest.legacy_store import CopyLegacyStore
    from verdict.app.ingest.records import Ingest
    from verdict.app.ingest.telemetry import TelemetryImport
    from verdict.app.jobs import Approvals, Jobs
    from verdict.app.keys import Keys
    from verdict.app.notices import Notifier
    from verdict.app.prompts import Prompts
    from verdict.app.replay.datasets import Datasets
    from verdict.app.replay.probes import Probes
    from verdict.app.replay.replays import Replays
    from verdict.app.reports import Reports
    from verdict.app.requests import Requests
    from verdict.app.retention import Retention
    from verdict.app.runs import Runs
    from verdict.app.scheduler import Scheduler, Scheduling
    from verdict.app.scores.cases import Cases
    from verdict.app.scores.labelling import Labelling
    from verdict.app.scores.pipeline import JudgeSetup, Pipeline
    from verdict.app.scores.results import EvaluationResults
    from verdict.app.scores.scorers import Scorers
    from verdict.app.scores.scores import Scores
    from verdict.app.traces import Explore, Export
    from verdict.domain.ingest.records import Import
    from verdict.domain.ports.embedder import Embedder
    from verdict.domain.ports.prices import Prices
    from verdict.domain.redaction import Redactor
    from verdict.domain.scores.planning import PipelineConfig


class Options(NamedTuple):
    """What a command may choose differently from the defaults."""

    redactor: Redactor | None = None
    prices: Prices | None = None
    # The import that new records are listed under, so that it can be undone.
    origin: Import | None = None
    # The folder of the model that semantic clusters embed with.
    model_path: Path | str | None = None
    # With an embedder, comparisons also test what the responses mean.
    embedder: Embedder | None = None


def open_store(url: str, **settings: Any) -> Services:
    """The services of the store at this URL. It connects on first use, with the `settings` of `database_at`."""
    from verdict.adapters.sql.urls import database_at

    return Services(database_at(url, **settings), Options())


class Services:
    """The repositories and use cases of one store."""

    def __init__(self, database: Database, options: Options) -> None:
        self.database = database
        self._options = options

    def using(self, **options: Any) -> Services:
        """The same store with some `Options` changed. None changes nothing."""
        given = {name: value for name, value in options.items() if value is not None}
        return Services(self.database, self._options._replace(**given))

    def at(self, url: str, *, create: bool = True) -> Services:
        """Another store with the same `Options`, so that the user's redaction rules hold there too."""
        return Services(open_store(url, create=create).database, self._options)

    def importing(self, source: str) -> Services:
        """The same store, with new records listed under a new import from this source."""
        from verdict.domain.ingest.records import Import

        return self.using(origin=Import.of(source))

    @cached_property
    def read_only(self) -> Services:
        """The same use cases for the role `read`. Whichever of them would write raises ForbiddenError."""
        from verdict.adapters.sql.read_only import ReadOnlyDatabase

        return Services(ReadOnlyDatabase(self.database), self._options)

    async def open(self) -> None:
        await self.database.open()

    async def finish(self) -> None:
        """Ends the work that outlasts a server's requests."""
        for name in "jobs", "keys":
            if built := vars(self).get(name):
                await built.aclose()

    async def close(self) -> None:
        await self.database.close()

    @cached_property
    def redactor(self) -> Redactor:
        from verdict.adapters.toml_files import load_redactor

        return self._options.redactor or load_redactor()

    @cached_property
    def prices(self) -> Prices:
        from verdict.adapters.prices import PriceTable

        return self._options.prices or PriceTable()

    # Repositories

    @cached_property
    def trace_repository(self) -> SqlTraceRepository:
        from verdict.adapters.sql.traces.repository import SqlTraceRepository

        return SqlTraceRepository(self.database)

    @cached_property
    def run_repository(self) -> SqlRunRepository:
        from verdict.adapters.sql.runs.repository import SqlRunRepository

        return SqlRunRepository(self.database)

    @cached_property
    def score_repository(self) -> SqlScoreRepository:
        from verdict.adapters.sql.scores.repository import SqlScoreRepository

        return SqlScoreRepository(self.database)

    @cached_property
    def aggregate_repository(self) -> SqlAggregateRepository:
        from verdict.adapters.sql.aggregates.repository import SqlAggregateRepository
        from verdict.adapters.sql.read_only import writable

        # Reading may refresh the hourly sums.
        return SqlAggregateRepository(writable(self.database))

    @cached_property
    def monitor_repository(self) -> SqlMonitorRepository:
        from verdict.adapters.sql.monitors import SqlMonitorRepository

        return SqlMonitorRepository(self.database)

    @cached_property
    def cluster_repository(self) -> SqlClusterRepository:
        from verdict.adapters.sql.clusters.repository import SqlClusterRepository

        return SqlClusterRepository(self.database)

    @cached_property
    def ingest_repository(self) -> SqlIngestRepository:
        from verdict.adapters.sql.ingest.repository import SqlIngestRepository

        return SqlIngestRepository(self.database, self.prices, self._options.origin)

    @cached_property
    def job_repository(self) -> SqlJobRepository:
        from verdict.adapters.sql.jobs import SqlJobRepository

        return SqlJobRepository(self.database)

    @cached_property
    def replay_repository(self) -> SqlReplayRepository:
        from verdict.adapters.sql.replays import SqlReplayRepository

        return SqlReplayRepository(self.database)

    @cached_property
    def retention_repository(self) -> SqlRetentionRepository:
        from verdict.adapters.sql.retention.repository import SqlRetentionRepository

        return SqlRetentionRepository(self.database)

    @cached_property
    def access_repository(self) -> SqlAccessRepository:
        from verdict.adapters.sql.access import SqlAccessRepository

        return SqlAccessRepository(self.database)

    @cached_property
    def lookups(self) -> SqlLookups:
        """The reads of the storage API, some of which cross tenants."""
        from verdict.adapters.sql.lookups import SqlLookups

        return SqlLookups(self.database)

    # Access

    @cached_property
    def keys(self) -> Keys:
        from verdict.app.keys import Keys

        return Keys(self.access_repository, self.audit)

    @cached_property
    def audit(self) -> Audit:
        from verdict.app.audit import Audit

        return Audit(self.access_repository)

    # Writing

    @cached_property
    def ingest(self) -> Ingest:
        from verdict.app.ingest.records import Ingest
        from verdict.domain.ingest.sanitize import Sanitizer

        import_id = self._options.origin.import_id if self._options.origin else None
        return Ingest(self.ingest_repository, Sanitizer(self.redactor), self.prices, import_id)

    @cached_property
    def telemetry(self) -> TelemetryImport:
        from verdict.app.ingest.telemetry import TelemetryImport

        return TelemetryImport(self.ingest, self.ingest_repository)

    def history_import(self) -> ImportHistories:
        from verdict.adapters.importers.histories.files import LocalHistoryFiles
        from verdict.app.ingest.histories import ImportHistories

        own = self.importing("local")
        return ImportHistories(LocalHistoryFiles(), own.ingest_repository, own.ingest, own.redactor)

    def legacy_copy(self) -> CopyLegacyStore:
        from verdict.app.ingest.legacy_store import CopyLegacyStore

        return CopyLegacyStore(self.importing("legacy-store").ingest, self.monitor_repository, self.redactor)

    def collector(self, tenant_id: str) -> Collector:
        from verdict.adapters.spool.files import decode_lines
        from verdict.app.ingest.collector import Collector

        return Collector(tenant_id, decode_lines, self.ingest, self.ingest_repository)

    @cached_property
    def retention(self) -> Retention:
        from verdict.app.retention import Retention

        return Retention(self.retention_repository, self.audit)

    # Reading

    @cached_property
    def explore(self) -> Explore:
        from verdict.app.traces import Explore

        return Explore(self.trace_repository, self.score_repository, self.cluster_repository)

    @cached_property
    def export(self) -> Export:
        from verdict.app.traces import Export

        return Export(self.trace_repository, self.score_repository, self.run_repository)

    @cached_property
    def requests(self) -> Requests:
        from verdict.app.requests import Requests

        return Requests(self.trace_repository, self.scores)

    @cached_property
    def prompts(self) -> Prompts:
        from verdict.adapters.sql.prompts.repository import SqlPromptRepository
        from verdict.app.prompts import Prompts

        return Prompts(SqlPromptRepository(self.database), self.aggregate_repository, self.scores)

    @cached_property
    def runs(self) -> Runs:
        from verdict.app.runs import Runs

        return Runs(self.run_repository)

    @cached_property
    def reports(self) -> Reports:
        from verdict.app.reports import Reports

        return Reports(self.aggregate_repository, self.run_repository, self.scores, self.cluster_repository)

    # Judging

    @cached_property
    def judge_results(self) -> EvaluationResults:
        from verdict.app.scores.results import EvaluationResults

        return EvaluationResults(self.score_repository, self.cluster_repository)

    @cached_property
    def scores(self) -> Scores:
        from verdict.app.scores.scores import Scores

        return Scores(self.score_repository, lambda: self.ingest)

    @cached_property
    def labelling(self) -> Labelling:
        from verdict.app.scores.labelling import Labelling

        return Labelling(self.score_repository, self._cases, self.redactor)

    @cached_property
    def _cases(self) -> Cases:
        from verdict.app.scores.cases import Cases

        return Cases(self.score_repository, self.trace_repository, self.run_repository)

    @cached_property
    def scorers(self) -> Scorers:
        from verdict.app.scores.scorers import Scorers

        return Scorers(self.score_repository, self.trace_repository, self.ingest, self.redactor)

    def pipeline(self, config: PipelineConfig, judge: JudgeSetup | None = None) -> Pipeline:
        """The judging pipeline. A given `judge` takes the place of the one that the configuration names."""
        from verdict.app.scores.pipeline import JudgingPorts, Pipeline, Planner
        from verdict.entrypoints.judges import judge_setup

        planner = Planner(self.score_repository, self.trace_repository, self._cases, self.monitors.runner)
        call_fields = {
            "service_name": "verdict-pipeline",
            "environment": os.environ.get("VERDICT_ENVIRONMENT"),
            "session_id": os.environ.get("VERDICT_JOB_ID"),
        }
        ports = JudgingPorts(self.score_repository, self._cases, self.ingest, self.redactor, call_fields)
        projection = self.using(model_path=config.registry_model_path).projection
        return Pipeline(config, judge or judge_setup(config, self.prices), planner, ports, projection)

    # Clustering

    @cached_property
    def clusters(self) -> Clusters:
        from verdict.app.clusters.fitting import Fitting
        from verdict.app.clusters.lifecycle import Lifecycle
        from verdict.app.clusters.queries import ClusterQueries, Clusters

        repository, reader = self.cluster_repository, self._cluster_reader
        lifecycle = Lifecycle(repository, reader, self.redactor)
        return Clusters(Fitting(repository, reader), lifecycle, ClusterQueries(repository, lifecycle))

    @cached_property
    def projection(self) -> Projection:
        from verdict.app.clusters.assignment import Projection

        return Projection(self.cluster_repository, self._cluster_reader)

    @cached_property
    def _cluster_reader(self) -> TraceReader:
        from verdict.adapters.embeddings import embedder_named
        from verdict.app.clusters.assignment import TraceReader

        semantic = embedder_named(model_path=self._options.model_path)
        return TraceReader(self.cluster_repository, semantic, embedder_named("hashing"))

    # Finding changes

    @cached_property
    def compare(self) -> Compare:
        from verdict.adapters.spill import Spilled
        from verdict.app.drift.answers import SemanticComparer
        from verdict.app.drift.compare import Compare

        aggregates, embedder = self.aggregate_repository, self._options.embedder
        meaning = SemanticComparer(self._answers, embedder) if embedder else None
        return Compare(
            aggregates,
            self.score_repository,
            self.cluster_repository,
            self.explainer,
            self._answers,
            Spilled,
            meaning,
        )

    @cached_property
    def releases(self) -> Releases:
        from verdict.app.drift.releases import Releases

        return Releases(
            self.aggregate_repository,
            self.score_repository,
            self.monitor_repository,
            self.explainer,
            self._answers,
        )

    @cached_property
    def _answers(self) -> AnswerReader:
        from verdict.app.drift.answers import AnswerReader

        return AnswerReader(self.trace_repository)

    @cached_property
    def explainer(self) -> Explainer:
        from verdict.app.drift.explainer import Explainer

        return Explainer(
            self.aggregate_repository, self.score_repository, self.cluster_repository, self.prompts
        )

    @cached_property
    def monitors(self) -> Monitors:
        from verdict.app.drift.backtest import Backtests
        from verdict.app.drift.cohorts import CohortTester
        from verdict.app.drift.descriptions import Describer
        from verdict.app.drift.monitors import MonitorReads
        from verdict.app.drift.policies import Policies
        from verdict.app.drift.runner import MonitorRunner, Monitors
        from verdict.app.drift.sources import Sources
        from verdict.app.drift.watching import Watcher

        monitors, aggregates = self.monitor_repository, self.aggregate_repository
        sources = Sources(aggregates, self.score_repository, self.cluster_repository, self.projection)
        describer = Describer(sources, self.explainer)
        watcher, cohorts = (
            Watcher(sources, describer, self.releases),
            CohortTester(monitors, sources, aggregates, self.explainer),
        )
        policies = Policies(monitors, self.compare, sources, watcher, self.audit)
        runner = MonitorRunner(monitors, sources, policies, watcher, cohorts)
        return Monitors(
            policies,
            runner,
            MonitorReads(monitors, describer, self._answers),
            Backtests(monitors, sources, describer),
        )

    # Trying a fix

    @cached_property
    def datasets(self) -> Datasets:
        from verdict.adapters.judges.recorded import recorded_request
        from verdict.app.replay.datasets import Datasets

        return Datasets(
            self.replay_repository,
            self.trace_repository,
            lambda: self.monitors.reads,
            self.redactor,
            recorded_request,
            self.audit,
        )

    @cached_property
    def replays(self) -> Replays:
        from verdict.app.replay.replays import Replays

        return Replays(self.replay_repository, self.datasets, self.score_repository, self.redactor)

    @cached_property
    def probes(self) -> Probes:
        from verdict.app.replay.probes import Probes
        from verdict.entrypoints.replays import probe_setup

        return Probes(
            self.replays, self.replay_repository, self.monitor_repository, partial(probe_setup, self.prices)
        )

    # Working in the background

    @cached_property
    def jobs(self) -> Jobs:
        from verdict.app.jobs import Jobs
        from verdict.entrypoints.job_results import RESULT_TYPES

        return Jobs(self.job_repository, RESULT_TYPES, self.redactor)

    @cached_property
    def approvals(self) -> Approvals:
        from verdict.app.jobs import Approvals

        return Approvals(self.job_repository)

    @cached_property
    def scheduling(self) -> Scheduling:
        from verdict.app.scheduler import Scheduling

        return Scheduling(self.job_repository)

    def notifier(self, log: Callable[[str], None] | None = None) -> Notifier:
        """Only a service has a `log`, which is one more destination."""
        from verdict.adapters.channels import channels_of
        from verdict.app.notices import Notifier

        return Notifier(self.job_repository, self.monitors.reads, lambda schedule: channels_of(schedule, log))

    def scheduler(self, log: Callable[[str], None]) -> Scheduler:
        from verdict.adapters.channels import public_url
        from verdict.app.scheduler import Scheduler, UseCases

        # A bad address is refused now, and not when the first alert is due.
        public_url()
        use = UseCases(
            histories=self.history_import(),
            runs=self.runs,
            pipeline=self.pipeline,
            monitors=self.monitors,
            retention=self.retention,
            notifier=self.notifier(log),
            probes=lambda: self.probes,
        )
        return Scheduler(self.job_repository, use)

    @cached_property
    def doctor(self) -> Doctor:
        from verdict.adapters.channels import channels_of
        from verdict.app.doctor import Doctor
        from verdict.entrypoints.judges import make_judge

        return Doctor(
            *(self.explore, self.judge_results, self.monitors, self.scheduling, self.job_repository),
            obstacle=lambda settings: make_judge(settings)._obstacle(),
            destinations=lambda schedule: channels_of(schedule, None),
        )

    @cached_property
    def demo(self) -> Demo:
        from verdict.adapters.judges.providers import FakeProvider
        from verdict.app.demo.judge import MODEL, RUBRIC, SAMPLE_RATE, scripted_reply
        from verdict.app.demo.loading import Demo
        from verdict.app.scores.judge import Judge
        from verdict.app.scores.pipeline import JudgeSetup
        from verdict.domain.scores.model import FAKE_PROVIDER
        from verdict.domain.scores.planning import JudgeSettings, PipelineConfig, RunLimits, Sampling
        from verdict.entrypoints.judges import judge_prices

        judge = Judge(FakeProvider(scripted_reply), MODEL, RUBRIC)
        setup = JudgeSetup(judge, judge_prices(JudgeSettings(FAKE_PROVIDER)))
        config = PipelineConfig(sampling=Sampling(sample_rate=SAMPLE_RATE), limits=RunLimits(concurrency=256))
        pipeline = self.pipeline(config, setup)
        return Demo(self.ingest, self.explore, self.clusters, self.monitors, pipeline, self.labelling)
