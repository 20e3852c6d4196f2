"""A comparison of more calls than are held at once gives the figures of one that holds them all."""

import random
import tempfile
from contextlib import contextmanager
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT, trace
from verdict.adapters.spill import Spilled
from verdict.adapters.sql.drivers import postgres, sqlite
from verdict.app.drift import compare
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift import parts
from verdict.domain.errors import InputError
from verdict.domain.scores.score import Score
from verdict.domain.traces.model import SpanRecord
from verdict.domain.values import utc_now

CALLS = 1500


def records():
    """Errors rise for one plan, and one call in ten has a score, which falls. Many calls share their time."""
    rng = random.Random(5)
    for number in range(CALLS):
        late, plan = number >= 0.8 * CALLS, rng.choice(("free", "pro", "pro", None))
        failed = rng.random() < (0.7 if late and plan == "free" else 0.02)
        model = rng.choice(("gpt-4o", "mini"))
        yield trace(
            number,
            started_at=START + timedelta(minutes=number // 7),
            tags={"release": "v2" if late else "v1", **({"plan": plan} if plan else {})},
            session_id=rng.choice((None, f"s{number // 9}", f"long{rng.randrange(40)}")),
            request_model=model,
            response_model=None if failed else f"{model}-2024-08-06",
            error="boom" if failed else None,
            latency_ms=rng.choice((None, *(rng.lognormvariate(6, 1) for _ in range(5)))),
            output_tokens=rng.randrange(20),
        )
        if number % 15 == 0 or (late and number % 6 == 0):
            yield Score("helpful", rng.random() < (0.2 if late else 0.95), trace_id=f"t{number}")
    yield trace(CALLS, started_at=utc_now() + timedelta(days=400))


@contextmanager
def in_parts(sampled=10**6):
    with pytest.MonkeyPatch.context() as patch:
        for module in (parts, compare):
            patch.setattr(module, "MOST_HELD", 400)
        for driver in (sqlite, postgres):
            patch.setattr(driver, "STREAM_ROWS", 150)
        patch.setattr(parts, "MOST_SAMPLED", sampled)
        patch.setattr(parts, "_PARTS", 5)
        yield


def figures(comparison):
    """The answers that are read, and so the examples, are drawn by position."""
    return replace(
        comparison, cells=[replace(cell, explanation=None) for cell in comparison.cells], differences=[]
    )


@pytest.fixture
async def compared(store, ingest):
    await ingest.store(records(), TENANT)
    return store.compare


async def test_every_figure_is_the_same(compared):
    for request in (
        CompareRequest(),
        CompareRequest(group_by="tags.plan", reference_ratio=0.7),
        CompareRequest(group_by="provider_model"),
        CompareRequest(reference="tags.release=v1", current="tags.release=v2", where="model=mini-2024-08-06"),
    ):
        whole = await compared.run(TENANT, request)
        with in_parts():
            assert len((await compared.read(TENANT, request, None)).parts) > 1
            assert figures(await compared.run(TENANT, request)) == figures(whole)
        assert whole.cells
        assert whole.warnings
        assert "score.helpful" in {each.metric for each in (*whole.cells, *whole.untested)}


async def test_a_thin_sample_still_confirms_and_explains_a_common_metric_and_a_rare_one(compared):
    whole = await compared.run(TENANT, CompareRequest())
    with in_parts(sampled=250):
        found = await compared.run(TENANT, CompareRequest())
    assert figures(found) == figures(whole)
    alerts = {cell.metric: cell.explanation for cell in found.cells if cell.severity == "alert"}
    assert alerts.keys() == {"provider_error", "score.helpful"}
    assert alerts["provider_error"].segment.value == "free"
    assert alerts["provider_error"].sampled
    assert alerts["score.helpful"].before_n + alerts["score.helpful"].after_n == 140


async def test_sides_that_overlap_are_refused_with_their_count(compared):
    with in_parts(), pytest.raises(InputError, match="300 traces match both"):
        await compared.run(TENANT, CompareRequest(reference="tags.release=v1|v2", current="tags.release=v2"))


def test_no_room_for_the_parts_names_the_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(InputError, match="TMPDIR"):
        Spilled([1])


async def test_scored_requests_without_a_call_join_the_side_that_is_nearer_in_any_part(store, ingest):
    """The current side is two conversations, and the part with the longer does not show when that side began."""
    calls = [trace(n, session_id=None if n < 400 else "early" if n < 420 else "late") for n in range(500)]
    spans = [
        SpanRecord(f"q{n}", "cached", request_id=f"q{n}", started_at=START + timedelta(minutes=n))
        for n in range(360, 440)
    ]
    await ingest.store([*calls, *spans], TENANT)
    await ingest.store([Score("helpful", True, request_id=each.request_id) for each in spans], TENANT)
    with in_parts():
        found = await store.compare.run(TENANT, CompareRequest())
    (cell,) = (each for each in found.cells if each.metric == "score.helpful")
    assert (cell.reference_n, cell.current_n) == (40, 40)
