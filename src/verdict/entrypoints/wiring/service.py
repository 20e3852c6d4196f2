"""The schedule, and the service that runs it."""

import os
from collections.abc import Callable

from verdict.adapters.channels import LogChannel, SlackChannel, WebhookChannel
from verdict.adapters.sql.jobs import SqlNoticeOutbox, SqlServiceStates
from verdict.app.scheduler import Notifier, Scheduler, Scheduling, UseCases
from verdict.domain.jobs import Schedule
from verdict.domain.ports.jobs import Channel
from verdict.domain.redaction import Redactor
from verdict.entrypoints.wiring.histories import build_history_import
from verdict.entrypoints.wiring.monitor import build_monitors
from verdict.entrypoints.wiring.pipeline import build_pipeline
from verdict.entrypoints.wiring.retention import build_retention
from verdict.entrypoints.wiring.runs import build_analyse_runs
from verdict.entrypoints.wiring.store import Store


def build_scheduling(store: Store) -> Scheduling:
    return Scheduling(SqlServiceStates(store), SqlNoticeOutbox(store))


def build_service(store: Store, redactor: Redactor, log: Callable[[str], None]) -> Scheduler:
    monitors = build_monitors(store)
    use = UseCases(
        histories=build_history_import(store, redactor),
        analysis=build_analyse_runs(store),
        pipeline=lambda config: build_pipeline(store, config, redactor),
        monitors=monitors.runner,
        retention=build_retention(store),
        notifier=lambda schedule: Notifier(SqlNoticeOutbox(store), monitors.reads, _channels(schedule, log)),
    )
    return Scheduler(SqlServiceStates(store), use)


def _channels(schedule: Schedule, log: Callable[[str], None]) -> dict[str, Channel]:
    """A variable that the schedule names is expected to be set. The usual one is used only if it is."""
    channels: dict[str, Channel] = {"log": LogChannel(log)}
    for name, kind, named, usual in (
        ("webhook", WebhookChannel, schedule.webhook_variable, "VERDICT_WEBHOOK_URL"),
        ("slack", SlackChannel, schedule.slack_variable, "VERDICT_SLACK_WEBHOOK_URL"),
    ):
        if named or os.environ.get(usual):
            channels[name] = kind(named or usual)
    return channels
