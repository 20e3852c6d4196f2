"""Monitors and their incidents, printed for a person or a script."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from verdict.app.drift.sources import metric_named
from verdict.domain.drift import wording
from verdict.domain.drift.backtest import BACKTEST, Backtest
from verdict.domain.drift.policy import Acceptance, Incident, Monitor
from verdict.domain.values import count, utc_now
from verdict.entrypoints.cli.output import print_json, say
from verdict.entrypoints.cli.views.comparison import print_detail, print_differences, print_gaps
from verdict.entrypoints.cli.views.prompts import print_edits

_INTERNAL = ("cursor", "revision", "checkpoint")
_ENDINGS = {
    "recovered": "recovered",
    "new_baseline": "accepted as the new baseline",
    "settings_changed": "settings changed",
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
    for incident in monitor.incidents:
        if incident.state == "open":
            _print_incident(incident, verbose)
    if monitor.comparison and not monitor.checkpoint:
        print_gaps(monitor.comparison, verbose)
    _print_reach(monitor.detectable, monitor.blind_spots)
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
        say(f"\nA live monitor of the same traffic raised its first alert at {alarm}.")


def print_backtest(result: Backtest) -> None:
    if watched := result.watched:
        alerts = sum(incident.severity == "alert" for incident in result.incidents)
        weekly = "unknown" if result.alerts_per_week is None else f"{result.alerts_per_week:g}"
        say(
            f"{count(alerts, 'alert')} and {count(len(result.incidents) - alerts, 'note')} in "
            f"{count(result.calls, 'call')}, from {wording.moment(watched.first)} to "
            f"{wording.moment(watched.last)}. Alerts a week: {weekly}.",
            bold=True,
        )
    else:
        say("No call came after the baseline, so nothing was judged.", bold=True)
    for incident in result.incidents:
        _print_incident(incident, verbose=False)
    _print_reach(result.detectable, result.blind_spots)


def print_acceptance(acceptance: Acceptance | None, *, done: bool) -> None:
    if acceptance is None:
        say("No incident was open.\n")
        return
    say(f"{'Accepted' if done else 'This would accept'} {acceptance.incident.incident_id}:", bold=True)
    for change in acceptance.changes:
        say(f"  {change}")
    for other in acceptance.still_open:
        say(f"  Still open: {wording.sentences(other.cell, other.explanation)[0]}")
    say()


def _print_incident(incident: Incident, verbose: bool) -> None:
    """Each metric that moved, and then the causes that they share."""
    say()
    label = incident.severity.upper()
    causes: list[str] = []
    for cell in incident.cells:
        assert cell.explanation
        change, *rest = wording.sentences(cell, cell.explanation)
        say(f"{label:<9}", fg="red" if incident.severity == "alert" else "yellow", bold=True, nl=False)
        say(" ".join([change, *(each for each in rest if each not in causes)]))
        if cell.reference_n:
            say(f"{'':<9}Before and since: {wording.counts(cell)}", dim=True)
        if verbose:
            print_detail(cell)
        label, causes = "", causes + rest
    print_edits(incident.explanation, " " * 7)
    print_differences(incident.differences, verbose, " " * 9)
    notes = [f"opened {wording.moment(incident.opened_at)}"]
    if incident.policy_id != BACKTEST:
        notes.insert(0, incident.incident_id)
    if incident.muted_until and incident.is_muted(utc_now()):
        notes.append(f"muted until {wording.moment(incident.muted_until)}")
    if incident.resolved_at and incident.resolution:
        notes.append(f"{_ENDINGS[incident.resolution]} {wording.moment(incident.resolved_at)}")
    say(f"{'':<9}{', '.join(notes)}", dim=True)


def _print_reach(detectable: Mapping[str, float | None], blind_spots: Sequence[str]) -> None:
    if rises := {
        name: rise for name, rise in detectable.items() if rise and metric_named(name).worse == "up"
    }:
        say("\nThe smallest lasting rise that it would catch within a day:")
        for metric, rise in rises.items():
            say(f"  {metric_named(metric).label}: {100 * rise:.1f} points")
    if blind_spots:
        say("\n" + "\n".join(blind_spots))


def _first_alarm(monitor: Monitor) -> str | None:
    opened = [
        each.opened_at for each in monitor.incidents if each.state == "open" and each.severity == "alert"
    ]
    return wording.moment(min(opened)) if opened else None


def _print_headline(monitor: Monitor) -> None:
    alarm = _first_alarm(monitor)
    found = f", {count(monitor.alerts, 'open incident')} since {alarm}" if alarm else ""
    found += f", {count(monitor.notes, 'note')}" if monitor.notes else ""
    say(f"Monitor {monitor.name}: {monitor.status.replace('_', ' ')}{found}", bold=True)
    if policy := monitor.active_policy:
        looks, late = count(monitor.looks, "look"), count(monitor.late_units, "late arrival")
        scope = f", where {policy.settings.where}" if policy.settings.where else ""
        say(f"  Policy {policy.policy_id}{scope}: {looks}, {late}", dim=True)
    if monitor.checkpoint and monitor.watched_through:
        learned, newest = count(monitor.reference_units, "call"), wording.moment(monitor.watched_through)
        say(f"  It has learned from {learned}, and looked at those up to {newest}.", dim=True)
    if monitor.reason:
        say(f"  {monitor.reason}")


def _ended(incident: Incident) -> str:
    said = wording.sentences(incident.cell, incident.explanation)[0].removesuffix(".")
    ended = wording.moment(incident.resolved_at or incident.opened_at)
    return f"{said}: {_ENDINGS[incident.resolution or 'recovered']}, {ended}"
