"""A cluster version, which never changes once it is fitted, and a trace's assignment under it."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.ports.embedder import EmbeddingModel
from verdict.domain.values import stable_id

Code = Literal[
    "unknown_version",
    "generation_conflict",
    "parent_conflict",
    "coverage_changed",
    "validation_failed",
    "rollback_target_not_activated",
    "no_active_registry",
    "model_path_required",
    "model_unavailable",
    "invalid_model_configuration",
    "explicit_cluster_limit",
    "fit_candidate_limit",
    "invalid_limit",
    "invalid_request",
]

# Names the rules of membership. Changing them needs a new name, which makes old versions fail validation.
ALGORITHM = "exact-key+smoothed-ward-v1"
LOOKBACK_DAYS = 90
MAX_FIT_TRACES = 50_000
MAX_FIT_TEXTS = 5_000
MAX_EXPLICIT_CLUSTERS = 200
_MAX_CLUSTERS = 250

ClusterKind = Literal["explicit", "semantic"]

MIN_TEXT_CHARACTERS = 3
MAX_TEXT_CHARACTERS = 4096

AssignmentStatus = Literal["assigned", "outlier", "ineligible"]


class ClusterError(InputError):
    """A refused cluster operation, with a `code` that scripts can rely on."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class Strategy(StrEnum):
    """How traces are grouped: by their intent key, by the meaning of their prompt, or by key and else meaning."""

    EXPLICIT = "explicit"
    SEMANTIC = "semantic"
    HYBRID = "hybrid"

    @property
    def experimental(self) -> bool:
        return self is not Strategy.EXPLICIT


class Limits(Struct, frozen=True):
    """Bounds on semantic clusters. Radii are cosine distances, and `min_members` counts traces."""

    max_clusters: int = _MAX_CLUSTERS
    min_members: int = 5
    min_radius: float = 0.45
    max_radius: float = 0.7


class Selector(Struct, frozen=True):
    """Which traces a version covers.

    Without a target, that is every workload but Verdict's own. `with_unlabelled` adds traces that have none.
    """

    target_workload: str | None = None
    with_unlabelled: bool = False
    lookback_days: int = LOOKBACK_DAYS


class Definition(Struct, frozen=True):
    """The settings that a version was fitted with."""

    strategy: Strategy
    selector: Selector = Selector()
    model: EmbeddingModel | None = None
    limits: Limits = Limits()
    algorithm: str = ALGORITHM

    @property
    def fingerprint(self) -> str:
        return stable_id(msgspec.json.encode(self, order="sorted").decode())

    def require_model(self, offered: EmbeddingModel) -> None:
        if self.model is None or offered.fingerprint == self.model.fingerprint:
            return
        if self.model.from_folder and not offered.from_folder:
            raise ClusterError(
                "model_path_required", f"This version needs the folder of its model, {self.model.name}"
            )
        raise ClusterError(
            "invalid_model_configuration",
            f"This version was fitted with {self.model.name}, and {offered.name} has other weights",
        )


class Cluster(Struct, frozen=True):
    """One cluster of a version. An explicit one has a key, and a semantic one a centre (32-bit floats) and radius."""

    cluster_id: str
    explicit_key: str | None = None
    centre: bytes | None = None
    radius: float | None = None
    fitted_count: int = 0

    @property
    def kind(self) -> ClusterKind:
        return "semantic" if self.explicit_key is None else "explicit"


class VersionCounts(Struct, frozen=True):
    """How many traces are in a cluster, fit none, or cannot be clustered at all."""

    assigned: int = 0
    outlier: int = 0
    ineligible: int = 0

    @property
    def total(self) -> int:
        return self.assigned + self.outlier + self.ineligible


class Version(Struct, frozen=True):
    """A set of clusters from one fit.

    `fit_counts` covers the fitted traces, which are a sample if the window held more (`window_count`). Only a refit
    has a parent: the version that was active then. `changed_count` fitted traces have had their prompt, key or
    workload updated since.
    """

    version_id: str
    parent_version_id: str | None
    definition: Definition
    definition_fingerprint: str
    cutoff: datetime
    window_count: int
    fit_counts: VersionCounts
    created_at: datetime
    created_by: str
    clusters: tuple[Cluster, ...] = ()
    changed_count: int = 0


class Reason(StrEnum):
    """Why a trace is in no cluster."""

    DISTANCE = "distance"
    EXPLICIT_KEY_NOT_IN_VERSION = "explicit_key_not_in_version"
    SEMANTIC_FIT_TOO_SMALL = "semantic_fit_too_small"
    MISSING_INTENT_KEY = "missing_intent_key"
    INVALID_INTENT_KEY = "invalid_intent_key"
    UNSAFE_INTENT_KEY = "unsafe_intent_key"
    INVALID_WORKLOAD = "invalid_workload"
    UNSAFE_WORKLOAD = "unsafe_workload"
    CONTENT_NOT_CAPTURED = "content_not_captured"
    RAW_MESSAGES_OVERSIZE = "raw_messages_oversize"
    MALFORMED_MESSAGES = "malformed_messages"
    NO_SUPPORTED_USER_TEXT = "no_supported_user_text"
    TEXT_TOO_SHORT = "text_too_short"
    TEXT_TOO_LONG = "text_too_long"
    REDACTION_ERROR = "redaction_error"


_OUTLYING = {
    Reason.DISTANCE: "Its user message is outside the radius of every cluster",
    Reason.EXPLICIT_KEY_NOT_IN_VERSION: "No fitted trace had its intent key. A refit adds it",
    Reason.SEMANTIC_FIT_TOO_SMALL: "The fit had too few similar messages to form a semantic cluster",
}
MEANINGS = _OUTLYING | {
    Reason.MISSING_INTENT_KEY: "It has no intent key. Make the call inside verdict.intent_context",
    Reason.INVALID_INTENT_KEY: "Its intent key is not 1 to 64 letters, digits or ._:-",
    Reason.UNSAFE_INTENT_KEY: "Redaction changed its intent key",
    Reason.INVALID_WORKLOAD: "Its workload is malformed, or not one that this version covers",
    Reason.UNSAFE_WORKLOAD: "Redaction changed its workload",
    Reason.CONTENT_NOT_CAPTURED: "Its prompt was not captured",
    Reason.RAW_MESSAGES_OVERSIZE: "Its message was too large to be stored whole",
    Reason.MALFORMED_MESSAGES: "Its messages are not objects with a role",
    Reason.NO_SUPPORTED_USER_TEXT: "None of its messages is text from a user",
    Reason.TEXT_TOO_SHORT: f"Its user message has fewer than {MIN_TEXT_CHARACTERS} characters",
    Reason.TEXT_TOO_LONG: f"Its user message has more than {MAX_TEXT_CHARACTERS:,} characters",
    Reason.REDACTION_ERROR: "Its user message could not be redacted, so it was not stored",
}


class Assignment(Struct, frozen=True):
    """Where a version puts a trace: in a cluster, or in none for a `reason`.

    `distance` is to that cluster, or else to the nearest.
    """

    cluster_id: str | None = None
    reason: Reason | None = None
    distance: float | None = None

    @property
    def status(self) -> AssignmentStatus:
        return status_of(self.reason)

    def explanation(self, clusters: Mapping[str, Cluster]) -> str:
        if self.reason:
            nearest = "" if self.distance is None else f" (the nearest centre is {self.distance:.2f} away)"
            return f"{MEANINGS[self.reason]}{nearest}."
        cluster = clusters[self.cluster_id or ""]
        if cluster.kind == "explicit":
            return f"Its intent key is {cluster.explicit_key}."
        return (
            f"Its user message is {self.distance:.2f} from this cluster's centre, within the radius of "
            f"{cluster.radius:.2f}, and no cluster that reaches it is nearer."
        )


def status_of(reason: Reason | None) -> AssignmentStatus:
    return "assigned" if reason is None else "outlier" if reason in _OUTLYING else "ineligible"


def counts_of(by_reason: Mapping[Reason | None, int]) -> VersionCounts:
    totals = dict.fromkeys(VersionCounts.__struct_fields__, 0)
    for reason, traces in by_reason.items():
        totals[status_of(reason)] += traces
    return VersionCounts(**totals)
