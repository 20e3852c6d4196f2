"""The thumbs that the demo's customers give."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from random import Random

from verdict.app.demo import script
from verdict.app.demo.traffic import BAD_RELEASE
from verdict.domain.ingest.records import Record
from verdict.domain.scores.score import Score
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.model import RELEASE_TAG, Trace

_RATED_SHARE = 0.3
# Mean hours until a thumb is given.
_THANKS_AFTER, _COMPLAINT_AFTER = 6, 1


def feedback(records: Iterable[Record], end: datetime) -> Iterator[Score]:
    """The thumbs that these calls got before `end`. Complaints come sooner than thanks."""
    for call in records:
        if not isinstance(call, Trace) or not call.response_redacted:
            continue
        random = Random(call.trace_id)
        chance, comment = _complaint(call)
        is_rated, helpful = random.random() < _RATED_SHARE, random.random() >= chance
        hours = random.expovariate(1 / (_THANKS_AFTER if helpful else _COMPLAINT_AFTER))
        if is_rated and (at := call.started_at + timedelta(hours=hours)) < end:
            yield Score(
                "helpful", helpful, call.trace_id, comment=None if helpful else comment, created_at=at
            )


def _complaint(call: Trace) -> tuple[float, str]:
    """How likely a rating of this call is a thumb down, and what it says."""
    if call.response_redacted in script.REFUSALS:
        return 0.9, "It would not help with a simple question"
    if check_trace(call).truncated:
        return 0.8, "The answer stops in the middle"
    return (
        (0.16, "Slow, and it did not solve it")
        if call.tags[RELEASE_TAG] == BAD_RELEASE
        else (0.06, "Not what I asked")
    )
