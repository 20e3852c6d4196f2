"""Calls and runs as columns: numbers for the metrics, and attributes such as the model for grouping."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain.drift.model import FACT_COLUMNS, RUN_METRICS
from verdict.domain.errors import InputError
from verdict.domain.traces.checks import TraceChecks, check_trace
from verdict.domain.traces.filters import PROVIDER_MODEL, TAG_PREFIX, TEXT_FIELDS, Filter, term_text
from verdict.domain.traces.model import (
    AGENT_VERSION_TAG,
    INTENT_TAG,
    PROMPT_VERSION_TAG,
    WORKLOAD_TAG,
    Trace,
    unit_of,
)
from verdict.domain.values import to_micros, unit_key

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Selection = Mask | NDArray[np.integer[Any]] | slice
Key = TypeVar("Key", bound=Hashable)

# The column that is 1 for an agent run.
RUN_COLUMN = "is_run"


class LabelColumn(Struct, frozen=True):
    """A column of few distinct texts, such as the model, as positions in `values`."""

    codes: NDArray[np.int32]
    values: tuple[str | None, ...]

    def positions(self) -> Iterator[tuple[str | None, NDArray[np.intp]]]:
        """Each value that occurs, with the rows that have it."""
        order = np.argsort(self.codes, kind="stable")
        codes, starts = np.unique(self.codes[order], return_index=True)
        for code, rows in zip(codes, np.split(order, starts[1:]), strict=False):
            yield self.values[code], rows

    def having(self, value: str | None) -> Mask:
        return np.asarray(self.codes == (self.values.index(value) if value in self.values else -1))

    def take(self, selection: Selection) -> "LabelColumn":
        return LabelColumn(self.codes[selection], self.values)

    def mapped(self, change: Callable[[str], str | None]) -> "LabelColumn":
        """With each text changed. Texts that become the same are then one value."""
        return LabelColumn.of(value and change(value) for value in self.values).take(self.codes)

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> "LabelColumn":
        codes: dict[str | None, int] = {}
        return cls(np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32), tuple(codes))

    @classmethod
    def joined(cls, parts: Sequence["LabelColumn"]) -> "LabelColumn":
        codes: dict[str | None, int] = {}
        recoded = [
            np.array([codes.setdefault(value, len(codes)) for value in part.values], np.int32)[part.codes]
            for part in parts
        ]
        return cls(np.concatenate(recoded), tuple(codes))


def numbered(keys: Iterable[Key]) -> tuple[Ints, list[Key]]:
    """Each key's position among the distinct keys, and those in the order in which they first occur."""
    numbers: dict[Key, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64), list(numbers)


def combinations(labels: Iterable[LabelColumn], length: int) -> Ints:
    """For each row a number from 0, which rows share if all of their labels are the same."""
    codes = np.zeros(length, np.int64)
    for each in labels:
        if len(each.values) > 1:
            codes = np.unique(codes * len(each.values) + each.codes, return_inverse=True)[1]
    return codes


class MetricFrame(Struct, frozen=True):
    """`rows` are the store's numbers for the traces and runs. NaN in a column is unknown or not eligible."""

    rows: Ints
    started_at: Ints
    units: Ints
    columns: Mapping[str, Floats]
    labels: Mapping[str, LabelColumn] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, selection: Selection) -> "MetricFrame":
        return MetricFrame(
            self.rows[selection],
            self.started_at[selection],
            self.units[selection],
            {name: column[selection] for name, column in self.columns.items()},
            {name: each.take(selection) for name, each in self.labels.items()},
        )

    def column(self, name: str) -> Floats:
        return self.columns[name] if name in self.columns else np.full(len(self), np.nan, np.float32)

    def runs(self) -> Mask:
        """Which rows are agent runs. The others are traces."""
        return self.column(RUN_COLUMN) > 0

    def split(self, older_share: float) -> "Sides":
        """Older and newer."""
        return self.split_at(first_newer(lambda: [self], older_share))

    def split_at(self, first: tuple[int, int]) -> "Sides":
        """Before a time and a row, and from there on."""
        time, row = first
        older = np.count_nonzero(self.started_at < time) + np.count_nonzero(
            self.rows[self.started_at == time] < row
        )
        order = _time_order(self.rows, self.started_at)
        if order is None:
            return self.take(slice(older)), self.take(slice(older, None))
        return self.take(order[:older]), self.take(order[older:])

    def unit_count(self) -> int:
        return len(distinct(self.units))

    @classmethod
    def joined(cls, parts: Sequence["MetricFrame"]) -> "MetricFrame":
        """The parts in order. They need not have the same columns, and only shared labels are kept."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        names = dict.fromkeys(name for part in parts for name in part.columns)
        labels = [name for name in parts[0].labels if all(name in part.labels for part in parts)]
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.started_at for part in parts]),
            np.concatenate([part.units for part in parts]),
            {name: np.concatenate([part.column(name) for part in parts]) for name in names},
            {name: LabelColumn.joined([part.labels[name] for part in parts]) for name in labels},
        )

    @classmethod
    def of(cls, traces: Iterable[Trace]) -> "MetricFrame":
        """The frame of traces that are in no store, numbered from 0."""
        builder = MetricFrameBuilder(FACT_COLUMNS)
        builder.add([_row(number, trace, check_trace(trace)) for number, trace in enumerate(traces)])
        return builder.build()


Sides = tuple[MetricFrame, MetricFrame]


def first_newer(parts: Callable[[], Iterable[MetricFrame]], older_share: float) -> tuple[int, int]:
    """The time and row at which the newer side begins.

    The share is of the traces or of the runs, whichever have more conversations.
    """
    by_runs, size = False, sum(map(len, parts()))
    if any(part.runs().any() for part in parts()):
        by_runs = (
            sum(
                len(distinct(each.units[each.runs()])) - len(distinct(each.units[~each.runs()]))
                for each in parts()
            )
            > 0
        )
    times, filled = np.empty(size, np.int64), 0
    for part in parts():
        own = part.started_at[part.runs() == by_runs]
        times[filled : (filled := filled + len(own))] = own
    if not filled:
        return 0, 0
    times, older = times[:filled], int(filled * older_share)
    times.partition(older)
    tied = [each.rows[(each.started_at == times[older]) & (each.runs() == by_runs)] for each in parts()]
    return int(times[older]), int(
        np.sort(np.concatenate(tied))[older - np.count_nonzero(times < times[older])]
    )


def shuffled(rows: Ints) -> NDArray[np.uint64]:
    """A fixed random draw for each row, from multiplying by 2⁶⁴ over the golden ratio."""
    return rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def _time_order(rows: Ints, started_at: Ints) -> NDArray[np.intp] | None:
    """None if they are in order already, so that nothing need be copied."""
    ties = np.flatnonzero(started_at[1:] <= started_at[:-1])
    in_order = (started_at[ties + 1] == started_at[ties]) & (rows[ties + 1] >= rows[ties])
    return None if in_order.all() else np.lexsort((rows, started_at))


def distinct(numbers: Ints) -> Ints:
    """Like np.unique, whose hash table takes several times the time and memory of sorting."""
    ordered = np.sort(numbers)
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def _row(number: int, trace: Trace, checks: TraceChecks) -> tuple[Any, ...]:
    values = (getattr(checks if hasattr(checks, name) else trace, name) for name in FACT_COLUMNS)
    return number, to_micros(trace.started_at), unit_key(unit_of(trace)), *values


class MetricFrameBuilder:
    """Takes rows of (row, started_at, unit, *columns, *labels) a batch at a time, and keeps only arrays."""

    def __init__(self, columns: Sequence[str], labels: Sequence[str] = ()) -> None:
        self._columns = columns
        self._codes: dict[str, dict[str | None, int]] = {name: {} for name in labels}
        # Single precision halves the memory, and seven digits are more than any measure here has.
        numbers: list[Any] = [np.int64] * 3 + [np.float32] * len(columns)
        self._types = numbers + [np.int32] * len(labels)
        self._row = np.dtype([("", kind) for kind in numbers + [object] * len(labels)])
        self._buffers = [bytearray() for _ in self._types]
        self.length = 0

    def add(self, rows: Sequence[Sequence[Any]]) -> Self:
        # Transposing with zip takes twice as long, and keeps the garbage collector busy.
        table = np.fromiter(map(tuple, rows), self._row, len(rows))
        columns: list[Any] = [table[name] for name in self._row.names or ()]
        for position, codes in enumerate(self._codes.values(), 3 + len(self._columns)):
            columns[position] = [codes.setdefault(value, len(codes)) for value in columns[position]]
        self._append(columns)
        return self

    def extend(self, frames: Iterable[MetricFrame]) -> None:
        """Takes frames that have the same columns and labels."""
        for frame in frames:
            columns: list[Any] = [frame.rows, frame.started_at, frame.units]
            columns += [frame.columns[name] for name in self._columns]
            for name, codes in self._codes.items():
                own = frame.labels[name]
                recoded = [codes.setdefault(value, len(codes)) for value in own.values]
                columns.append(np.array(recoded, np.int32)[own.codes] if len(codes) > 1 else ())
            self._append(columns)

    def _append(self, columns: Sequence[Any]) -> None:
        sizes = [None] * (3 + len(self._columns)) + [len(codes) for codes in self._codes.values()]
        for buffer, column, kind, size in zip(self._buffers, columns, self._types, sizes, strict=True):
            # A label takes no memory until it has a second value.
            if size is None or size > 1:
                if not buffer:
                    buffer.extend(bytes(self.length * np.dtype(kind).itemsize))
                buffer.extend(np.ascontiguousarray(column, kind).data)
        self.length += len(columns[0])

    def build(self) -> MetricFrame:
        arrays = (
            np.frombuffer(buffer, kind) if buffer else np.broadcast_to(kind(0), self.length)
            for buffer, kind in zip(self._buffers, self._types, strict=True)
        )
        return MetricFrame(
            rows=next(arrays),
            started_at=next(arrays),
            units=next(arrays),
            columns={name: next(arrays) for name in self._columns},
            labels={name: LabelColumn(next(arrays), tuple(codes)) for name, codes in self._codes.items()},
        )

    def build_in_order(self, *, by_time: bool) -> MetricFrame:
        """The same frame whatever order the rows came in: by their numbers, or by time and then number."""
        frame = self.build()
        order = _time_order(frame.rows, frame.started_at if by_time else frame.rows)
        for buffer, kind in zip(self._buffers, self._types, strict=True):
            if buffer and order is not None:
                # In place, so that the frame is never held twice.
                column: NDArray[Any] = np.frombuffer(buffer, kind)
                column[:] = column[order]
        return replace(
            frame, labels={name: _renumbered(each, frame.rows) for name, each in frame.labels.items()}
        )


def _renumbered(labels: LabelColumn, rows: Ints) -> LabelColumn:
    """With only the values that occur, in the order of their first rows. The codes change in place."""
    if len(labels.values) < 2:
        return labels
    never = np.iinfo(np.int64).max
    first = np.full(len(labels.values), never)
    np.minimum.at(first, labels.codes, rows)
    order = np.argsort(first)
    labels.codes[:] = np.argsort(order).astype(np.int32)[labels.codes]
    return LabelColumn(labels.codes, tuple(labels.values[code] for code in order if first[code] != never))


# The columns of a frame, and the fields of RunCounts that fill them.
RUN_COUNTS = {
    **{metric.name: field for field, metric in RUN_METRICS.items()},
    **{metric.out_of: metric.out_of for metric in RUN_METRICS.values() if metric.out_of},
}


MODEL_FIELDS = ("model", "request_model", "response_model")

_DATE = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d{4})$")


def undated(name: str) -> str:
    return _DATE.sub("", name)


def with_snapshots_joined(names: Collection[str]) -> dict[str, str]:
    """What to list each model under: its undated name, if calls are stored under that too, as failed ones are."""
    return {name: undated(name) if undated(name) in names else name for name in names}


def with_requested_models(labels: Mapping[str, LabelColumn]) -> Mapping[str, LabelColumn]:
    """Some sources keep the name asked for only when a call fails, which makes that name seem to fail always."""
    asked, answered = labels.get("request_model"), labels.get("response_model")
    if not (asked and answered):
        return labels
    own = {name: code for code, name in enumerate(asked.values)}
    likely = np.array([own.get(name, own.get(undated(name or ""), own[None])) for name in answered.values])
    codes = np.where(asked.having(None), likely[answered.codes], asked.codes).astype(np.int32)
    return {**labels, "request_model": LabelColumn(codes, asked.values)}


def with_likely_snapshots(models: LabelColumn, failed: Mask) -> LabelColumn:
    """Where only failed calls have a model's undated name, each gets the snapshot that last answered."""
    codes = models.codes.copy()
    for name in filter(None, models.values):
        kin = np.array([each not in (None, name) and undated(each or "") == name for each in models.values])
        if kin.any() and failed[own := np.flatnonzero(models.having(name))].all():
            answered = np.flatnonzero(kin[models.codes] & ~failed)
            if len(answered):
                codes[own] = codes[answered[np.maximum(np.searchsorted(answered, own) - 1, 0)]]
    return LabelColumn(codes, models.values)


def named_models(where: Filter) -> list[str]:
    terms = (term for term in where.terms if term.field in MODEL_FIELDS and term.operator == "=")
    return [value for term in terms for value in term.values if isinstance(value, str)]


def for_any_model(where: Filter) -> Filter:
    terms = tuple(term for term in where.terms if term.field not in MODEL_FIELDS or term.operator != "=")
    return Filter(terms, where.searches)


def left_out_warnings(named: list[str], left_out: LabelColumn) -> Iterator[str]:
    """`left_out` has the models of the calls that are on neither side."""
    counts = {name: len(rows) for name, rows in left_out.positions() if name}
    for model in named:
        if kin := [name for name in counts if model in (name, undated(name)) or name == undated(model)]:
            names = (term_text("model", name).removeprefix("model=") for name in dict.fromkeys([model, *kin]))
            yield (
                f"The filter for {model} leaves out {sum(counts[name] for name in kin):,} of its calls, as failed "
                f"and answered calls name a model differently. Use 'model={'|'.join(names)}'"
            )


# Read with the attributes, but an outcome and so no explanation.
_FAILED = "provider_error"
# It stands in for the prompt's version where a call has none, as when its text is not captured.
_FINGERPRINT = "system_prompt_fingerprint"
TRACE_ATTRIBUTES = (
    *("response_model", "request_model", "provider", "service_name", "environment", "operation"),
    *("step", "cluster_id", "prompt_version", _FINGERPRINT, _FAILED),
)
RUN_ATTRIBUTES = (
    TAG_PREFIX + AGENT_VERSION_TAG,
    "agent_name",
    "configuration_fingerprint",
    *TRACE_ATTRIBUTES,
)
# A field with more values than this is an identifier, and explains nothing.
MAX_VALUES = 250
MAX_FIELDS = 64

# Verdict's other tags record how a call went or where it was read from.
_OWN_PREFIX = "verdict."
_TELLING_TAGS = (AGENT_VERSION_TAG, INTENT_TAG, WORKLOAD_TAG)


class AttributeFrame(Struct, frozen=True):
    """`ids` are those of the traces or runs at `rows`. `names` are what people call the clusters."""

    rows: Ints
    ids: LabelColumn
    labels: Mapping[str, LabelColumn]
    names: Mapping[str, str] = {}

    def take(self, selection: Selection) -> "AttributeFrame":
        labels = {field: each.take(selection) for field, each in self.labels.items()}
        return AttributeFrame(self.rows[selection], self.ids.take(selection), labels, self.names)


class _Field:
    def __init__(self) -> None:
        self.values: dict[str | None, int] = {None: 0}
        self.positions: list[int] = []
        self.codes: list[int] = []

    def labels(self, length: int) -> LabelColumn:
        codes = np.zeros(length, np.int32)
        codes[self.positions] = self.codes
        return LabelColumn(codes, tuple(self.values))


class AttributeFrameBuilder:
    """Holds at most MAX_FIELDS fields of MAX_VALUES values each, whatever the tags are."""

    def __init__(self) -> None:
        self._rows: list[int] = []
        self._ids: list[str] = []
        self._fields: dict[str, _Field] = {}
        self._dropped: set[str] = set()

    def add(
        self, row: int, record_id: str, fields: Iterable[tuple[str, str | None]], tags: Mapping[str, str]
    ) -> None:
        known = {name: value for name, value in fields if value}
        for name, value in known.items():
            if name != _FINGERPRINT or "prompt_version" not in known:
                self._note(name, value)
        for key, value in tags.items():
            if key in _TELLING_TAGS or not (key.startswith(_OWN_PREFIX) or key == PROMPT_VERSION_TAG):
                self._note(TAG_PREFIX + key, value)
        self._rows.append(row)
        self._ids.append(record_id)

    def build(self) -> AttributeFrame:
        rows = np.array(self._rows, np.int64)
        labels = {name: field.labels(len(rows)) for name, field in self._fields.items()}
        frame = AttributeFrame(rows, LabelColumn.of(self._ids), labels).take(np.argsort(rows))
        labels = dict(frame.labels)
        if failures := labels.pop(_FAILED, None):
            for field in labels.keys() & {"request_model", "response_model"}:
                labels[field] = with_likely_snapshots(labels[field], ~failures.having(None))
        return AttributeFrame(frame.rows, frame.ids, with_requested_models(labels))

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


def grouping_field(name: str | None) -> str | None:
    """The label that a `group_by` value stands for."""
    if name in (None, "", "none"):
        return None
    if name == "cluster":
        return "cluster_id"
    if name in (PROVIDER_MODEL, *TEXT_FIELDS) or (name and name.startswith(TAG_PREFIX)):
        return name
    raise InputError(
        f"Cannot group by {name!r}. Use provider_model, cluster, tags.NAME or a text field such as service_name"
    )
