"""Monitors and their incidents, printed for a person or a script."""

from typing import Any

import msgspec

from verdict.domain.drift import wording
from verdict.domain.drift.backtest import Backtest
from verdict.domain.drift.policy import Incident, Monitor
from verdict.domain.values import count
from verdict.entrypoints.cli.output import print_json, say
from verdict.entrypoints.cli.views.comparison import print_changes, print_gaps

_INTERNAL = ("cursor", "revision")
_ENDINGS = {
    "recovered": "recovered",
    "new_baseline": "accepted as the new baseline",
    "stopped": "monitor stopped",
}
_RESOLVED_SHOWN = 5


def as_fields(monitor: Monitor, *left_out: str) -> dict[str, Any]:
    return {
        key: value
        for key, value in msgspec.structs.asdict(monitor).items()
        if key not in _INTERNAL + left_out
    }


def show_monitor(monitor: Monitor, as_json: bool, verbose: bool = False) -> None:
    if as_json:
        print_json(as_fields(monitor))
        return
    _print_headline(monitor)
    print_changes([each.explained for each in monitor.incidents if each.state == "open"], verbose)
    if monitor.comparison:
        print_gaps(monitor.comparison, verbose)
    if resolved := [each for each in monitor.incidents if each.state == "resolved"]:
        say("\nResolved:")
        for incident in resolved[:_RESOLVED_SHOWN]:
            say(f"  {_ended(incident)}")


def print_briefly(monitor: Monitor) -> None:
    _print_headline(monitor)
    for incident in monitor.incidents:
        if incident.state == "open":
            say(f"  {wording.sentences(incident.cell, incident.explanation)[0]}")


def print_first_alarm(monitor: Monitor) -> None:
    if alarm := _first_alarm(monitor):
        say(f"\nA live monitor of the same traffic raised its first alarm at {alarm}.")


def print_backtest(result: Backtest) -> None:
    if watched := result.watched:
        alerts = sum(incident.severity == "alert" for incident in result.incidents)
        say(
            f"{count(alerts, 'alert')} and {count(len(result.incidents) - alerts, 'note')} in "
            f"{count(result.calls, 'call')}, from {wording.moment(watched.first)} to "
            f"{wording.moment(watched.last)}. Alerts a week: {result.alerts_per_week:g}.",
            bold=True,
        )
    else:
        say("No call came after the baseline, so nothing was judged.", bold=True)
    for incident in result.incidents:
        say(f"\n{incident.severity.upper():5}  {wording.moment(incident.opened_at)}  {incident.cell.summary}")
        for other in incident.related:
            say(f"       {other.summary}", dim=True)
        if incident.resolved_at and incident.resolution:
            say(
                f"       {_ENDINGS[incident.resolution].capitalize()}, {wording.moment(incident.resolved_at)}."
            )
    if rises := {metric: rise for metric, rise in result.detectable.items() if rise is not None}:
        say("\nThe smallest lasting rise that it would catch within a day:")
        for metric, rise in rises.items():
            say(f"  {metric}: {100 * rise:.1f} points")
    if result.blind_spots:
        say("\n" + "\n".join(result.blind_spots))


def _first_alarm(monitor: Monitor) -> str | None:
    opened = [each.opened_at for each in monitor.incidents if each.state == "open"]
    return wording.moment(min(opened)) if opened else None


def _print_headline(monitor: Monitor) -> None:
    alarm = _first_alarm(monitor)
    found = f", {count(monitor.alerts, 'open incident')} since {alarm}" if alarm else ""
    say(f"Monitor {monitor.name}: {monitor.status.replace('_', ' ')}{found}", bold=True)
    if policy := monitor.active_policy:
        looks, late = count(monitor.looks, "look"), count(monitor.late_units, "late arrival")
        scope = f", where {policy.settings.where}" if policy.settings.where else ""
        say(f"  Policy {policy.policy_id}{scope}: {looks}, {late}", dim=True)
    if monitor.reason:
        say(f"  {monitor.reason}")


def _ended(incident: Incident) -> str:
    cell = incident.cell
    return (
        f"{wording.named(cell.label, cell.group_id, cell.group_name)}, {wording.before_and_after(cell)}: "
        f"{_ENDINGS[incident.resolution or 'recovered']}, {incident.resolved_at:%Y-%m-%d %H:%M} UTC"
    )
