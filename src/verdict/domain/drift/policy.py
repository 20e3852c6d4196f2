"""A monitor's settings, status and incidents. These field names are stored, and are public JSON."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from verdict.domain.drift.checkpoint import Checkpoint
from verdict.domain.drift.compare import Thresholds
from verdict.domain.drift.frame import grouping_field
from verdict.domain.drift.model import Cell, Comparison, Difference, Direction, Explanation, Period, Severity
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.traces.filters import (
    EVALUATOR_FIELD,
    JUDGE_PREFIX,
    PROVIDER_MODEL,
    Filter,
    any_of_text,
    filter_pieces,
    parse_filter,
    pinned_cluster_field,
    term_text,
)
from verdict.domain.values import as_utc

DEFAULT_NAME = "default"
MAX_TARGET = 5000
MAX_DIMENSIONS = 12

# Settings that name `pooled_windows_v1` get the normal range.
SequentialMethod = Literal["normal_range_v1", "pooled_windows_v1", "quadratic_alpha_spending_v1"]

_GROUPING_MODES = ("none", PROVIDER_MODEL, "cluster")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class MonitorSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """What a monitor watches, and how strictly.

    In `count` mode, a `reference_start` leaves out the traffic before it. `group_by` is any text field or tag.
    """

    name: str = DEFAULT_NAME
    where: str = ""
    window_mode: Literal["count", "explicit"] = "count"
    reference_ratio: float = 0.8
    reference_start: datetime | None = None
    reference_end: datetime | None = None
    current_start: datetime | None = None
    current_end: datetime | None = None
    minimum_reference: int = 30
    minimum_current: int = 30
    prospective_target: int = 200
    p_threshold: float = 0.05
    minimum_effect: float | None = None
    maximum_unseen_group_share: float = 0.2
    grouping_mode: Literal["none", "provider_model", "cluster"] = "none"
    cluster_registry_version_id: str | None = None
    analysis_unit: Literal["trace"] = "trace"
    evaluator_fingerprint: str | None = None
    evaluator_dimensions: tuple[str, ...] = ()
    sequential_method: SequentialMethod = "normal_range_v1"
    group_by: str | None = None

    def __post_init__(self) -> None:
        checked_name(self.name)
        if self.sequential_method == "pooled_windows_v1":
            force_setattr(self, "sequential_method", "normal_range_v1")
        self._check_windows()
        self._check_grouping()
        if not 1 <= self.prospective_target <= MAX_TARGET:
            raise InputError(f"prospective_target must be from 1 to {MAX_TARGET:,}")
        if self.thresholds.minimum_current > self.prospective_target and self.by_cohorts:
            raise InputError("With cohorts, prospective_target must be at least minimum_current")
        if not 0 <= self.maximum_unseen_group_share <= 1:
            raise InputError("maximum_unseen_group_share must be from 0 to 1")
        if len(self.evaluator_dimensions) > MAX_DIMENSIONS:
            raise InputError(f"Name at most {MAX_DIMENSIONS} evaluator_dimensions")
        fields = (term.field for term in self.scope.terms)
        if any(
            field in (EVALUATOR_FIELD, "evaluation") or field.startswith(JUDGE_PREFIX) for field in fields
        ):
            raise InputError("A monitor cannot filter by judgments, which arrive long after their calls")

    def _check_grouping(self) -> None:
        wanted = "cluster" if self.group_by == "cluster_id" else self.group_by or self.grouping_mode
        if self.grouping_mode not in ("none", wanted):
            raise InputError("Give grouping_mode or group_by, and not both")
        if wanted in _GROUPING_MODES:
            force_setattr(self, "grouping_mode", wanted)
            force_setattr(self, "group_by", None)
        elif grouping_field(wanted) and self.by_cohorts:
            raise InputError("quadratic_alpha_spending_v1 groups only by provider_model or cluster")
        if self.cluster_registry_version_id and self.grouping_mode != "cluster":
            raise InputError("cluster_registry_version_id needs the grouping_mode cluster")

    def _check_windows(self) -> None:
        edges = self.reference_start, self.reference_end, self.current_start, self.current_end
        given = [as_utc(edge) for edge in edges if edge]
        if self.window_mode == "count":
            if any(edges[1:]):
                raise InputError("reference_end, current_start and current_end need the window_mode explicit")
        elif len(given) < len(edges):
            raise InputError("Give all of reference_start, reference_end, current_start and current_end")
        elif not given[0] < given[1] <= given[2] < given[3]:
            raise InputError("Each window must end after it starts, and the reference by the current's start")

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.p_threshold, self.minimum_effect, self.minimum_reference, self.minimum_current)

    @property
    def by_cohorts(self) -> bool:
        """Whether it tests fixed cohorts against a fixed baseline, and learns no normal range."""
        return self.sequential_method == "quadratic_alpha_spending_v1"

    @property
    def grouping(self) -> str | None:
        """The field whose values are the groups."""
        if self.cluster_registry_version_id:
            return pinned_cluster_field(self.cluster_registry_version_id)
        return PROVIDER_MODEL if self.grouping_mode == PROVIDER_MODEL else self.group_by

    @property
    def scope(self) -> Filter:
        return parse_filter(self.where)

    @property
    def reference(self) -> tuple[datetime | None, ...]:
        """The dates that were chosen for the baseline."""
        return tuple(edge and as_utc(edge) for edge in (self.reference_start, self.reference_end))

    def with_cluster_ids(self, names: Mapping[str, str]) -> "MonitorSettings":
        """The filter with IDs in place of clusters' names, so that renaming a cluster changes nothing."""

        def pinned(piece: str) -> str:
            terms = parse_filter(piece).terms
            if len(terms) != 1 or terms[0].field != "cluster_id":
                return piece
            texts = []
            for value in terms[0].values:
                ids = [each for each, name in names.items() if name == value]
                text = (
                    any_of_text("cluster", ids)
                    if ids
                    else term_text("cluster", (value and str(value)) or None)
                )
                texts.append(text.removeprefix("cluster="))
            return f"cluster{terms[0].operator}{'|'.join(texts)}"

        pieces = filter_pieces(self.where)
        new = list(map(pinned, pieces))
        return self if new == pieces else replace(self, where=" ".join(new))

    def level(self, look: int) -> float:
        """The significance level of a cohort. Those of all cohorts add up to `p_threshold`."""
        return self.p_threshold * 6 / (math.pi * look) ** 2


class Policy(Struct, frozen=True):
    """Settings as they were previewed. They name the evaluator, its dimensions and clusters by their IDs."""

    policy_id: str
    created_at: datetime
    settings: MonitorSettings


def command(verb: str, name: str) -> str:
    return f"verdict monitor {verb}" + ("" if name == DEFAULT_NAME else f" --name {name}")


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError("A monitor's name is up to 64 letters, digits, dots, dashes and underscores")
    return name


LookStatus = Literal["alert", "no_alert", "insufficient", "reference_stale"]
MonitorStatus = (
    LookStatus
    | Literal["projection_pending", "requires_rebootstrap", "not_configured", "candidate", "stopped"]
)
IncidentState = Literal["open", "resolved"]
Resolution = Literal["recovered", "new_baseline", "settings_changed", "stopped"]


class NotReadyError(VerdictError):
    """A preview has to wait for other work. Nothing was saved."""

    def __init__(self, status: Literal["projection_pending", "evaluator_pending"], reason: str) -> None:
        super().__init__(reason)
        self.status = status


class PolicyConflictError(InputError):
    """The active policy is not the one that the caller expected."""


class PolicyPreview(Struct, frozen=True):
    """A policy, with what its settings found in past traffic."""

    policy: Policy
    comparison: Comparison
    state: Literal["candidate", "active", "retired"] = "candidate"


class Incident(Struct, frozen=True):
    """Metrics that moved together, from the look that found them to their end.

    `cell` and `explanation` are its headline, and `related` the other metrics, each with its own explanation.
    `counted` is the time of the calls on the cell's current side.
    `severity` is the highest that it has had. `muted_until` is by the clock, and the other times are the calls'.
    """

    incident_id: str
    monitor: str
    policy_id: str
    metric: str
    group_id: str | None
    direction: Direction
    state: IncidentState
    opened_at: datetime
    look: int
    explanation: Explanation
    cell: Cell
    resolved_at: datetime | None = None
    resolved_look: int | None = None
    resolution: Resolution | None = None
    severity: Severity = "alert"
    related: list[Cell] = []
    worsened_at: list[datetime] = []
    muted_until: datetime | None = None
    counted: Period | None = None
    # The run of a probe that shows the change.
    replay_id: str | None = None
    # Filled in on reading, and never stored or sent, since it quotes answers.
    differences: list[Difference] | None = None

    def is_muted(self, now: datetime) -> bool:
        return self.muted_until is not None and now < self.muted_until

    @property
    def began_at(self) -> datetime:
        return self.explanation.onset or self.opened_at

    @property
    def explained(self) -> Cell:
        return replace(self.cell, explanation=self.explanation)

    @property
    def cells(self) -> list[Cell]:
        """Every metric that moved, headline first."""
        return [self.explained, *self.related]


class IncidentEvent(Struct, frozen=True):
    """News of an incident, with the incident as it then was. `position` is in commit order."""

    event_id: str
    kind: Literal["opened", "worsened", "resolved"]
    incident: Incident
    position: int = 0


class Acceptance(Struct, frozen=True):
    """What accepting an incident changes, in sentences, and the monitor's incidents that stay open."""

    incident: Incident
    changes: list[str]
    still_open: list[Incident]


class Look(Struct, frozen=True):
    """A full cohort, or the new calls that one run read. `alerts` counts the alerts open after it."""

    number: int
    snapshot_id: str
    status: LookStatus
    period: Period
    traces: int
    runs: int
    units: int
    late_units: int
    level: float
    tests: int
    alerts: int
    opened: int
    resolved: int


class Point(Struct, frozen=True):
    """An incident's calls in one stretch of time, and `look` its place in the series.

    `value` is their rate, or their number if traffic stopped. `typical` is the median of a numeric measure.
    """

    look: int
    period: Period
    hits: int
    n: int
    value: float | None
    typical: float | None = None


class MonitorPosition(Struct, frozen=True):
    """How far the store has been read. A cohort that awaits judgments has a fixed end and a digest."""

    position: int = 0
    newest_time: int = 0
    late_units: int = 0
    pending_through: int | None = None
    pending_digest: str | None = None


class Monitor(Struct, frozen=True):
    """Where a named monitor stands. `reason` says what is missing and what to do.

    `alerts` and `notes` count its open incidents, and `comparison` is the latest look.
    `filling` counts the traces or runs of the next cohort, and `late_units` all late traces so far.
    `blind_spots` say what it cannot see yet. `detectable` is, for each rate, the smallest lasting rise that it
    would catch within a day, if any. `watched_through` is the time of the newest call that it has read.
    """

    name: str
    status: MonitorStatus
    reason: str | None = None
    waiting_for: Literal["traffic", "judgments", "projection", "preview", "activation"] | None = None
    policy_id: str | None = None
    snapshot_id: str | None = None
    reference_units: int = 0
    current_units: int = 0
    late_units: int = 0
    alerts: int = 0
    looks: int = 0
    filling: int = 0
    incidents: list[Incident] = []
    policy: Policy | None = None
    comparison: Comparison | None = None
    activated_at: datetime | None = None
    cursor: MonitorPosition = field(default_factory=MonitorPosition)
    revision: int = 0
    blind_spots: list[str] = []
    detectable: dict[str, float | None] = {}
    watched_through: datetime | None = None
    notes: int = 0
    checkpoint: Checkpoint | None = field(default=None, name="watch")
    # Only a probe has one: the run whose answers its later runs are compared with.
    baseline_replay_id: str | None = None

    @classmethod
    def not_configured(cls, name: str) -> "Monitor":
        reason = f"No monitor is named {name}. Start one with: {command('start', name)}"
        return cls(name, "not_configured", reason, "preview")

    @classmethod
    def candidate(cls, policy: Policy) -> "Monitor":
        reason = f"Review the preview, then: verdict monitor activate {policy.policy_id}"
        return cls(policy.settings.name, "candidate", reason, "activation", policy.policy_id, policy=policy)

    def with_incidents(self, incidents: list[Incident]) -> "Monitor":
        """With these as its open incidents, alerts first."""
        alerts = sum(each.severity == "alert" for each in incidents)
        return replace(
            self,
            status="alert" if alerts else "no_alert" if self.status == "alert" else self.status,
            incidents=sorted(incidents, key=lambda each: (each.severity != "alert", each.opened_at)),
            alerts=alerts,
            notes=len(incidents) - alerts,
        )

    @property
    def open_incidents(self) -> int:
        return self.alerts + self.notes

    @property
    def is_probe(self) -> bool:
        return self.baseline_replay_id is not None

    @property
    def is_watching(self) -> bool:
        return self.is_probe or self.active_policy is not None

    @property
    def active_policy(self) -> Policy | None:
        return self.policy if self.activated_at else None

    def require_active(self) -> Policy:
        if self.active_policy is None:
            start = command("start", self.name)
            raise InputError(f"No monitor named {self.name} is active. Start one with: {start}")
        return self.active_policy
