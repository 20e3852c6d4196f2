"""A cohort as columns of numbers: all that statistics need of its traces, and none of their text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.checks import TraceChecks, check_trace
from verdict.domain.cohorts.metrics import FACT_COLUMNS
from verdict.domain.ids import unit_key
from verdict.domain.times import to_micros
from verdict.domain.trace import Trace, unit_of

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Selection = Mask | NDArray[np.intp] | slice

# The column that is 1 for an agent run.
RUN_COLUMN = "is_run"


class Labels(Struct, frozen=True):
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

    def take(self, selection: Selection) -> "Labels":
        return Labels(self.codes[selection], self.values)

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> "Labels":
        codes: dict[str | None, int] = {}
        return cls(np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32), tuple(codes))

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        codes: dict[str | None, int] = {}
        recoded = [
            np.array([codes.setdefault(value, len(codes)) for value in part.values], np.int32)[part.codes]
            for part in parts
        ]
        return cls(np.concatenate(recoded), tuple(codes))


class Facts(Struct, frozen=True):
    """`rows` are the store's numbers for the traces and runs. NaN in a column is unknown or not eligible."""

    rows: Ints
    started_at: Ints
    units: Ints
    columns: Mapping[str, Floats]
    labels: Mapping[str, Labels] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, selection: Selection) -> "Facts":
        return Facts(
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

    def split(self, older_share: float) -> tuple["Facts", "Facts"]:
        """Older and newer. Traces and runs part at one moment, set by whichever has more conversations."""
        runs = self.runs()
        leading = runs if runs.any() and _distinct(self.units[runs]) > _distinct(self.units[~runs]) else ~runs
        order = np.lexsort((self.rows, self.started_at))
        places = np.flatnonzero(leading[order])
        older = places[int(len(places) * older_share)] if len(places) else 0
        return self.take(order[:older]), self.take(order[older:])

    def unit_count(self) -> int:
        return _distinct(self.units)

    @classmethod
    def joined(cls, parts: Sequence["Facts"]) -> "Facts":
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
            {name: Labels.joined([part.labels[name] for part in parts]) for name in labels},
        )

    @classmethod
    def of(cls, traces: Iterable[Trace]) -> "Facts":
        """The facts of traces that are in no store, numbered from 0."""
        builder = FactsBuilder(FACT_COLUMNS)
        builder.add([_row(number, trace, check_trace(trace)) for number, trace in enumerate(traces)])
        return builder.build()


def _distinct(numbers: Ints) -> int:
    # Sorting takes a fraction of the time and memory of the hash table in np.unique.
    return int(np.count_nonzero(np.diff(np.sort(numbers)))) + bool(len(numbers))


def _row(number: int, trace: Trace, checks: TraceChecks) -> tuple[Any, ...]:
    values = (getattr(checks if hasattr(checks, name) else trace, name) for name in FACT_COLUMNS)
    return number, to_micros(trace.started_at), unit_key(unit_of(trace)), *values


class FactsBuilder:
    """Takes rows of (row, started_at, unit, *columns, *labels) a batch at a time, and keeps only arrays."""

    def __init__(self, columns: Sequence[str], labels: Sequence[str] = ()) -> None:
        self._columns = columns
        self._codes: dict[str, dict[str | None, int]] = {name: {} for name in labels}
        # Single precision halves the memory, and seven digits are more than any measure here has.
        numbers: list[Any] = [np.int64] * 3 + [np.float32] * len(columns)
        self._types = numbers + [np.int32] * len(labels)
        self._row = np.dtype([("", kind) for kind in numbers + [object] * len(labels)])
        self._buffers = [bytearray() for _ in self._types]

    def add(self, rows: Sequence[Sequence[Any]]) -> Self:
        # Transposing with zip takes twice as long, and keeps the garbage collector busy.
        table = np.fromiter(map(tuple, rows), self._row, len(rows))
        columns: list[Any] = [table[name] for name in self._row.names or ()]
        for position, codes in enumerate(self._codes.values(), 3 + len(self._columns)):
            columns[position] = [codes.setdefault(value, len(codes)) for value in columns[position]]
        for buffer, column, kind in zip(self._buffers, columns, self._types, strict=True):
            buffer.extend(np.array(column, kind).data)
        return self

    def build(self) -> Facts:
        arrays = (
            np.frombuffer(buffer, kind) for buffer, kind in zip(self._buffers, self._types, strict=True)
        )
        return Facts(
            rows=next(arrays),
            started_at=next(arrays),
            units=next(arrays),
            columns={name: next(arrays) for name in self._columns},
            labels={name: Labels(next(arrays), tuple(codes)) for name, codes in self._codes.items()},
        )
