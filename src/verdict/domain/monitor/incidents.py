"""An incident opens once and is resolved once. Its IDs depend only on the policy and the traffic."""

from datetime import datetime

from msgspec.structs import replace

from verdict.domain.cohorts.results import Cell
from verdict.domain.ids import stable_id
from verdict.domain.monitor.policy import Policy
from verdict.domain.monitor.results import Incident, IncidentEvent, Resolution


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
