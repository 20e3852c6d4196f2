"""What a user can say about a source: a file's format, a table's options, and a query of a vendor's API."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.values import stable_id

VENDORS = ("langfuse", "langsmith", "datadog", "phoenix", "opik", "mlflow")

FILE_FORMATS = ("auto", "otlp", *VENDORS, "voice", "verdict", "table")

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]

UTF_8 = "utf-8-sig"
_LATE_SCORES = timedelta(days=7)


class TableOptions(Struct, frozen=True):
    """How to read a table. `columns` maps a field to a column, or to "" to leave it out.

    `scores` maps a dimension to a column.
    """

    columns: dict[str, str] = {}
    scores: dict[str, str] = {}
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    timezone: str = "UTC"
    encoding: str = UTF_8
    started_at: str | None = None


class VendorQuery(Struct, frozen=True, kw_only=True):
    """What to read from a vendor's API: the calls that started from `start` up to, but not including, `end`."""

    vendor: str
    base_url: str
    project: str | None = None
    start: datetime
    end: datetime
    page_size: int = 100
    timeout_seconds: float = 30

    def __post_init__(self) -> None:
        if self.start >= self.end:
            raise InputError("--from must be earlier than --to")

    @property
    def scores_end(self) -> datetime:
        """The end of the window for scores, which may come days after their calls."""
        return self.end + min(_LATE_SCORES, datetime.max.replace(tzinfo=self.end.tzinfo) - self.end)

    def reading(self, scope: str, account: str) -> str:
        """The key of this query's bookmark. Two imports with the same key can resume each other."""
        return stable_id(
            scope, account, self.vendor, self.base_url, self.project, self.start, self.end, self.page_size
        )
