"""What a user can tell Verdict about a table."""

from typing import Literal

from msgspec import Struct

Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]

UTF_8 = "utf-8-sig"


class TableOptions(Struct, frozen=True):
    """`columns` maps a field to a column, or to "" to leave it out. `scores` maps a dimension to a column."""

    columns: dict[str, str] = {}
    scores: dict[str, str] = {}
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    timezone: str = "UTC"
    encoding: str = UTF_8
    started_at: str | None = None
