"""What a version looks at in a trace: its intent key, its latest user message, or nothing."""

import re
from datetime import datetime
from typing import Any

from msgspec import Struct

from verdict.domain.call_context import LABEL
from verdict.domain.filters import Filter, where
from verdict.domain.messages import latest_user_message, message_role, message_text
from verdict.domain.redaction.placeholders import OVERSIZE, REDACTED
from verdict.domain.registry.assignment import MAX_TEXT_CHARACTERS, MIN_TEXT_CHARACTERS, Reason
from verdict.domain.registry.version import Definition, Selector, Strategy
from verdict.domain.times import DAY_MICROS, to_micros
from verdict.domain.trace import INTERNAL_WORKLOADS

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]*(?::\w+)?>")


class Candidate(Struct, frozen=True):
    """All that an assignment depends on. `row` and `message_id` are the store's numbers."""

    row: int
    workload: str | None
    intent_key: str | None
    message_id: int | None


class Key(Struct, frozen=True):
    value: str


class Text(Struct, frozen=True):
    message_id: int
    value: str


Subject = Key | Text | Reason


def window(selector: Selector, cutoff: datetime) -> Filter:
    """The traces that a fit may use."""
    end = to_micros(cutoff)
    period = where("started_at", ">=", end - selector.lookback_days * DAY_MICROS) & where(
        "started_at", "<=", end
    )
    if selector.target_workload is None:
        return period.for_application()
    return period & where("workload", "=", selector.target_workload, *[None] * selector.with_unlabelled)


def by_labels(definition: Definition, candidate: Candidate) -> Key | Reason | None:
    """None leaves the decision to the trace's message."""
    if reason := _workload_fault(definition.selector, candidate.workload):
        return reason
    key = candidate.intent_key
    if definition.strategy is Strategy.SEMANTIC:
        return None
    if key is None:
        return Reason.MISSING_INTENT_KEY if definition.strategy is Strategy.EXPLICIT else None
    return _label_fault(key, Reason.INVALID_INTENT_KEY, Reason.UNSAFE_INTENT_KEY) or Key(key)


def by_message(message_id: int, message: Any) -> Text | Reason:
    """`message` is the trace's latest user message if it has one, and else the last that was sent."""
    text = message_text(message).strip()
    if text == REDACTED:
        return Reason.REDACTION_ERROR
    if text.endswith(OVERSIZE):
        return Reason.RAW_MESSAGES_OVERSIZE
    if message_role(message) is None:
        return Reason.MALFORMED_MESSAGES
    if latest_user_message([message]) is None:
        return Reason.NO_SUPPORTED_USER_TEXT
    if len(text) < MIN_TEXT_CHARACTERS:
        return Reason.TEXT_TOO_SHORT
    return Reason.TEXT_TOO_LONG if len(text) > MAX_TEXT_CHARACTERS else Text(message_id, text)


def _workload_fault(selector: Selector, workload: str | None) -> Reason | None:
    if workload is None:
        covered = selector.target_workload is None or selector.with_unlabelled
    elif fault := _label_fault(workload, Reason.INVALID_WORKLOAD, Reason.UNSAFE_WORKLOAD):
        return fault
    else:
        covered = workload not in INTERNAL_WORKLOADS and selector.target_workload in (None, workload)
    return None if covered else Reason.INVALID_WORKLOAD


def _label_fault(label: str, invalid: Reason, unsafe: Reason) -> Reason | None:
    if LABEL.fullmatch(label):
        return None
    return unsafe if PLACEHOLDER.search(label) else invalid
