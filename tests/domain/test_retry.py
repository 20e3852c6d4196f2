from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from verdict.domain.retry import Backoff, is_retryable, retry_after


def test_waits_double_up_to_the_longest():
    backoff = Backoff(0.5, 3)
    assert [backoff.after(failures) for failures in (1, 2, 3, 4, 10**6)] == [0.5, 1, 2, 3, 3]
    assert all(1 <= backoff.jittered(3) <= 2 for _ in range(100))


def test_every_server_error_but_501_is_retryable():
    assert all(map(is_retryable, (408, 429, 500, 502, 520, 529, 599)))
    assert not any(map(is_retryable, (None, 200, 400, 401, 404, 422, 501)))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "1.5"}, 1.5),
        ({"Retry-After": "7", "Retry-After-Ms": "250"}, 0.25),
        ({"Retry-After": "-3"}, 0),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": "soon", "X-RateLimit-Reset": "12"}, 12),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
    ],
)
def test_the_wait_that_a_server_asks_for(headers, seconds):
    assert retry_after(headers, "X-RateLimit-Reset") == seconds


def test_a_time_is_read_as_the_wait_until_then():
    then = datetime.now(UTC) + timedelta(days=1)
    for value in (format_datetime(then, usegmt=True), str(then.timestamp())):
        assert retry_after({"Retry-After": value}) == pytest.approx(86_400, rel=0.01)
