"""Requests and sessions in the shapes that pages show. Their totals cover all of their calls."""

from datetime import datetime, timedelta

from msgspec import Struct

from verdict.domain.aggregates import Usage
from verdict.domain.scores.score import Score
from verdict.domain.traces.exchanges import Exchange


class RequestRow(Struct, frozen=True):
    """The spans and calls that share a request's ID. It may have only spans, or only calls.

    `name` is its outermost span's. The previews are of its first question and its last answer.
    `tags` are those that all its calls have.
    """

    request_id: str
    name: str | None
    started_at: datetime
    duration_ms: float | None
    usage: Usage
    spans: int
    failed_spans: int
    session_id: str | None
    user_id_hash: str | None
    agent_run_id: str | None
    prompt_preview: str | None
    response_preview: str | None
    tags: dict[str, str]


class SessionRow(Struct, frozen=True):
    """The calls that share a session's ID. `user_id_hash` is None unless it has exactly one user."""

    session_id: str
    started_at: datetime
    last_call_at: datetime
    duration: timedelta | None
    usage: Usage
    requests: int
    agent_runs: int
    users: int
    user_id_hash: str | None
    prompt_preview: str | None
    response_preview: str | None
    tags: dict[str, str]


class SessionCall(Struct, frozen=True):
    """A call in a transcript. `scores` are its own, and its request's or run's if it is their last call shown."""

    exchange: Exchange
    scores: list[Score]
