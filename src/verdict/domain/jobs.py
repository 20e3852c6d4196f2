"""Work in the background: jobs, the previews that approve them, and each tenant's schedule."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.replay.model import Probe
from verdict.domain.scores.planning import PipelineConfig
from verdict.domain.traces.retention import Deleted, Scrub
from verdict.domain.values import new_id, utc_now

MAX_RUNNING = 4
MAX_KEPT = 20
KEPT_FOR = timedelta(days=30)
# A job whose server has been silent for this long is taken for dead.
LEASE = timedelta(seconds=20)
PREVIEW_MINUTES = 15

SERVER_STOPPED = (
    "The server that ran this job stopped before it was done. "
    "What it had finished is kept. Start it again to do the rest"
)

StepName = Literal["capture", "analysis", "evaluation", "probes", "monitor", "retention", "notifications"]

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


class Job(Struct, frozen=True):
    """Work that outlasts a request. `result` is what the work returned, if its `kind` keeps a result."""

    kind: str
    title: str
    job_id: str = field(default_factory=new_id)
    status: Literal["running", "done", "failed", "cancelled"] = "running"
    progress: str = ""
    result: object = None
    error: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    finished_at: datetime | None = None


class Pruned(Struct, frozen=True):
    """The result of deleting by age. `scrub` is None if nothing was deleted."""

    deleted: Deleted
    scrub: Scrub | None


class SavedPolicy(Struct, frozen=True):
    """The result of previewing a monitor's policy, which is stored with the monitors."""

    policy_id: str


class StoredPreview(Struct, frozen=True):
    """A preview that can still be approved.

    Only a digest of the request is kept, so that nothing typed or uploaded reaches the store. `limits` is the JSON
    of what the preview showed, such as a cutoff, and `size` says how much work that is.
    """

    kind: str
    request_digest: str
    limits: str
    size: int
    expires_at: datetime
    preview_id: str = field(default_factory=new_id)


class NotPreviewedError(InputError):
    """There is no preview to approve."""

    def __init__(self) -> None:
        super().__init__(
            f"Preview exactly this first. A preview can be approved once, within {PREVIEW_MINUTES} minutes"
        )


class Schedule(Struct, frozen=True, rename="camel"):
    """What the scheduler does for a tenant, and how often. A step that is not configured is skipped.

    A webhook's URL is a secret, so only the name of the variable that holds it is saved.
    """

    interval_hours: int = 24
    claude_root: str | None = None
    codex_root: str | None = None
    capture_content: bool = True
    pipeline: PipelineConfig | None = None
    run_monitor: bool = True
    retention_days: int | None = None
    webhook_variable: str | None = None
    slack_variable: str | None = None
    notify_findings: bool = True
    # The judges after the first, each with its own settings and budget.
    more_pipelines: tuple[PipelineConfig, ...] = ()
    probes: tuple[Probe, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.interval_hours <= 168:
            raise InputError("The interval must be from 1 to 168 hours")
        if self.retention_days is not None and not 1 <= self.retention_days <= 36_500:
            raise InputError("Retention must be from 1 to 36,500 days")
        for name in (self.webhook_variable, self.slack_variable):
            if name is not None and not _VARIABLE.fullmatch(name):
                raise InputError("Give the name of the environment variable that holds the URL, not the URL")

    @property
    def pipelines(self) -> tuple[PipelineConfig, ...]:
        return (self.pipeline, *self.more_pipelines) if self.pipeline else ()

    @property
    def judges(self) -> dict[str, PipelineConfig]:
        """The pipelines that have a judge, by its name."""
        return {each.judge.name: each for each in self.pipelines if each.judge}

    def replaced_by(self, config: PipelineConfig) -> list[PipelineConfig]:
        """The pipelines that `config` replaces: its own judge's earlier settings or, without a judge, all."""
        new = config.judge
        return [each for each in self.pipelines if not (new and each.judge) or new.is_revision_of(each.judge)]

    def with_pipeline(self, config: PipelineConfig) -> "Schedule":
        replaced = self.replaced_by(config)
        return self._with([*(each for each in self.pipelines if each not in replaced), config])

    def without_judge(self, name: str) -> "Schedule":
        gone = self.judge(name)
        return self._with([each for each in self.pipelines if each != gone])

    def judge(self, name: str) -> PipelineConfig:
        """The one judge with this name, or with this as a part of its name."""
        judges = self.judges
        found = [name] if name in judges else [each for each in judges if name in each]
        if len(found) != 1:
            choices = "; ".join(found or judges)
            raise InputError(
                f"Name one of the scheduled judges: {choices}" if judges else "No judge is scheduled"
            )
        return judges[found[0]]

    def _with(self, pipelines: Sequence[PipelineConfig]) -> "Schedule":
        return replace(self, pipeline=next(iter(pipelines), None), more_pipelines=tuple(pipelines[1:]))

    def next_due(self, last_started: datetime | None) -> datetime | None:
        """When the next run is due, or None if it is due at once."""
        return last_started and last_started + timedelta(hours=self.interval_hours)


class StepResult(Struct, frozen=True):
    """How one step of a scheduled run went."""

    status: Literal["done", "skipped", "failed"]
    summary: str
    counts: dict[str, int] = {}
    finished_at: datetime | None = None


class ServiceState(Struct, frozen=True):
    """A tenant's schedule, which is None until one is saved, and each step's latest result."""

    schedule: Schedule | None = None
    last_started_at: datetime | None = None
    steps: dict[StepName, StepResult] = {}
    # The steps of this interval that a stopped service left for the next.
    unfinished: tuple[StepName, ...] = ()

    @property
    def in_force(self) -> Schedule:
        return self.schedule or Schedule()
