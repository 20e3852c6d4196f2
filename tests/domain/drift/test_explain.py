from datetime import timedelta

import numpy as np

from benchmarks import explanations
from benchmarks.traffic import SIX_METRICS, Traffic
from tests.support.records import START, TENANT, trace
from verdict.app.drift.compare import CompareRequest
from verdict.domain.drift.compare import Thresholds, compare, rates_of
from verdict.domain.drift.explain import SAMPLE_PER_SIDE, Evidence
from verdict.domain.drift.frame import MAX_FIELDS, AttributeFrameBuilder
from verdict.entrypoints.services import open_store

REFUSAL = "I'm sorry, but I can't help with that."


async def changes(traces, store=None, **request):
    opened = store or open_store("memory://")
    await opened.ingest.store(traces)
    comparison = await opened.compare.run(TENANT, CompareRequest(**request))
    await opened.close()
    return {cell.metric: cell.explanation for cell in comparison.changes}


def call(number, refused=False, **fields):
    return trace(number, response_redacted=REFUSAL if refused else REFUSAL[::-1], **fields)


def bad_release(number):
    region, released = ("eu", "us", "apac")[number % 3], number >= 850
    refused = number % 50 == 1 or (released and region == "eu" and number % 2 == 0)
    tags = {"region": region, "release": "r42" if released else "r41", "request": f"q{number}"}
    return call(number, refused, tags=tags)


def test_planted_causes_are_named():
    for kind in explanations.KINDS:
        alerted, _, right = explanations.score(kind, range(12))
        assert alerted >= 9, kind
        assert right >= 0.9 * alerted, kind


async def test_a_bad_release_is_dated_placed_and_named(store):
    found = (await changes(map(bad_release, range(1000)), store))["refusal_signature"]
    assert found.onset == START + timedelta(minutes=850)
    assert found.summary == (
        "Refusals rose from 2.1% to 52.0% since 1 Dec 23:10 UTC, within region=eu. "
        "Release r42 first appeared then. Five examples."
    )
    examples = [bad_release(int(each[1:])) for each in found.example_trace_ids]
    assert {(each.response_redacted, each.tags["region"], each.tags["release"]) for each in examples} == {
        (REFUSAL, "eu", "r42")
    }
    assert [int(each[1:]) < 850 for each in found.before_trace_ids] == [True] * 3


async def test_cohorts_that_overlap_in_time_have_no_onset():
    traces = [call(n, n % 8 == 1, tags={"arm": "ab"[n % 2]}) for n in range(400)]
    found = (await changes(traces, reference="tags.arm=a", current="tags.arm=b"))["refusal_signature"]
    assert (found.onset, found.kind, found.segment) == (None, "within", None)


async def test_a_change_across_a_silence_is_dated_at_its_end():
    traces = [call(n if n < 400 else n + 100_000, n % (2 if n >= 397 else 10) == 1) for n in range(500)]
    assert (await changes(traces))["refusal_signature"].onset == traces[400].started_at


async def test_failed_calls_lacking_a_response_model_are_no_shift_in_traffic():
    def failing(n):
        failed = n % (3 if n >= 400 else 40) == 0
        return trace(n, error="overloaded" if failed else None, response_model=None if failed else "gpt-4o-1")

    found = (await changes(map(failing, range(500))))["provider_error"]
    assert (found.kind, found.segment, found.coincided) == ("within", None, [])


async def test_more_calls_to_a_slow_service_are_a_mix():
    def routed(n):
        slow = n % 20 < (14 if n >= 800 else 1)
        return trace(n, service_name="batch" if slow else "chat", latency_ms=(5000 if slow else 500) + n % 97)

    found = (await changes(map(routed, range(1000))))["latency_ms.high"]
    assert (found.kind, found.segment.field, found.segment.value) == ("mix", "service_name", "batch")
    assert "service=batch went from 5.0% to 70.0%" in found.summary


def test_traits_stay_bounded_whatever_the_tags_are():
    builder = AttributeFrameBuilder()
    for n in range(1000):
        builder.add(n, f"t{n}", [("provider", "openai")], {"region": "eu", "id": f"q{n}", f"key{n}": "1"})
    labels = builder.build().labels
    assert len(labels) <= MAX_FIELDS
    assert {"provider", "tags.region", "tags.id"} & labels.keys() == {"provider", "tags.region"}


def test_large_cohorts_are_sampled_but_whole_near_the_onset():
    traffic = Traffic(1, 200_000)
    sides = traffic.facts(truncated=traffic.flags(np.where(np.arange(200_000) < 170_000, 0.02, 0.2))).split(
        0.8
    )
    (cell,) = compare(*sides, SIX_METRICS, Thresholds()).changes
    rate = next(each for each in rates_of(SIX_METRICS) if each.name == cell.metric)
    rows = Evidence.of(cell, rate, sides).rows
    assert len(rows) < 2.3 * SAMPLE_PER_SIDE
    assert np.isin(np.arange(169_000, 171_000), rows).all()
