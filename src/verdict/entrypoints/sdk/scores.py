"""`verdict.score`, which records what someone thinks of an answer."""

from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from verdict.domain.errors import InputError
from verdict.domain.scores.score import APP_SOURCE, Score, Target, check_score
from verdict.entrypoints.sdk.agents.blocks import open_scopes
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.entrypoints.sdk.spans import current_span


def score(
    name: str,
    value: bool | float | str,
    *,
    trace_id: str | None = None,
    request_id: str | None = None,
    run_id: str | None = None,
    session_id: str | None = None,
    source: str = APP_SOURCE,
    comment: str | None = None,
) -> None:
    """Scores a call, a request, an agent run or a session with a flag, a number or a short category.

    With no ID, it scores the run that is open, or else the request. It never raises: a bad score is a warning.
    """
    if (recorder := get_recorder()) is None:
        return
    try:
        ids = zip(Target, (trace_id, request_id, run_id, session_id), strict=True)
        target: dict[str, Any] = {
            kind.value: str(each) if isinstance(each, UUID | int) else each
            for kind, each in ids
            if each is not None
        }
        kept = comment if recorder.settings.capture_content else None
        made = Score(
            _plain(name), _plain(value), **(target or _open_target()), source=_plain(source), comment=kept
        )
        check_score(made)
    except Exception as error:
        recorder.metrics.attempted(1)
        recorder.metrics.rejected(error)
    else:
        recorder.record(made)


def _open_target() -> dict[str, Any]:
    if scope := next(open_scopes(), None):
        return {"run_id": scope._stream.run.run_id}
    if span := current_span():
        return {"request_id": span.request_id}
    raise InputError(f"No request or run is open. Name the score's target with one of {', '.join(Target)}")


def _plain(value: Any) -> Any:
    """An enum's member, a Decimal or a NumPy scalar as the built-in value."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal):
        return float(value)
    return value.item() if getattr(value, "shape", None) == () else value
