"""The `schedule`, `service` and `notices` commands."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.scores.filters import UnknownScoreError
from verdict.domain.values import LOCAL_TENANT, count, utc_now
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say, warn
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.jobs import StepResult
    from verdict.domain.scores.planning import PipelineConfig

_SAVED = "Saved. It takes effect while `verdict serve` or `verdict service` is running."

_CLEARABLE = ("claude-root", "codex-root", "pipeline", "retention-days", "webhook-variable", "slack-variable")


async def schedule_pipeline(services: Services, tenant_id: str, config: PipelineConfig) -> None:
    """Adds the judge to the schedule, and says what became of each judge that was there before."""
    try:
        await services.score_repository.check_filter(tenant_id, config.sampling.matching())
    except UnknownScoreError as error:
        warn(f"The judge will wait for the score in its filter. {error}")
    before = await services.scheduling.add_pipeline(tenant_id, config)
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
@click.option(
    "--notify-findings/--no-notify-findings",
    default=None,
    help="Whether to send a digest of the errors in agent runs.",
)
@click.option(
    "--unset", type=click.Choice(_CLEARABLE), multiple=True, help="Remove this setting. Repeatable."
)
@store_command(create=True)
async def set_(services: Services, tenant_id: str, unset: tuple[str, ...], **given: Any) -> None:
    """Change some settings and keep the rest.

    To schedule a judge, run `verdict pipeline --schedule`.
    """

    fields = {name: value for name, value in given.items() if value is not None}
    await services.scheduling.update(
        tenant_id, **fields | dict.fromkeys(name.replace("-", "_") for name in unset)
    )
    say(_SAVED, err=True)


@schedule_command.command()
@store_command()
@options.always_json
async def show(services: Services, tenant_id: str) -> None:
    """Show the schedule and how it last went.

    It prints the settings, each step's latest result and the recent notices, as JSON.
    """

    print_json(await services.scheduling.status(tenant_id))


@schedule_command.command("remove-judge")
@click.argument("name")
@store_command()
async def remove_judge(services: Services, tenant_id: str, name: str) -> None:
    """Stop running one scheduled judge.

    NAME is its rubric, its model, or another part of its name.
    """
    await services.scheduling.remove_judge(tenant_id, name)


@schedule_command.command()
@store_command()
async def clear(services: Services, tenant_id: str) -> None:
    """Delete the schedule, with its list of folders."""

    await services.scheduling.clear(tenant_id)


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
@store_command(create=True)
@options.always_json
async def service_command(services: Services, tenant_id: str, once: bool, poll_seconds: float) -> None:
    """Keep monitors, judges and imports running.

    It follows `verdict schedule`: import histories, analyse agent runs, judge, monitor, notify and prune.
    Without a saved schedule it runs the monitors and sends their notices. If there has never been a monitor,
    it starts the default one.
    """
    await services.open()
    service = services.scheduler(warn)
    if not once:
        await service.keep_all_running(poll_seconds, log_changes(name_tenants=False), tenant_id)
        return
    results = await service.run_pass(tenant_id, forced=True)
    print_json(results)
    if failed := [f"{name}: {each.summary}" for name, each in results.items() if each.status == "failed"]:
        raise VerdictError("\n".join(failed))


def log_changes(*, name_tenants: bool) -> Callable[[str, str, StepResult], None]:
    """Logs a step's result only if it differs from its last, so that a quiet system has a quiet log."""
    said: dict[tuple[str, str], str] = {}

    def log(tenant_id: str, name: str, result: StepResult) -> None:
        if said.get((tenant_id, name)) != result.summary:
            step = f"{tenant_id} {name}" if name_tenants and tenant_id != LOCAL_TENANT else name
            say(f"{utc_now():%Y-%m-%d %H:%M:%S} {step} {result.status}: {result.summary}", err=True)
        # Any result shows that the store is back, so its next outage is logged again.
        said.pop((tenant_id, "store"), None)
        said[tenant_id, name] = result.summary

    return log


@click.group("notices")
def notices_command() -> None:
    """Test the webhook and Slack, or discard undelivered notices."""


@notices_command.command("test")
@store_command(create=True)
async def send_test(services: Services, tenant_id: str) -> None:
    """Send a test notice to each destination that is set in this environment."""
    tried = await services.notifier().test(tenant_id)
    if not tried:
        raise InputError(
            "No destination is set here. Set VERDICT_WEBHOOK_URL or VERDICT_SLACK_WEBHOOK_URL, "
            "or the variable that the schedule names"
        )
    for each in tried:
        if each.delivered_at:
            say(f"{each.destination}: delivered")
    if failed := [f"{each.destination}: {each.last_error}" for each in tried if each.last_error]:
        raise VerdictError("\n".join(failed))


@notices_command.command()
@click.argument("destination", type=click.Choice(["webhook", "slack"]))
@store_command()
async def discard(services: Services, tenant_id: str, destination: str) -> None:
    """Discard the notices that are waiting for a failing destination."""
    number = await services.notifier().discard(tenant_id, destination)
    say(f"Discarded {count(number, 'notice')}.")
