"""Opening and resolving incidents."""

from datetime import datetime

from msgspec.structs import replace

from verdict.domain.drift.model import Cell
from verdict.domain.drift.policy import Incident, IncidentEvent, Policy, Resolution
from verdict.domain.values import stable_id


def incident_id(policy: Policy, key: str) -> str:
    return "inc_" + stable_id(policy.policy_id, key)


def opening(policy: Policy, key: str, explained: Cell, look: int, at: datetime) -> IncidentEvent:
    assert explained.explanation
    incident = Incident(
        incident_id=incident_id(policy, key),
        monitor=policy.settings.name,
        policy_id=policy.policy_id,
        metric=explained.metric,
        group_id=explained.group_id,
        direction=explained.direction,
        state="open",
        opened_at=at,
        look=look,
        explanation=explained.explanation,
        cell=replace(explained, explanation=None),
    )
    return IncidentEvent(stable_id(incident.incident_id, "opened"), "opened", incident)


def renewed(incident: Incident, explained: Cell) -> Incident:
    assert explained.explanation
    return replace(incident, explanation=explained.explanation, cell=replace(explained, explanation=None))


def resolution(incident: Incident, how: Resolution, look: int, at: datetime) -> IncidentEvent:
    resolved = replace(incident, state="resolved", resolution=how, resolved_look=look, resolved_at=at)
    return IncidentEvent(stable_id(incident.incident_id, "resolved"), "resolved", resolved)
