"""The periods that the overview and the report offer."""

from verdict.domain.errors import InputError
from verdict.domain.usage import PERIOD_DAYS

PERIODS: dict[str, int | None] = {**{str(days): days for days in PERIOD_DAYS}, "all": None}


def days_of(period: str) -> int | None:
    if period not in PERIODS:
        raise InputError(f"The period is one of: {', '.join(PERIODS)}")
    return PERIODS[period]
