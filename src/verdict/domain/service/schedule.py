"""What the service does for a tenant, and how its latest run went."""

import re
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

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

    def __post_init__(self) -> None:
        if not 1 <= self.interval_hours <= 168:
            raise InputError("The interval must be from 1 to 168 hours")
        if self.retention_days is not None and not 1 <= self.retention_days <= 36_500:
            raise InputError("Retention must be from 1 to 36,500 days")
        for name in (self.webhook_variable, self.slack_variable):
            if name is not None and not _VARIABLE.fullmatch(name):
                raise InputError("Give the name of the environment variable that holds the URL, not the URL")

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
