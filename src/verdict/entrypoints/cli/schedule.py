"""The `schedule` and `service` commands."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.scores.filters import UnknownScoreError
from verdict.domain.values import LOCAL_TENANT, utc_now
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say, warn
from verdict.entrypoints.cli.running import with_services

if TYPE_CHECKING:
    from verdict.domain.jobs import Schedule, StepResult
    from verdict.domain.scores.planning import PipelineConfig
    from verdict.entrypoints.services import Services


_SAVED = "Saved. It takes effect while `verdict serve` or `verdict service` is running."

_CLEARABLE = ("claude-root", "codex-root", "pipeline", "retention-days", "webhook-variable", "slack-variable")


def update_schedule(storage: str, tenant_id: str, **fields: Any) -> None:
    with_services(storage, lambda services: services.scheduling.update(tenant_id, **fields), create=True)
    say(_SAVED, err=True)


def schedule_pipeline(storage: str, tenant_id: str, config: PipelineConfig) -> None:
    """Adds the judge to the schedule, and says what became of each judge that was there before."""

    async def add(services: Services) -> Schedule:
        try:
            await services.score_repository.check_filter(tenant_id, config.sampling.matching())
        except UnknownScoreError as error:
            warn(f"The judge will wait for the score in its filter. {error}")
        return await services.scheduling.add_pipeline(tenant_id, config)

    before = with_services(storage, add, create=True)
    say(_SAVED, err=True)
    for name, each in before.judges.items():
        if each in before.replaced_by(config):
            say(f"It replaces {name}.", err=True)
        else:
            say(
                f"Also scheduled, with its own budget: {name}. See `verdict schedule remove-judge`.", err=True
            )


@click.group("schedule")
def schedule_command() -> None:
    """Choose what `verdict service` does, and see how it went."""


def _folder(context: click.Context, parameter: click.Parameter, value: Path | None) -> str | None:
    return str(value.absolute()) if value else None


_FOLDER: dict[str, Any] = {
    "type": click.Path(exists=True, file_okay=False, path_type=Path),
    "callback": _folder,
}


@schedule_command.command("set")
@click.option("--interval-hours", type=int, help="Hours between scheduled runs, from 1 to 168. [default: 24]")
@click.option("--claude-root", **_FOLDER, help="Keep importing Claude Code's histories from this folder.")
@click.option("--codex-root", **_FOLDER, help="Keep importing Codex's histories from this folder.")
@click.option("--capture-content/--no-capture-content", default=None, help="Whether those imports keep text.")
@click.option("--run-monitor/--no-run-monitor", default=None, help="Whether the active monitors run.")
@click.option("--retention-days", type=int, help="Delete data that is older than this many days.")
@click.option("--webhook-variable", metavar="NAME", help="The variable that holds the webhook's URL.")
@click.option(
    "--slack-variable", metavar="NAME", help="The variable that holds Slack's incoming webhook URL."
)
@click.option("--notify-findings/--no-notify-findings", default=None, help="A digest of agent runs' errors.")
@click.option(
    "--unset", type=click.Choice(_CLEARABLE), multiple=True, help="Remove this setting. Repeatable."
)
@options.storage
@options.tenant_id
def set_(unset: tuple[str, ...], storage: str, tenant_id: str, **given: Any) -> None:
    """Change some settings and keep the rest.

    To schedule a judge, run `verdict pipeline --schedule`.
    """

    fields = {name: value for name, value in given.items() if value is not None}
    update_schedule(storage, tenant_id, **fields | dict.fromkeys(name.replace("-", "_") for name in unset))


@schedule_command.command()
@options.storage
@options.tenant_id
@options.always_json
def show(storage: str, tenant_id: str) -> None:
    """Show the schedule and how it last went.

    It prints the settings, each step's latest result and the recent notices, as JSON.
    """

    print_json(with_services(storage, lambda services: services.scheduling.status(tenant_id)))


@schedule_command.command("remove-judge")
@click.argument("name")
@options.storage
@options.tenant_id
def remove_judge(name: str, storage: str, tenant_id: str) -> None:
    """Stop running one scheduled judge.

    NAME is its rubric, its model, or another part of its name.
    """

    with_services(storage, lambda services: services.scheduling.remove_judge(tenant_id, name))


@schedule_command.command()
@options.storage
@options.tenant_id
def clear(storage: str, tenant_id: str) -> None:
    """Delete the schedule, with its list of folders."""

    with_services(storage, lambda services: services.scheduling.clear(tenant_id))


poll_seconds = click.option(
    "--poll-seconds",
    type=click.FloatRange(0.1, 86_400),
    default=60,
    show_default=True,
    help="How often monitors look and notices go out. The other steps keep the schedule's interval.",
)


@click.command("service")
@click.option("--once", is_flag=True, help="Run every step now, print the results as JSON, and exit.")
@poll_seconds
@options.redaction_rules
@options.storage
@options.tenant_id
@options.always_json
def service_command(
    once: bool, poll_seconds: float, redaction_rules: Path | None, storage: str, tenant_id: str
) -> None:
    """Keep monitors, judges and imports running.

    It follows `verdict schedule`: import histories, analyse agent runs, judge, monitor, notify and prune.
    Without a saved schedule it runs the monitors and sends their notices. If there has never been a monitor,
    it starts the default one.
    """
    from verdict.adapters.toml_files import load_redactor
    from verdict.domain.errors import VerdictError

    async def job(services: Services) -> None:
        service = services.using(redactor=load_redactor(redaction_rules)).scheduler(warn)
        if not once:
            return await service.keep_all_running(poll_seconds, log_changes(name_tenants=False), tenant_id)
        results = await service.run_pass(tenant_id, forced=True)
        print_json(results)
        if failed := [f"{name}: {each.summary}" for name, each in results.items() if each.status == "failed"]:
            raise VerdictError("\n".join(failed))
        return None

    with_services(storage, job, create=True)


def log_changes(*, name_tenants: bool) -> Callable[[str, str, StepResult], None]:
    """Logs a step's result only if it differs from its last, so that a quiet system has a quiet log."""
    said: dict[tuple[str, str], str] = {}

    def log(tenant_id: str, name: str, result: StepResult) -> None:
        if said.get((tenant_id, name)) != result.summary:
            step = f"{tenant_id} {name}" if name_tenants and tenant_id != LOCAL_TENANT else name
            say(f"{utc_now():%Y-%m-%d %H:%M:%S} {step} {result.status}: {result.summary}", err=True)
        # The store's next outage is news again.
        said.pop((tenant_id, "store"), None)
        said[tenant_id, name] = result.summary

    return log
