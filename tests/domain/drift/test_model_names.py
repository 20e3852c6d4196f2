import pytest

from tests.support.records import TENANT, trace
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift.figures import within
from verdict.domain.drift.model import TrafficSegment
from verdict.domain.traces.filters import Filter, parse_filter

SNAPSHOT = "gpt-4o-2024-08-06"


def calls(asked="gpt-4o", *, keeps_request=True):
    """Failures, which have no response model, rise from 2% to 25% in the last fifth."""
    for n in range(1000):
        if n % (4 if n >= 800 else 50) == 0:
            yield trace(n, request_model=asked, error="overloaded", response_redacted=None)
        else:
            yield trace(n, request_model=asked if keeps_request else None, response_model=SNAPSHOT)


async def errors(store, **request):
    comparison = await store.compare.run(TENANT, CompareRequest(**request))
    return [cell for cell in comparison.changes if cell.metric == "provider_error"]


async def test_failed_calls_stay_in_their_models_group(store, ingest):
    await ingest.store(list(calls()))
    (cell,) = await errors(store, group_by="provider_model")
    assert (cell.group_id, cell.reference_value, cell.current_value) == ("openai/gpt-4o", 0.02, 0.25)


@pytest.mark.parametrize("asked", ["gpt-4o", SNAPSHOT])
async def test_a_name_that_only_failed_calls_have_explains_nothing(store, ingest, asked):
    await ingest.store(list(calls(asked, keeps_request=False)))
    (cell,) = await errors(store)
    assert (cell.explanation.kind, cell.explanation.segment, cell.explanation.coincided) == (
        "within",
        None,
        [],
    )


@pytest.mark.parametrize(
    ("where", "left_out"),
    [
        ("model=gpt-4o", 934),
        (f"model={SNAPSHOT}", 66),
        (f"model=gpt-4o|{SNAPSHOT}", None),
        ("request_model=gpt-4o", None),
        ("model=gpt-4o-mini", None),
    ],
)
async def test_a_filter_that_parts_failed_from_answered_calls_is_pointed_out(store, ingest, where, left_out):
    await ingest.store(list(calls()))
    warnings = (await store.compare.run(TENANT, CompareRequest(where=where))).warnings
    assert [f"leaves out {left_out} of its calls" in each for each in warnings] == [True] * bool(left_out)


async def test_a_source_with_one_name_for_each_call_has_one_model(store, ingest):
    await ingest.store(list(calls(keeps_request=False)))
    (cell,) = await errors(store, group_by="provider_model")
    assert (cell.group_id, cell.current_value, cell.severity) == ("openai/gpt-4o", 0.25, "alert")

    report = await store.reports.report(TENANT, None)
    (row,) = report.models
    assert (row.model, row.usage.calls, row.usage.failed_calls) == (SNAPSHOT, 1000, 66)
    assert len(await store.aggregate_repository.trace_metrics(TENANT, parse_filter(row.query))) == 1000


async def test_a_group_that_some_calls_lack_can_be_read_together_with_the_models(store, ingest):
    await ingest.store(trace(n, tags={"plan": "pro"} if n % 2 else {}) for n in range(10))
    labels = ["tags.plan", "request_model", "response_model"]
    frame = await store.aggregate_repository.trace_metrics(TENANT, Filter(), labels)
    assert len(within(frame, TrafficSegment("tags.plan", "pro"))) == 5
