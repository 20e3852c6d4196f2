"""Notices: which news a team is told at once, which waits for the daily digest, and in what words.

A notice holds rates, IDs and labels, and no word of a prompt or a response.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift import wording
from verdict.domain.drift.model import Cell
from verdict.domain.drift.policy import Incident, IncidentEvent
from verdict.domain.retry import Backoff
from verdict.domain.runs.findings import SEVERITIES, Severity
from verdict.domain.values import count, stable_id

_BETWEEN_DIGESTS = timedelta(days=1)
_BACKOFF = Backoff(30, 3600)
# The most related metrics or notes that one notice spells out.
_MOST_LINES = 10
_ENDINGS = {
    "recovered": "it recovered",
    "new_baseline": "a new baseline was accepted",
    "stopped": "its monitor was stopped",
    "settings_changed": "its monitor's settings changed",
}
_SENTENCE_BREAK = re.compile(r"(?<=\.) (?=[A-Z])")


class Notice(Struct, frozen=True):
    """One message to a team. `notice_id` is the same on every attempt, so that a receiver can drop repeats."""

    notice_id: str
    kind: Literal["drift", "finding", "digest", "test"]
    tenant_id: str
    text: str
    details: dict[str, Any]


class Delivery(Struct, frozen=True):
    """One notice on its way to one destination."""

    notice: Notice
    destination: str
    created_at: datetime
    attempts: int = 0
    delivered_at: datetime | None = None
    last_error: str | None = None


class FailingDestination(Struct, frozen=True):
    """A destination that has not taken a notice. `since` is when the oldest waiting one was made."""

    destination: str
    error: str
    since: datetime
    waiting: int


class DeliveryError(Exception):
    """A destination did not take a notice.

    If it was `rejected`, the destination is up and others may get through. `wait_seconds` is a pause that it asked for.
    """

    def __init__(self, reason: str, *, rejected: bool = False, wait_seconds: float | None = None) -> None:
        super().__init__(reason)
        self.rejected, self.wait_seconds = rejected, wait_seconds

    def retry_delay(self, attempts: int) -> timedelta:
        """A notice is never given up, only tried less often."""
        asked = min(self.wait_seconds or 0, _BACKOFF.longest)
        return timedelta(seconds=max(_BACKOFF.after(attempts), asked))


class NoticePositions(Struct, frozen=True):
    """How far a tenant's incidents and findings have been turned into notices, and what was put off.

    `notes` are the IDs of the incidents for the next digest. `muted` has, by incident, the position of the latest
    event that a mute held back. `test_asked_at` is set until a service has sent the test that someone asked for.
    """

    event_position: int = 0
    finding_position: int = 0
    digest_at: datetime | None = None
    notes: tuple[str, ...] = ()
    muted: dict[str, int] = {}
    test_asked_at: datetime | None = None

    def is_digest_due(self, now: datetime) -> bool:
        return bool(self.notes) and (self.digest_at is None or now - self.digest_at >= _BETWEEN_DIGESTS)


def sort_news(
    events: Sequence[IncidentEvent], current: Mapping[str, Incident], old: NoticePositions, now: datetime
) -> tuple[list[IncidentEvent], NoticePositions]:
    """Returns the events to tell at once, and positions that remember the others.

    `current` has the events' incidents as they are now. One that opened and got worse since the last notice is
    told once, as it now stands.
    """
    told: dict[tuple[str, bool], IncidentEvent] = {}
    notes, muted = dict.fromkeys(old.notes), dict(old.muted)
    for event in events:
        key, is_end = event.incident.incident_id, event.kind == "resolved"
        latest = current.get(key, event.incident)
        if event.incident.severity == "note":
            if not is_end:
                notes[key] = None
        elif latest.is_muted(now):
            muted[key] = event.position
        else:
            muted.pop(key, None)
            incident = latest if latest.state == "open" and not is_end else event.incident
            told[key, is_end] = replace(told.get((key, is_end), event), incident=incident)
    position = max([old.event_position, *(event.position for event in events)])
    return list(told.values()), replace(old, event_position=position, notes=tuple(notes), muted=muted)


def story(incident: Incident) -> list[str]:
    """The summary of an incident's headline and of each related metric, without repeating a sentence."""
    said: set[str] = set()
    lines = []
    for cell in incident.cells:
        first, *rest = _SENTENCE_BREAK.split(cell.explanation.summary if cell.explanation else cell.label)
        lines.append(" ".join([first, *(each for each in rest if each not in said)]))
        said.update(rest)
    return lines


def drift_notice(tenant_id: str, event: IncidentEvent, given_names: Mapping[str, str]) -> Notice:
    """The notice of an alert. `given_names` are the names that people gave to clusters."""
    incident = _with_names(event.incident, given_names)
    cell, (headline, *lines) = incident.cell, story(incident)
    if event.kind == "resolved":
        group = f" in {cell.group_name or cell.group_id}" if cell.group_id else ""
        if (why := incident.explanation).segment and why.kind == "within":
            group += f" within {wording.segment_name(why.segment)}"
        ending = _ENDINGS[incident.resolution or "recovered"]
        headline = f"the change in “{cell.label}”{group} is resolved, as {ending}."
    elif event.kind == "worsened" and not incident.explanation.lately:
        headline = f"an incident got much worse. {headline}"
    details = _without_diffs(msgspec.to_builtins(incident))
    del details["cell"], details["differences"]
    details |= _figures(cell) | {
        "event": event.kind,
        "p_adjusted": cell.p_adjusted,
        "related": [
            _figures(each) | {"metric": each.metric, "direction": each.direction, "summary": line}
            for each, line in zip(incident.related, lines, strict=True)
        ],
    }
    text = _text(f"Monitor {incident.monitor}: {headline}", [] if event.kind == "resolved" else lines)
    return Notice(event.event_id, "drift", tenant_id, text, details)


def digest_notice(
    tenant_id: str, notes: Sequence[Incident], given_names: Mapping[str, str], now: datetime
) -> Notice:
    """One notice for all the notes since the last digest."""
    notes = [_with_names(each, given_names) for each in notes]
    listed = [
        {
            "incident_id": each.incident_id,
            "monitor": each.monitor,
            "metric": each.metric,
            "direction": each.direction,
            "state": each.state,
            "summary": each.explanation.summary,
        }
        for each in notes
    ]
    lines = [f"Monitor {each.monitor}: {' '.join(story(each))}{_outcome(each)}" for each in notes]
    text = _text(f"Daily digest: {count(len(notes), 'note')} of changes that raised no alert.", lines)
    return Notice(stable_id(tenant_id, "digest", now), "digest", tenant_id, text, {"notes": listed})


def _outcome(note: Incident) -> str:
    if note.resolution == "new_baseline":
        return " It is now normal."
    return " It has ended." * (note.state == "resolved")


def finding_notice(tenant_id: str, runs_by_code: Mapping[str, int], through: int) -> Notice | None:
    """One notice for all the errors in agent runs, since a notice for each run would bury the rest."""
    errors = {code: runs for code, runs in runs_by_code.items() if SEVERITIES.get(code) == Severity.ERROR}
    if not errors:
        return None
    listed = ", ".join(f"{code} in {count(runs, 'run')}" for code, runs in sorted(errors.items()))
    text = f"Errors in new or changed agent runs: {listed}."
    return Notice(
        stable_id(tenant_id, through, text), "finding", tenant_id, text, {"runs_by_finding": errors}
    )


def trial_notice(tenant_id: str, asked_at: datetime) -> Notice:
    """The notice that tests a destination."""
    text = "This is a test from Verdict. Notices reach this destination."
    return Notice(stable_id(tenant_id, "test", asked_at), "test", tenant_id, text, {})


def _text(headline: str, lines: Sequence[str]) -> str:
    """The headline and the lines, each on one line even if a tag's value has a line break."""
    more = [f"And {len(lines) - _MOST_LINES:,} more."] if len(lines) > _MOST_LINES else []
    return "\n".join(" ".join(line.split()) for line in (headline, *lines[:_MOST_LINES], *more))


def _without_diffs(value: Any) -> Any:
    """A prompt's diff is prompt text, which no notice carries."""
    if isinstance(value, dict):
        return {key: _without_diffs(each) for key, each in value.items() if key != "diff"}
    return list(map(_without_diffs, value)) if isinstance(value, list) else value


def _figures(cell: Cell) -> dict[str, Any]:
    return {"reference_value": cell.reference_value, "current_value": cell.current_value}


def _with_names(incident: Incident, given_names: Mapping[str, str]) -> Incident:
    """A cluster's default name is made of words from its prompts, so its ID takes that name's place."""
    cells = incident.cells
    safe = {name: given_names.get(cluster_id, cluster_id) for cluster_id, name in _cluster_names(cells)}
    if not safe:
        return incident
    mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(safe, key=len, reverse=True)))})(?!\w)")

    def renamed(cell: Cell) -> Cell:
        cell = replace(cell, group_name=cell.group_name and given_names.get(cell.group_id or ""))
        if (why := cell.explanation) is None:
            return cell
        segment, *coincided = (
            each and replace(each, name=each.name and given_names.get(each.value))
            for each in (why.segment, *why.coincided)
        )
        summary, movement = (
            text and mention.sub(lambda found: safe[found[0]], text) for text in (why.summary, why.movement)
        )
        why = replace(why, segment=segment, coincided=coincided, summary=summary, movement=movement)
        return replace(cell, explanation=why)

    lead, *related = map(renamed, cells)
    return replace(
        incident, cell=replace(lead, explanation=None), explanation=lead.explanation, related=related
    )


def _cluster_names(cells: Sequence[Cell]) -> Iterator[tuple[str, str]]:
    for cell in cells:
        if cell.group_id and cell.group_name:
            yield cell.group_id, cell.group_name
        for each in (cell.explanation.segment, *cell.explanation.coincided) if cell.explanation else ():
            if each and each.name:
                yield each.value, each.name
