"""What a user can tell Verdict about a table."""

from typing import Literal

from msgspec import Struct

Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]


class TableOptions(Struct, frozen=True):
    """`columns` maps a field to a column, or to "" to leave it out. `scores` maps a dimension to a column."""

    columns: dict[str, str] = {}
    scores: dict[str, str] = {}
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    timezone: str = "UTC"
    encoding: str = "utf-8-sig"
    started_at: str | None = None
