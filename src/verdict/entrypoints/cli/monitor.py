"""The `monitor` command."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from verdict.domain.errors import InputError
from verdict.domain.values import utc_now
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, progress, say
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.defaults import from_flags
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.drift.policy import MonitorSettings


_name = click.option("--name", default="default", show_default=True, help="The monitor's name.")
_model_path = click.option(
    "--model-path",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with the clusters' embedding model, instead of a download.",
)


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["run", *args] if bare else args)


@click.group("monitor", cls=_RunByDefault)
def monitor_command() -> None:
    """Watch new traffic, and alert when its behaviour changes.

    Start a monitor, then run it as often as you like, or leave that to `verdict serve`.
    `verdict monitor` alone means `verdict monitor run`.
    """


_settings_options = options.together(
    _name,
    options.where,
    click.option(
        "--window-mode",
        type=click.Choice(["count", "explicit"]),
        help="How to split past traffic: count uses --reference-ratio, and explicit uses the four dates. "
        "[default: explicit if you give the dates]",
    ),
    click.option(
        "--reference-ratio",
        type=float,
        help="The share of past calls, oldest first, that is compared with the rest. [default: 0.8]",
    ),
    click.option(
        "--reference-start",
        **options.TIME,
        help="Where the baseline starts. The monitor learns nothing from earlier calls.",
    ),
    click.option("--reference-end", **options.TIME, help="Where the baseline ends."),
    click.option("--current-start", **options.TIME, help="Where the compared calls start."),
    click.option(
        "--current-end",
        **options.TIME,
        help="Where the compared calls end. Each period stops just before its end. A time without a zone is UTC.",
    ),
    click.option(
        "--minimum-reference",
        type=int,
        help="The fewest calls of history that a metric needs to be tested. Outages need none. [default: 30]",
    ),
    click.option(
        "--minimum-current",
        type=int,
        help="The fewest calls that a window of new traffic needs to be tested. [default: 30]",
    ),
    click.option(
        "--p-threshold",
        type=float,
        help="The share of unchanged weeks that may have an alert. [default: 0.05]",
    ),
    click.option(
        "--minimum-effect",
        type=float,
        help="The smallest difference between two rates that counts, such as 0.05 for five points. "
        "[default: Cohen's h of 0.1, as from 5% to 7.5%]",
    ),
    click.option(
        "--group-by",
        metavar="FIELD",
        help="Watch each value of this field separately: provider_model, cluster, tags.NAME or a text field.",
    ),
    click.option(
        "--grouping-mode",
        type=click.Choice(["none", "provider_model", "cluster"]),
        help="Like --group-by, for these fields only.",
    ),
    click.option(
        "--cluster-registry-version-id",
        metavar="ID",
        help="The cluster version to group by. [default: the active one]",
    ),
    click.option(
        "--evaluator-fingerprint", "--evaluator", metavar="NAME", help="Add one evaluator's pass rates."
    ),
    click.option(
        "--evaluator-dimensions",
        metavar="A,B",
        multiple=True,
        help="Which of the evaluator's dimensions to watch. [default: all]",
    ),
    click.option("--analysis-unit", type=click.Choice(["trace"]), hidden=True),
    click.option(
        "--sequential-method",
        type=click.Choice(["normal_range_v1", "quadratic_alpha_spending_v1", "pooled_windows_v1"]),
        help="normal_range_v1 learns a normal range, and pooled_windows_v1 is another name for it. "
        "The quadratic method tests batches of calls (cohorts) against a fixed baseline. With it, the minimums count "
        "conversations, and --p-threshold is the chance of any false alarm in the monitor's life. "
        "[default: normal_range_v1]",
    ),
    click.option(
        "--prospective-target", type=int, help="Quadratic method only: calls in a cohort. [default: 200]"
    ),
    click.option(
        "--maximum-unseen-group-share",
        type=float,
        help="Quadratic method only: the share of a cohort that may be in new groups. [default: 0.2]",
    ),
)


def _settings(fields: dict[str, Any]) -> MonitorSettings:
    from verdict.domain.drift.policy import MonitorSettings

    names = (name.strip() for names in fields["evaluator_dimensions"] for name in names.split(","))
    fields["evaluator_dimensions"] = tuple(dict.fromkeys(filter(None, names)))
    fields["window_mode"] = fields["window_mode"] or ("explicit" if fields["reference_end"] else "count")
    return from_flags(MonitorSettings, fields)


@monitor_command.command()
@_settings_options
@_model_path
@store_command(create=True)
@options.as_json
async def start(services: Services, tenant_id: str, as_json: bool, **fields: Any) -> None:
    """Start watching, or change a monitor's settings. It learns what is normal from the stored calls."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    settings = _settings(fields)
    with _reporting_waits(as_json):
        started = await services.monitors.policies.start(tenant_id, settings)
    show_monitor(started, as_json)


@contextmanager
def _reporting_waits(as_json: bool) -> Iterator[None]:
    from verdict.domain.drift.policy import NotReadyError

    try:
        yield
    except NotReadyError as error:
        if as_json:
            print_json({"policy_id": None, "status": error.status, "reason": str(error)})
        raise


@monitor_command.command()
@_settings_options
@_model_path
@store_command()
@options.verbose
@options.as_json
async def preview(services: Services, tenant_id: str, verbose: bool, as_json: bool, **fields: Any) -> None:
    """Try settings on past traffic, and save them as a policy for `activate`."""
    from verdict.entrypoints.cli.views.comparison import print_comparison

    settings = _settings(fields)
    with _reporting_waits(as_json):
        made = await services.monitors.policies.preview(tenant_id, settings)
    if as_json:
        print_json({"policy_id": made.policy.policy_id, **asdict(made.comparison), "policy": made.policy})
    else:
        print_comparison(made.comparison, verbose)
        say(f"\nTo watch new traffic with these settings: verdict monitor activate {made.policy.policy_id}")


@monitor_command.command()
@_settings_options
@store_command()
@options.as_json
async def backtest(services: Services, tenant_id: str, as_json: bool, **fields: Any) -> None:
    """Show what a monitor would have said about your past traffic. Nothing is stored or sent.

    The baseline is the first week, or the first half of a shorter history, unless you give a ratio or dates.
    """
    from verdict.entrypoints.cli.views.monitor import print_backtest

    settings, by_ratio = _settings(fields), fields["reference_ratio"] is not None
    result = await services.monitors.backtests.run(tenant_id, settings, by_ratio=by_ratio)
    if as_json:
        print_json(result)
    else:
        print_backtest(result)


@monitor_command.command()
@click.argument("policy_id")
@click.option(
    "--expected-active-policy-id",
    metavar="ID",
    help="Fail unless this policy is the active one. With `none`, fail if any is active.",
)
@store_command()
@options.as_json
async def activate(
    services: Services, tenant_id: str, policy_id: str, expected_active_policy_id: str | None, as_json: bool
) -> None:
    """Start watching new calls, with the settings that `preview` saved."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    monitor = await services.monitors.policies.activate(tenant_id, policy_id, expected_active_policy_id)
    show_monitor(monitor, as_json)


@monitor_command.command()
@click.option("--name", help="Run only this monitor. [default: every active one]")
@_model_path
@store_command()
@options.always_json
async def run(services: Services, tenant_id: str, name: str | None) -> None:
    """Test the calls that arrived since the last run, and print the result as JSON."""
    from verdict.domain.drift.policy import DEFAULT_NAME
    from verdict.entrypoints.cli.views.monitor import as_fields

    with progress("Monitoring") as show:
        if name:
            ran = [await services.monitors.runner.run(tenant_id, name, show)]
        else:
            ran = await services.monitors.runner.run_all(tenant_id, show)
    if not ran:
        raise InputError("No monitor is active. Start one with: verdict monitor start")
    ran.sort(key=lambda monitor: monitor.name != DEFAULT_NAME)
    first, *others = (as_fields(monitor, "policy", "comparison") for monitor in ran)
    print_json({**first, "other_monitors": others})


@monitor_command.command()
@click.option("--name", help="The monitor. [default: the only monitor, or else `default`]")
@store_command()
@options.verbose
@options.as_json
async def status(services: Services, tenant_id: str, name: str | None, verbose: bool, as_json: bool) -> None:
    """Show a monitor's incidents, and what it can and cannot yet see."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    show_monitor(
        await services.monitors.reads.status(tenant_id, name, with_differences=True), as_json, verbose
    )


@monitor_command.command("list")
@store_command()
@options.as_json
async def list_(services: Services, tenant_id: str, as_json: bool) -> None:
    """Show every monitor."""
    from verdict.entrypoints.cli.views.monitor import as_fields, print_briefly

    found = await services.monitors.reads.monitors(tenant_id)
    if as_json:
        print_json([as_fields(monitor, "comparison") for monitor in found])
        return
    for monitor in found:
        print_briefly(monitor)
    if not found:
        say("There is no monitor. Start one with: verdict monitor start")


@monitor_command.command()
@click.argument("incident_id", required=False)
@_name
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option(
    "--since",
    **options.TIME,
    help="Instead, resolve every incident and learn what is normal from the calls since this time.",
)
@_model_path
@store_command()
@options.as_json
async def accept(
    services: Services,
    tenant_id: str,
    incident_id: str | None,
    name: str,
    dry_run: bool,
    since: datetime | None,
    as_json: bool,
) -> None:
    """Accept one incident as the new normal. Everything else is watched as before.

    You can leave out the ID if just one alert is open, or no alert and just one note.
    """
    from verdict.entrypoints.cli.views.monitor import as_fields, print_acceptance, show_monitor

    if dry_run and since:
        raise click.UsageError(
            "To see what --since would learn from, run: verdict monitor preview --reference-start TIME"
        )

    reads, policies, accepted = services.monitors.reads, services.monitors.policies, None
    if not since and (dry_run or incident_id or await reads.incidents(tenant_id, name, "open", 1)):
        accepted = await policies.acceptance(tenant_id, name, incident_id)
    monitor = None if dry_run else await policies.accept(tenant_id, name, since, incident_id)
    if as_json:
        print_json({**as_fields(monitor), "accepted": accepted} if monitor else accepted)
        return
    if not since:
        print_acceptance(accepted, done=not dry_run)
    if monitor:
        show_monitor(monitor, as_json)


@monitor_command.command()
@click.argument("incident_id")
@click.option(
    "--hours", type=click.IntRange(1, 24 * 366), default=24, show_default=True, help="For how long."
)
@click.option("--until", **options.TIME, help="Until when, in place of --hours.")
@click.option("--off", is_flag=True, help="End the muting.")
@store_command()
@options.as_json
async def mute(
    services: Services,
    tenant_id: str,
    incident_id: str,
    hours: int,
    until: datetime | None,
    off: bool,
    as_json: bool,
) -> None:
    """Hold back an open incident's notices for a time. It stays open."""
    from verdict.domain.drift import wording

    ends = None if off else until or utc_now() + timedelta(hours=hours)
    incident = await services.monitors.policies.mute(tenant_id, incident_id, ends)
    if as_json:
        print_json(incident)
    elif incident.muted_until:
        say(f"Muted until {wording.moment(incident.muted_until)}.")
    else:
        say("It is not muted.")


@monitor_command.command()
@_name
@store_command()
@options.as_json
async def stop(services: Services, tenant_id: str, name: str, as_json: bool) -> None:
    """Stop a monitor. Its incidents stay on record."""
    from verdict.entrypoints.cli.views.monitor import show_monitor

    show_monitor(await services.monitors.policies.stop(tenant_id, name), as_json)
