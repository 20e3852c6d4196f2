"""What to read from a vendor's API."""

from datetime import datetime

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.ids import stable_id


class Query(Struct, frozen=True, kw_only=True):
    """Calls that started from `start` up to, but not including, `end`."""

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

    def reading(self, scope: str, account: str) -> str:
        """Equal for two runs of which one may resume the other."""
        return stable_id(
            scope, account, self.vendor, self.base_url, self.project, self.start, self.end, self.page_size
        )
