"""Which call a table's row is, whatever time zone and mapping the table is read with."""

import sqlite3
from contextlib import suppress
from datetime import UTC, datetime, timezone
from functools import partial
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.table.cells import Spelling, content
from verdict.adapters.importers.table.columns import Layout, field_named, lay_out
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import RowIdentity
from verdict.domain.traces.filters import TIME_FIELDS
from verdict.domain.values import stable_id, unit_key

_DATING = (*TIME_FIELDS, "time_of_day")


class ContentIds:
    """Makes an ID from a row's content and how often that has occurred.

    So identical rows are separate calls, and the same file under another name is the same calls.
    """

    def __init__(self, scope: str = "") -> None:
        self._scope = scope
        # A private database that spills to a temporary file, so memory does not grow with the input.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (content TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")

    def next_id(self, content: str) -> str:
        return stable_id(self._scope, content, self.occurrence(content))

    def occurrence(self, content: str) -> int:
        """1 the first time that this content is seen, then 2, and so on."""
        counted = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times"
        return int(self._seen.execute(counted, (stable_id(content),)).fetchone()[0])

    def close(self) -> None:
        self._seen.close()


def with_time_of_day(cells: dict[str, Any], fields: dict[str, str]) -> dict[str, Any]:
    """The row with its date and its time of day in one cell."""
    if "time_of_day" not in fields:
        return cells
    when = f"{cells.get(fields['started_at']) or ''} {cells.get(fields['time_of_day']) or ''}"
    return {**cells, fields["started_at"]: when, fields["time_of_day"]: None}


class _Reading:
    """The IDs that rows get when their times are read from these columns in this zone."""

    def __init__(
        self, fields: dict[str, str], spelling: Spelling, started_at: str | None, scope: str
    ) -> None:
        self._fields, self._spelling, self._started_at, self._scope = fields, spelling, started_at, scope
        self._times = [column for field, column in fields.items() if field in TIME_FIELDS]
        self.counts = ContentIds(scope)

    def next_id(self, cells: dict[str, Any]) -> tuple[str, int, datetime]:
        """The row's ID, with how often it has occurred. Raises ValueError if it has no time in this reading."""
        dated, started_at = self._dated(cells, self._spelling)
        occurrence = self.counts.occurrence(dated)
        return stable_id(self._scope, dated, occurrence), occurrence, started_at

    def id_at(self, cells: dict[str, Any], occurrence: int, read_as: datetime, instant: datetime) -> str:
        """The row's ID in the zone that turns its time from `read_as` into `instant`."""
        dated, _ = self._dated(cells, replace(self._spelling, zone=timezone(read_as - instant)))
        return stable_id(self._scope, dated, occurrence)

    def _dated(self, cells: dict[str, Any], spelling: Spelling) -> tuple[str, datetime]:
        cells = with_time_of_day(cells, self._fields)
        started_at = spelling.value("started_at", cells.get(self._fields.get("started_at", "")))
        started_at = started_at or spelling.time(self._started_at or "")
        return content(cells, spelling, self._times) + str(started_at), started_at


class RowIdentities:
    """A row's ID comes from its values with times read as UTC, so saving the file in another way keeps it.

    Its key comes from its cells as written, so reading the file in another way keeps that.
    Scores are left out of the key, so that they can be added to the file or corrected.
    """

    def __init__(
        self, header: list[str], layout: Layout, spelling: Spelling, options: TableOptions, scope: str
    ) -> None:
        self._scope = scope
        self._mapped = frozenset(field_named(field) for field, column in options.columns.items() if column)
        layouts = [layout]
        with suppress(InputError):
            layouts.append(lay_out(header, TableOptions(started_at=options.started_at)))
        # Version 0.1.0 made IDs in the given zone. It may also have read the table without these options.
        readings = dict.fromkeys(
            (tuple((field, each.fields[field]) for field in _DATING if field in each.fields), zone)
            for each in layouts
            for zone in (UTC, spelling.zone)
        )
        self._own, *self._former = (
            _Reading(dict(fields), replace(spelling, zone=zone), options.started_at, scope)
            for fields, zone in readings
        )
        # Without a response, the score may be all that tells two calls apart.
        self._scores = set(layout.scores.values()) if "response_redacted" in layout.fields else set()

    def is_repeated(self, tenant_id: str | None, trace_id: str) -> bool:
        return self._own.counts.occurrence(f"{tenant_id}/{trace_id}") > 1

    def identify(
        self, cells: dict[str, Any], trace_id: str | None, is_dated: bool
    ) -> tuple[str, RowIdentity]:
        """The row's own `trace_id` or a made one, and its identity. Raises ValueError for a time out of range."""
        former = self._former
        if trace_id:
            former = [self._own, *former] if "trace_id" in self._mapped else []
        former_ids = []
        for reading in former:
            with suppress(ValueError):
                former_ids.append(reading.next_id(cells)[0])
        has_own_id, occurrence, clock_time, id_at = bool(trace_id), 1, None, None
        if not trace_id:
            trace_id, occurrence, clock_time = self._own.next_id(cells)
            id_at = partial(self._own.id_at, cells, occurrence, clock_time)
        written = repr(sorted(item for item in cells.items() if item[0] not in self._scores))
        if self._scores:
            occurrence = self._own.counts.occurrence(written)
        key = unit_key(f"{self._scope}/{written}/{occurrence}")
        return trace_id, RowIdentity(
            key, is_dated, tuple(former_ids), self._mapped, has_own_id, clock_time, id_at
        )

    def close(self) -> None:
        for reading in (self._own, *self._former):
            reading.counts.close()
