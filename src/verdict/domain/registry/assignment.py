"""Where a version puts a trace, and why."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from verdict.domain.registry.version import Cluster, Counts

MIN_TEXT_CHARACTERS = 3
MAX_TEXT_CHARACTERS = 4096

Status = Literal["assigned", "outlier", "ineligible"]


class Reason(StrEnum):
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
    """It has a cluster or a reason, never both. `distance` is to that cluster, or else to the nearest."""

    cluster_id: str | None = None
    reason: Reason | None = None
    distance: float | None = None

    @property
    def status(self) -> Status:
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


def status_of(reason: Reason | None) -> Status:
    return "assigned" if reason is None else "outlier" if reason in _OUTLYING else "ineligible"


def counts_of(by_reason: Mapping[Reason | None, int]) -> Counts:
    totals = dict.fromkeys(Counts.__struct_fields__, 0)
    for reason, traces in by_reason.items():
        totals[status_of(reason)] += traces
    return Counts(**totals)
