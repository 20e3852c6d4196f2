"""What a team is told, and the record of telling it."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.model import TrafficSegment
from verdict.domain.drift.policy import Incident, IncidentEvent
from verdict.domain.drift.wording import summary
from verdict.domain.retry import Backoff
from verdict.domain.runs.findings import SEVERITIES, Severity
from verdict.domain.values import count, stable_id

S = TypeVar("S", bound=TrafficSegment)

_ENDINGS = {
    "recovered": "it recovered",
    "new_baseline": "a new baseline was accepted",
    "stopped": "its monitor was stopped",
}
_BACKOFF = Backoff(30, 3600)


class Notice(Struct, frozen=True):
    """`notice_id` is the same on every attempt, so that a receiver can drop repeats."""

    notice_id: str
    kind: Literal["drift", "finding"]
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


class NoticePositions(Struct, frozen=True):
    """How far incidents and findings have been turned into notices."""

    event_position: int = 0
    finding_position: int = 0


class DeliveryError(Exception):
    """`rejected`: the destination is up and refused this notice, so others may still get through."""

    def __init__(self, reason: str, *, rejected: bool = False) -> None:
        super().__init__(reason)
        self.rejected = rejected


def drift_notice(tenant_id: str, event: IncidentEvent, given_names: Mapping[str, str]) -> Notice:
    """`given_names` are the clusters' names that people chose."""
    incident = _with_names(event.incident, given_names)
    cell = incident.cell
    if event.kind == "opened":
        text = f"Monitor {incident.monitor}: {incident.explanation.summary}"
    else:
        group = f" in {cell.group_name or cell.group_id}" if cell.group_id else ""
        ending = _ENDINGS[incident.resolution or "recovered"]
        text = f"Monitor {incident.monitor}: the change in “{cell.label}”{group} is resolved, as {ending}."
    details = msgspec.to_builtins(incident)
    del details["cell"]
    rates = {name: getattr(cell, name) for name in ("reference_value", "current_value", "p_adjusted")}
    return Notice(event.event_id, "drift", tenant_id, text, details | rates)


def _with_names(incident: Incident, given_names: Mapping[str, str]) -> Incident:
    """A cluster's default name is made of words from its prompts, so its ID takes that name's place."""

    def renamed(segment: S) -> S:
        return replace(segment, name=segment.name and given_names.get(segment.value))

    cell, old = incident.cell, incident.explanation
    cell = replace(cell, group_name=cell.group_name and given_names.get(cell.group_id or ""))
    new = replace(
        old, segment=old.segment and renamed(old.segment), coincided=list(map(renamed, old.coincided))
    )
    if (cell, new) != (incident.cell, old):
        new = replace(new, summary=summary(cell, new))
    return replace(incident, cell=cell, explanation=new)


def finding_notice(tenant_id: str, runs_by_code: Mapping[str, int], through: int) -> Notice | None:
    """One digest of the errors, since a notice for each run would bury the rest."""
    errors = {code: runs for code, runs in runs_by_code.items() if SEVERITIES.get(code) == Severity.ERROR}
    if not errors:
        return None
    listed = ", ".join(f"{code} in {count(runs, 'run')}" for code, runs in sorted(errors.items()))
    text = f"Errors in new or changed agent runs: {listed}."
    return Notice(
        stable_id(tenant_id, through, text), "finding", tenant_id, text, {"runs_by_finding": errors}
    )


def retry_delay(attempts: int) -> timedelta:
    """A notice is never given up, only tried less often."""
    return timedelta(seconds=_BACKOFF.after(attempts))
