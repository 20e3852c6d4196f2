"""When to try a failed request again, and how long to wait first."""

import math
import random
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from verdict.domain.errors import VerdictError


class RetryableError(VerdictError):
    """A failure that may pass. `wait_seconds` is how long the server asked the client to wait."""

    def __init__(self, message: str, wait_seconds: float | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.wait_seconds, self.status = wait_seconds, status


class Backoff(NamedTuple):
    """Waits, in seconds, that double from `first` up to `longest`."""

    first: float
    longest: float

    def after(self, failures: float) -> float:
        """The wait after this many failures in a row, counted from 1."""
        return min(self.first * math.pow(2, min(failures - 1, 64)), self.longest)

    def jittered(self, failures: float) -> float:
        """Between half of that wait and all of it, so that many clients do not return at once."""
        return self.after(failures) * random.uniform(0.5, 1)


def is_retryable(status: int | None) -> bool:
    """A timeout, a rate limit, or any server error but 501, which says that the feature is missing."""
    return status is not None and (status in (408, 429) or (500 <= status < 600 and status != 501))


def retry_after(headers: Mapping[str, str], *other_names: str) -> float | None:
    """The seconds that a reply asks the client to wait, given as a number, a Unix time or an HTTP date."""
    given = {name.lower(): value for name, value in headers.items()}
    for name in ("retry-after-ms", "retry-after", *map(str.lower, other_names)):
        if (seconds := _seconds(given.get(name, ""))) is not None:
            return max(0.0, seconds / 1000 if name.endswith("-ms") else seconds)
    return None


def _seconds(value: str) -> float | None:
    now = datetime.now(UTC).timestamp()
    try:
        number = float(value)
    except ValueError:
        try:
            date = parsedate_to_datetime(value)
        except (ValueError, OverflowError):
            return None
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    if not math.isfinite(number):
        return None
    # Nobody asks for a wait of decades.
    return number - now if number > now / 2 else number
