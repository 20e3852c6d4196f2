from pathlib import Path
from typing import Any

import click

from verdict.entrypoints.cli import options

_CLEARABLE = ("claude-root", "codex-root", "pipeline", "retention-days", "webhook-variable", "slack-variable")


@click.group("schedule")
def command() -> None:
    """Say what `verdict service` does, and see how it went."""


def _folder(context: click.Context, parameter: click.Parameter, value: Path | None) -> str | None:
    return str(value.absolute()) if value else None


_FOLDER: dict[str, Any] = {
    "type": click.Path(exists=True, file_okay=False, path_type=Path),
    "callback": _folder,
}


@command.command("set")
@click.option("--interval-hours", type=int, help="From 1 to 168. [default: 24]")
@click.option("--claude-root", **_FOLDER, help="Rescan this Claude Code folder.")
@click.option("--codex-root", **_FOLDER, help="Rescan this Codex folder.")
@click.option("--capture-content/--no-capture-content", default=None, help="Whether rescans keep text.")
@click.option("--run-monitor/--no-run-monitor", default=None, help="Whether the active monitors run.")
@click.option("--retention-days", type=int, help="Prune what is older.")
@click.option("--webhook-variable", metavar="NAME", help="The variable that holds the webhook's URL.")
@click.option(
    "--slack-variable", metavar="NAME", help="The variable that holds Slack's incoming webhook URL."
)
@click.option("--notify-findings/--no-notify-findings", default=None, help="A digest of agent runs' errors.")
@click.option("--unset", type=click.Choice(_CLEARABLE), multiple=True, help="Take a setting out.")
@options.storage
@options.tenant_id
def set_(unset: tuple[str, ...], storage: str, tenant_id: str, **given: Any) -> None:
    """Change these settings and keep the rest. To schedule a judge: verdict pipeline --schedule"""
    from verdict.entrypoints.cli.scheduling import update_schedule

    fields = {name: value for name, value in given.items() if value is not None}
    update_schedule(storage, tenant_id, **fields | dict.fromkeys(name.replace("-", "_") for name in unset))


@command.command()
@options.storage
@options.tenant_id
@options.always_json
def show(storage: str, tenant_id: str) -> None:
    """Print the schedule, each step's latest result and the recent notices, as JSON."""
    from verdict.entrypoints.cli.output import print_json
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.service import build_scheduling

    print_json(with_store(storage, lambda store: build_scheduling(store).status(tenant_id)))


@command.command("remove-judge")
@click.argument("name")
@options.storage
@options.tenant_id
def remove_judge(name: str, storage: str, tenant_id: str) -> None:
    """Stop running one scheduled judge. NAME is its rubric, its model, or another part of its name."""
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.service import build_scheduling

    with_store(storage, lambda store: build_scheduling(store).remove_judge(tenant_id, name))


@command.command()
@options.storage
@options.tenant_id
def clear(storage: str, tenant_id: str) -> None:
    """Forget the schedule, and the folders that it names."""
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.service import build_scheduling

    with_store(storage, lambda store: build_scheduling(store).clear(tenant_id))
