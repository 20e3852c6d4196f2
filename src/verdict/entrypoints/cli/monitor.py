"""The `monitor` command."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from verdict.entrypoints.cli import options

if TYPE_CHECKING:
    from verdict.app.drift.runner import Monitors
    from verdict.domain.drift.policy import MonitorSettings


T = TypeVar("T")

_name = click.option("--name", default="default", show_default=True, help="The monitor.")
_model_path = click.option(
    "--model-path",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The embedding model of a semantic cluster version.",
)


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["run", *args] if bare else args)


@click.group("monitor", cls=_RunByDefault)
def monitor_command() -> None:
    """Watch new traffic, with a known false-alarm rate.

    Preview a policy, activate it, then run it as often as you like. Without a command, this runs.
    """


_SETTINGS = (
    _name,
    options.where,
    click.option(
        "--window-mode", type=click.Choice(["count", "explicit"]), help="[default: explicit with dates]"
    ),
    click.option(
        "--reference-ratio", type=float, help="The older share that is the baseline. [default: 0.8]"
    ),
    click.option("--reference-start", **options.TIME, help="Alone, it leaves out older traffic."),
    click.option("--reference-end", **options.TIME),
    click.option("--current-start", **options.TIME),
    click.option("--current-end", **options.TIME, help="Ends are excluded. A time without a zone is UTC."),
    click.option("--minimum-reference", type=int, help="Conversations that a cell needs. [default: 30]"),
    click.option("--minimum-current", type=int, help="[default: 30]"),
    click.option("--prospective-target", type=int, help="Traces in each live cohort. [default: 200]"),
    click.option("--p-threshold", type=float, help="The lifetime chance of a false alarm. [default: 0.05]"),
    click.option(
        "--minimum-effect", type=float, help="The least difference of rates. [default: Cohen's h of 0.1]"
    ),
    click.option("--grouping-mode", "--group-by", type=click.Choice(["none", "provider_model", "cluster"])),
    click.option("--cluster-registry-version-id", metavar="ID", help="[default: the active version]"),
    click.option(
        "--maximum-unseen-group-share", type=float, help="Above it, the reference is stale. [default: 0.2]"
    ),
    click.option(
        "--evaluator-fingerprint", "--evaluator", metavar="NAME", help="Add one evaluator's pass rates."
    ),
    click.option("--evaluator-dimensions", metavar="A,B", multiple=True, help="[default: all]"),
    click.option("--analysis-unit", type=click.Choice(["trace"]), hidden=True),
    click.option(
        "--sequential-method", type=click.Choice(["pooled_windows_v1", "quadratic_alpha_spending_v1"])
    ),
)


def _settings_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SETTINGS):
        function = option(function)
    return function


def _settings(fields: dict[str, Any]) -> "MonitorSettings":
    from verdict.domain.drift.policy import MonitorSettings

    names = (name.strip() for names in fields["evaluator_dimensions"] for name in names.split(","))
    fields["evaluator_dimensions"] = tuple(dict.fromkeys(filter(None, names)))
    fields["window_mode"] = fields["window_mode"] or ("explicit" if fields["reference_end"] else "count")
    return MonitorSettings(**{name: value for name, value in fields.items() if value is not None})


@monitor_command.command()
@_settings_options
@_model_path
@options.storage
@options.tenant_id
@options.verbose
@options.as_json
def preview(
    model_path: Path | None, storage: str, tenant_id: str, verbose: bool, as_json: bool, **fields: Any
) -> None:
    """Try a policy on past traffic, and store it for activation."""
    from msgspec.structs import asdict

    from verdict.domain.drift.policy import NotReadyError
    from verdict.entrypoints.cli.output import print_json, say
    from verdict.entrypoints.cli.views.comparison import print_comparison

    settings = _settings(fields)
    try:
        made = _with(storage, lambda monitors: monitors.policies.preview(tenant_id, settings), model_path)
    except NotReadyError as error:
        if as_json:
            print_json({"policy_id": None, "status": error.status, "reason": str(error)})
        raise
    if as_json:
        print_json({"policy_id": made.policy.policy_id, **asdict(made.comparison), "policy": made.policy})
    else:
        print_comparison(made.comparison, verbose)
        say(
            f"\nTo watch new traffic against this reference: verdict monitor activate {made.policy.policy_id}"
        )


@monitor_command.command()
@_settings_options
@options.storage
@options.tenant_id
@options.as_json
def backtest(storage: str, tenant_id: str, as_json: bool, **fields: Any) -> None:
    """Show what a monitor would have said about your past traffic. Nothing is stored or sent.

    The baseline is the first week, or the first half of a shorter history, unless you give a ratio or dates.
    """
    from verdict.entrypoints.cli.output import print_json
    from verdict.entrypoints.cli.views.monitor import print_backtest

    settings, by_ratio = _settings(fields), fields["reference_ratio"] is not None
    result = _with(storage, lambda monitors: monitors.backtests.run(tenant_id, settings, by_ratio=by_ratio))
    if as_json:
        print_json(result)
    else:
        print_backtest(result)


@monitor_command.command()
@click.argument("policy_id")
@click.option(
    "--expected-active-policy-id", metavar="ID", help="Fail unless this policy, or `none`, is active."
)
@options.storage
@options.tenant_id
@options.as_json
def activate(
    policy_id: str, expected_active_policy_id: str | None, storage: str, tenant_id: str, as_json: bool
) -> None:
    """Watch what is stored from now on, under a previewed policy."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    expected = expected_active_policy_id
    show_monitor(_with(storage, lambda each: each.policies.activate(tenant_id, policy_id, expected)), as_json)


@monitor_command.command()
@click.option("--name", help="One monitor. [default: every active one]")
@_model_path
@options.storage
@options.tenant_id
@options.always_json
def run(name: str | None, model_path: Path | None, storage: str, tenant_id: str) -> None:
    """Look at every cohort that has filled, and print the result as JSON."""
    from verdict.domain.drift.policy import DEFAULT_NAME
    from verdict.domain.errors import InputError
    from verdict.entrypoints.cli.output import print_json, progress
    from verdict.entrypoints.cli.views.monitor import as_fields

    with progress("Monitoring") as show:
        if name:
            ran = [_with(storage, lambda each: each.runner.run(tenant_id, name, show), model_path)]
        else:
            ran = _with(storage, lambda each: each.runner.run_all(tenant_id, show), model_path)
    if not ran:
        raise InputError("No monitor is active. Start with: verdict monitor preview")
    ran.sort(key=lambda monitor: monitor.name != DEFAULT_NAME)
    first, *others = (as_fields(monitor, "policy", "comparison") for monitor in ran)
    print_json({**first, "other_monitors": others})


@monitor_command.command()
@click.option("--name", help="[default: the only monitor, or else `default`]")
@options.storage
@options.tenant_id
@options.verbose
@options.as_json
def status(name: str | None, storage: str, tenant_id: str, verbose: bool, as_json: bool) -> None:
    """Show a monitor's incidents, and what it is waiting for."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    show_monitor(_with(storage, lambda monitors: monitors.reads.status(tenant_id, name)), as_json, verbose)


@monitor_command.command("list")
@options.storage
@options.tenant_id
@options.as_json
def list_(storage: str, tenant_id: str, as_json: bool) -> None:
    """Show every monitor."""
    from verdict.entrypoints.cli.output import print_json, say
    from verdict.entrypoints.cli.views.monitor import as_fields, print_briefly

    found = _with(storage, lambda monitors: monitors.reads.monitors(tenant_id))
    if as_json:
        print_json([as_fields(monitor, "comparison") for monitor in found])
        return
    for monitor in found:
        print_briefly(monitor)
    if not found:
        say("There is no monitor. Start with: verdict monitor preview")


@monitor_command.command()
@_name
@click.option("--since", **options.TIME, help="Where the baseline starts. [default: the latest onset]")
@_model_path
@options.storage
@options.tenant_id
@options.as_json
def accept(
    name: str, since: datetime | None, model_path: Path | None, storage: str, tenant_id: str, as_json: bool
) -> None:
    """Accept the changed behaviour as the new baseline, which resolves the open incidents."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    show_monitor(
        _with(storage, lambda each: each.policies.accept(tenant_id, name, since), model_path), as_json
    )


@monitor_command.command()
@_name
@options.storage
@options.tenant_id
@options.as_json
def stop(name: str, storage: str, tenant_id: str, as_json: bool) -> None:
    """Retire a monitor's policy. Its history stays."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    show_monitor(_with(storage, lambda monitors: monitors.policies.stop(tenant_id, name)), as_json)


def _with(storage: str, job: Callable[["Monitors"], Awaitable[T]], model_path: Path | None = None) -> T:
    from verdict.entrypoints.cli.running import with_services

    return with_services(storage, lambda services: job(services.using(model_path=model_path).monitors))
