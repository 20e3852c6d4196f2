from random import Random

import pytest
from msgspec.structs import replace

from tests.app.scores.test_units import CONVERSATION, judge
from tests.support.records import TENANT
from tests.support.requests import at, call, chat, span, support_request
from verdict.domain.requests.waterfall import CALL, Waterfall, WorkItem
from verdict.domain.scores.score import Score, Target
from verdict.domain.traces.exchanges import exchanges


async def pages(read, query="", size=4):
    rows, after = [], None
    while True:
        page = await read(TENANT, query, size, after)
        rows += page.items
        if not page.next:
            return rows
        after = str(page.next)


def said(calls):
    return [line.text for each in calls for line in each.lines]


async def test_a_request_has_each_steps_time_cost_and_errors(store, ingest):
    await ingest.store(support_request(), TENANT)
    await ingest.store([replace(each, tenant_id="other") for each in support_request()[:3]], "other")
    (row,) = (await store.requests.request_page(TENANT)).items
    assert (row.name, row.duration_ms, row.spans, row.session_id) == ("support", 2000, 4, "c-7")
    assert (row.usage.calls, row.usage.failed_calls, row.usage.cost_usd) == (3, 1, 0.021)
    assert (row.prompt_preview, row.response_preview) == ("Where is my refund?", "On Friday.")

    waterfall = await store.requests.waterfall(TENANT, "req")
    assert [(bar.work.id, bar.depth, bar.offset_ms, bar.cost_usd, bar.errors) for bar in waterfall.bars] == [
        ("req", 0, 0, pytest.approx(0.021), 1),
        ("route", 1, 0, 0.001, 0),
        ("routing", 2, 10, 0.001, 0),
        ("retrieve", 1, 300, None, 0),
        ("answer", 1, 500, 0.02, 1),
        ("first-try", 2, 510, None, 1),
        ("retry", 2, 950, 0.02, 0),
    ]
    assert [(step.name, step.duration_ms, step.calls, step.errors) for step in waterfall.steps] == [
        ("answer", 1500, 2, 1),
        ("route", 300, 1, 0),
        ("support", 2000, 0, 0),
        ("retrieve", 200, 0, 0),
    ]
    assert await store.requests.span("other", "retrieve") is None


def test_any_tangle_of_parents_shows_each_row_once_after_its_parent():
    random = Random(1)
    for _ in range(300):
        works = [
            WorkItem(
                f"w{n}",
                random.choice([None, "lost", *(f"w{m}" for m in range(8))]),
                kind,
                "",
                random.randrange(4),
                1,
                True,
                1.0,
            )
            for n, kind in enumerate(random.choices(["step", "step", CALL], k=8))
        ]
        bars = Waterfall.of(works).bars
        assert sorted(bar.work.id for bar in bars) == [work.id for work in works]
        assert sum(bar.errors for bar in bars if not bar.depth) == 8
        for place, bar in enumerate(bars):
            above = next((each for each in reversed(bars[:place]) if each.depth < bar.depth), None)
            assert (
                above.work.id == bar.work.parent_span_id
                if bar.depth
                else bar.is_detached == bool(bar.work.parent_span_id)
            )
    chain = [WorkItem(str(n), str(n - 1), "step", "", n, 1, False) for n in range(5000)]
    assert Waterfall.of(chain).bars[-1].depth == 4999


async def test_lists_give_each_match_once_whatever_times_repeat(store, ingest):
    random = Random(2)
    calls = [
        call(
            f"t{n}",
            start=random.randrange(6),
            request_id=random.choice([None, *(f"r{m}" for m in range(25))]),
            session_id=random.choice([None, *(f"s{m}" for m in range(15))]),
            request_model=random.choice(["small", "large"]),
            response_redacted=random.choice(["Sure", "Sorry"]),
            cost_usd=1,
        )
        for n in range(90)
    ]
    bare = [span(f"b{n}", None, random.randrange(-2, 8), request_id=f"bare{n % 9}") for n in range(20)]
    await ingest.store(
        [*calls, *bare, *(span(f"p{n}", request_id=calls[n].request_id) for n in range(9))], TENANT
    )
    reads = store.requests
    for query, matches in {
        "": lambda each: True,
        "model=small": lambda each: each.request_model == "small",
        "Sorry": lambda each: each.response_redacted == "Sorry",
        f"started_at<{at(3).isoformat()}": lambda each: each.started_at < at(3),
    }.items():
        for field, read in ("request_id", reads.request_page), ("session_id", reads.session_page):
            records = calls + bare * (field == "request_id" and query[:1] in ("", "s"))
            matching = sorted(filter(matches, records), key=lambda each: each.started_at)
            latest = {getattr(each, field): each.started_at for each in matching if getattr(each, field)}
            rows = await pages(read, query)
            ids = [getattr(row, field) for row in rows]
            assert sorted(ids) == sorted(latest), (query, field)
            assert [latest[each] for each in ids] == sorted(latest.values(), reverse=True)
            assert await reads.count(TENANT, field, query) == len(ids)
            whole = [sum(getattr(each, field) == own for each in calls) for own in ids]
            assert [row.usage.cost_usd for row in rows] == [count or None for count in whole]


async def test_a_request_may_have_no_spans_or_no_calls(store, ingest):
    failed = span("lookup", "lost", request_id="no calls", error="Timeout", input_redacted="refund")
    await ingest.store([failed, call("t1", request_id="no spans", latency_ms=None)], TENANT)
    spans, calls, absent, odd = await store.requests.requests(TENANT, ["no calls", "no spans", "x", "\0"])
    assert (spans.name, spans.failed_spans, spans.prompt_preview, spans.usage.cost_usd) == (
        "lookup",
        1,
        "refund",
        None,
    )
    assert (calls.name, calls.spans, calls.duration_ms, absent, odd) == (None, 0, None, None, None)


async def test_a_transcript_says_everything_once_on_any_page(store, ingest):
    await ingest.store([*chat("long", 30), *chat("other", 2)], TENANT)
    for size in 1, 7, 30:
        calls = [
            each
            for start in range(0, 30, size)
            for each in await store.requests.transcript(TENANT, "long", start, size)
        ]
        assert said(each.exchange for each in calls) == [
            f"{who} {n}" for n in range(30) for who in ("Question", "Answer")
        ]
    assert [await store.requests.position(TENANT, "long", each) for each in ("long-17", "other-1")] == [17, 0]


def rewritten(calls, rewrite):
    return [replace(each, raw_messages=rewrite(each.raw_messages)) for each in calls]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda sent: [sent[0], *sent[1:][-3:]],
        lambda sent: [{"role": "system", "content": f"It is {len(sent)} o'clock."}, *sent[1:]],
        lambda sent: [*sent[:-1], {"role": "user", "content": f"Passages. {sent[-1]['content']}"}],
    ],
    ids=["a window", "a changing system prompt", "passages in the last message only"],
)
def test_a_history_that_the_application_edits_is_not_repeated(rewrite):
    calls = rewritten(chat("s", 6), rewrite)
    expected = [f"{who} {n}" for n in range(6) for who in ("Question", "Answer")]
    assert [text.removeprefix("Passages. ") for text in said(exchanges(calls))] == expected
    assert [text.removeprefix("Passages. ") for text in said(exchanges(calls[4:], midway=True))] == expected[
        8:
    ]


def test_a_retry_repeats_nothing_and_a_user_who_repeats_is_heard():
    calls = [each for each in support_request() if hasattr(each, "raw_messages")]
    again = replace(calls[0], request_id="next", system_prompt_fingerprint="another")
    assert said(exchanges([*calls, again])) == [
        "Where is my refund?",
        "billing",
        "On Friday.",
        "Where is my refund?",
        "billing",
    ]


async def test_each_score_is_in_a_transcript_once_and_a_judged_conversation_has_its_verdict(store, ingest):
    scores = [Score("good", True, request_id="req"), Score("tone", "warm", trace_id="routing")]
    await ingest.store([*support_request(), *scores, Score("stars", 4, session_id="c-7")], TENANT)
    await judge(store, CONVERSATION)
    calls = await store.requests.transcript(TENANT, "c-7")
    assert [[score.name for score in each.scores] for each in calls] == [["tone"], [], ["good"]]
    whole = await store.scores.of_targets(TENANT, Target.SESSION, ["c-7"])
    assert {"stars", "correct"} <= {score.name for score in whole}


async def test_a_request_has_the_tags_of_all_its_calls(store, ingest):
    tags = {"customer": "acme", "verdict.intent_key": "refund"}
    await ingest.store([call(plan, session_id="s", tags=tags | {"plan": plan}) for plan in ("free", "pro")])
    rows = await store.requests.requests(TENANT, ["req"]) + await store.requests.sessions(TENANT, ["s"])
    assert [each.tags for each in rows] == [{"customer": "acme"}] * 2
