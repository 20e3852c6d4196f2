"""The periods that pages offer."""

from datetime import date

from verdict.domain.errors import InputError
from verdict.domain.filters import filter_pieces, parse_filter
from verdict.domain.usage import PERIOD_DAYS, Days

PERIODS: dict[str, int | None] = {**{str(days): days for days in PERIOD_DAYS}, "all": None}


def days_of(period: str) -> int | None:
    if period not in PERIODS:
        raise InputError(f"The period is one of: {', '.join(PERIODS)}")
    return PERIODS[period]


def recent_choices(query: str, today: date) -> list[tuple[str, str, bool]]:
    """Each period's label, the filter with its times replaced by that period, and whether that is the filter now."""
    pieces = filter_pieces(query)
    timed = [each for each in pieces if any(term.field == "started_at" for term in parse_filter(each).terms)]
    kept = [each for each in pieces if each not in timed]
    periods = {
        "Today": [Days(today, today).query],
        **{f"{days} days": Days.ending(today, days).query.split() for days in PERIOD_DAYS},
        "All time": [],
    }
    return [(label, " ".join(kept + terms), terms == timed) for label, terms in periods.items()]
