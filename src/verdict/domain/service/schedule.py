"""What the service does for a tenant, and how its latest run went."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.evaluation.settings import PipelineConfig

StepName = Literal["capture", "analysis", "evaluation", "monitor", "retention", "notifications"]

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


class Schedule(Struct, frozen=True, rename="camel"):
    """The defaults are what a store without a schedule gets. A step that is not configured is skipped.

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
        """A judge replaces its earlier settings, and runs beside other judges. No judge replaces them all."""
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
        """None: at once."""
        return last_started and last_started + timedelta(hours=self.interval_hours)


class StepResult(Struct, frozen=True):
    status: Literal["done", "skipped", "failed"]
    summary: str
    counts: dict[str, int] = {}
    finished_at: datetime | None = None


class ServiceState(Struct, frozen=True):
    """`steps` has each step's latest result. `schedule` is None until one is saved."""

    schedule: Schedule | None = None
    last_started_at: datetime | None = None
    steps: dict[StepName, StepResult] = {}
