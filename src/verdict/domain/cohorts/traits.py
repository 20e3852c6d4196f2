"""What tells calls apart, such as their model and tags: the material of an explanation."""

from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import Struct

from verdict.domain.cohorts.facts import Ints, Labels, Selection
from verdict.domain.cohorts.model_names import with_requested_models
from verdict.domain.filters import TAG_PREFIX
from verdict.domain.trace import AGENT_VERSION_TAG, INTENT_TAG, WORKLOAD_TAG

TRACE_TRAITS = (
    *("response_model", "request_model", "provider", "service_name", "environment", "operation"),
    *("cluster_id", "system_prompt_fingerprint"),
)
RUN_TRAITS = (TAG_PREFIX + AGENT_VERSION_TAG, "agent_name", "configuration_fingerprint", *TRACE_TRAITS)
# A field with more values than this is an identifier, and explains nothing.
MAX_VALUES = 250
MAX_FIELDS = 64

# Verdict's other tags record how a call went or where it was read from.
_OWN_PREFIX = "verdict."
_TELLING_TAGS = (AGENT_VERSION_TAG, INTENT_TAG, WORKLOAD_TAG)


class Traits(Struct, frozen=True):
    """`ids` are those of the traces or runs at `rows`. `names` are what people call the clusters."""

    rows: Ints
    ids: Labels
    labels: Mapping[str, Labels]
    names: Mapping[str, str] = {}

    def take(self, selection: Selection) -> "Traits":
        labels = {field: each.take(selection) for field, each in self.labels.items()}
        return Traits(self.rows[selection], self.ids.take(selection), labels, self.names)


class _Field:
    def __init__(self) -> None:
        self.values: dict[str | None, int] = {None: 0}
        self.positions: list[int] = []
        self.codes: list[int] = []

    def labels(self, length: int) -> Labels:
        codes = np.zeros(length, np.int32)
        codes[self.positions] = self.codes
        return Labels(codes, tuple(self.values))


class TraitsBuilder:
    """Holds at most MAX_FIELDS fields of MAX_VALUES values each, whatever the tags are."""

    def __init__(self) -> None:
        self._rows: list[int] = []
        self._ids: list[str] = []
        self._fields: dict[str, _Field] = {}
        self._dropped: set[str] = set()

    def add(
        self, row: int, record_id: str, fields: Iterable[tuple[str, str | None]], tags: Mapping[str, str]
    ) -> None:
        for name, value in fields:
            if value:
                self._note(name, value)
        for key, value in tags.items():
            if not key.startswith(_OWN_PREFIX) or key in _TELLING_TAGS:
                self._note(TAG_PREFIX + key, value)
        self._rows.append(row)
        self._ids.append(record_id)

    def build(self) -> Traits:
        rows = np.array(self._rows, np.int64)
        labels = {name: field.labels(len(rows)) for name, field in self._fields.items()}
        return Traits(rows, Labels.of(self._ids), with_requested_models(labels)).take(np.argsort(rows))

    def _note(self, name: str, value: str) -> None:
        field = self._fields.get(name)
        if field is None:
            if name in self._dropped or (len(self._fields) >= MAX_FIELDS and name.startswith(TAG_PREFIX)):
                return
            field = self._fields[name] = _Field()
        field.positions.append(len(self._rows))
        field.codes.append(field.values.setdefault(value, len(field.values)))
        if len(field.values) > MAX_VALUES + 1:
            self._dropped.add(name)
            del self._fields[name]
