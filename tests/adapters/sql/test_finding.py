"""Filters, search and pages give the same answers on both databases."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT, trace
from verdict.adapters.sql.drivers import sqlite_indexes as sqlite_words
from verdict.adapters.sql.traces import repository as searching
from verdict.adapters.sql.traces import repository as trace_reads
from verdict.domain.scores.model import imported_judgment
from verdict.domain.traces.filters import Filter, term_text
from verdict.domain.traces.model import ToolCall
from verdict.domain.values import Verdict

ODD = "x' OR 1=1 -- \"?|%\\"
TRACES = [
    trace(0, prompt_redacted="My refund was DENIED, why?", tags={"release": "v1"}, input_tokens=10),
    trace(1, prompt_redacted="我想申请退款，谢谢", tags={"release": "v2"}, latency_ms=2500.0),
    trace(2, prompt_redacted="東京の天気を教えてください", response_model="gpt-4o-2026", tags={ODD: ODD}),
    trace(3, prompt_redacted="Pourquoi ai-je été facturé ?", error="Rate limit hit", response_redacted=None),
    trace(4, prompt_redacted="denied a refund", started_at=START + timedelta(1), provider=None),
    trace(5, response_redacted=None, tool_calls=(ToolCall("lookup_order", {"order": "A1100"}),)),
    trace(6, prompt_redacted="refund", tags={"verdict.workload": "judge"}),
]
ANSWERS = {
    "": "012345",
    "refund": "04",
    "Refund denied": "04",
    '"refund was denied"': "0",
    '"denied refund"': "",
    "fund": "",
    "退款": "1",
    "款": "1",
    "申请退款": "1",
    "退谢": "",
    "天気": "2",
    "教えて": "2",
    "FACTURE": "3",
    '"ÉTÉ facturé"': "3",
    "limit": "3",
    "lookup_order a1100": "5",
    "not or and near": "",
    "-refund": "1235",
    "NOT refund": "1235",
    'refund -"was denied"': "4",
    "refund OR limit OR 天気": "0234",
    "refund|limit": "034",
    "why refund OR limit": "0",
    "-refund|limit": "125",
    "refund AND NOT why": "4",
    "release:v1 OR release:v2": "01",
    "-release:v2 refund": "04",
    "latency_ms:>2000": "1",
    "tags.release=v1|v2": "01",
    "tags.release!=v2": "02345",
    "tags.release=null": "2345",
    term_text(f"tags.{ODD}", ODD): "2",
    "latency_ms>2000": "1",
    "input_tokens<=10.5": "0",
    "started_at>=2026-12-02": "4",
    "started_at<=2026-12-01": "01235",
    "started_at<2026-12-01T10:01+01:00": "0",
    "model=gpt-4o-2026": "2",
    "provider!=openai": "4",
    "provider=null": "4",
    "provider_error=true": "3",
    "tool_call=true": "5",
    "workload=judge": "6",
    "judge.correct=fail": "1",
    "judge.correct=pass evaluator=imported": "0",
    "judge.correct=pass evaluator=another": "",
    "judge.correct!=null": "01",
    "evaluator=null": "2345",
}


@pytest.mark.parametrize("many", [searching.MANY, 1])
@pytest.mark.parametrize("most_waiting", [sqlite_words.MOST_WAITING, 0])
async def test_each_filter_finds_exactly_its_traces(store, ingest, monkeypatch, many, most_waiting):
    monkeypatch.setattr(searching, "MANY", many)
    monkeypatch.setattr(sqlite_words, "MOST_WAITING", most_waiting)
    verdicts = {"t0": Verdict.PASS, "t1": Verdict.FAIL}
    await ingest.store(
        [*TRACES, *(imported_judgment(at, {"correct": v}, START) for at, v in verdicts.items())], TENANT
    )
    await ingest.store(replace(each, tenant_id="other") for each in TRACES)
    explore = store.explore
    found = {}
    for query in ANSWERS:
        page = await explore.page(TENANT, query)
        found[query] = "".join(sorted(row.trace.trace_id[1] for row in page.items))
        assert await explore.count(TENANT, query) == len(page.items), query
    assert found == ANSWERS


async def test_common_words_find_what_rare_ones_would(store, ingest, monkeypatch):
    def call(n):
        system = {"role": "system", "content": "be kind" if n % 3 else "be brief"}
        asked = {
            "role": "user",
            "content": f"word{n} {'early' if n < 15 else 'late'} {'even' if n % 2 == 0 else ''}",
        }
        at = START + timedelta(seconds=n // 4)
        return trace(
            n, raw_messages=[system, asked], prompt_redacted=None, started_at=at, session_id=f"s{n // 6}"
        )

    async def answers(query):
        found, after = [], None
        while after is not False:
            page = await explore.page(TENANT, query, 4, after)
            found += [row.trace.trace_id for row in page.items]
            after = page.has_more and str(page.next)
        return found, await explore.count(TENANT, query)

    await ingest.store(map(call, range(60)), TENANT)
    await ingest.store(map(call, range(60)), "other")
    explore = store.explore
    counts = {"kind": 40, "early": 15, "kind even": 20, '"be kind"': 40, '"kind be"': 0, "kind word7": 1}
    counts[narrowed := "kind even session_id=s3"] = 2
    expected = {query: await answers(query) for query in counts}
    facets = await explore.facets(TENANT, narrowed)
    assert {query: len(found) for query, (found, _) in expected.items()} == counts

    monkeypatch.setattr(searching, "MANY", 10)
    assert {query: await answers(query) for query in counts} == expected
    assert await explore.facets(TENANT, narrowed) == facets
    assert [await explore.quick_count(TENANT, query) for query in ("kind", narrowed)] == [None, 2]


async def test_pages_cover_every_trace_once_even_with_equal_times(store, ingest):
    await ingest.store(trace(n, started_at=START + timedelta(seconds=n // 10)) for n in range(65))
    for query in ("", "question"):
        seen, after = [], None
        for size in (30, 30, 5):
            page = await store.explore.page(TENANT, query, after=after)
            assert len(page.items) == size
            seen += [row.trace.trace_id for row in page.items]
            after = page.next and str(page.next)
        assert after is None
        assert seen == [f"t{n}" for n in reversed(range(65))]


async def test_a_row_previews_the_latest_exchange(store, ingest):
    said = [
        ("system", "Rules"),
        ("user", "First"),
        ("assistant", "Yes"),
        ("user", "Second"),
        ("tool", "Data"),
    ]
    await ingest.store(
        [trace(7, raw_messages=[{"role": role, "content": text} for role, text in said]), *TRACES[3:6:2]]
    )
    page = await store.explore.page(TENANT)
    assert [(row.prompt_preview, row.response_preview) for row in page.items] == [
        ("Second", "Answer 7"),
        ("Question 5", "lookup_order(…)"),
        ("Pourquoi ai-je été facturé ?", "Rate limit hit"),
    ]


async def test_text_in_escaped_json_is_found(store, ingest):
    escaped = json.dumps({"depots": ["東京と大阪", "Málaga — Éste\n\tnorte 𠮷"], "path": "x"})
    await ingest.store(
        [
            trace(0, response_redacted=escaped),
            trace(1, raw_messages=[{"role": "tool", "tool_call_id": "c", "content": escaped}]),
            trace(2, tool_calls=(ToolCall("route", json.dumps({"inner": escaped})),)),
            trace(3, prompt_redacted=r"C:\new\table 大 阪"),
        ]
    )
    explore = store.explore
    for query in ("大阪", "京と大", "Málaga", "malaga", "norte", '"málaga éste norte"', "𠮷"):
        assert await explore.count(TENANT, query) == 3, query
    assert [await explore.count(TENANT, query) for query in ("new table", '"norte málaga"')] == [1, 0]


async def test_long_conversations_are_streamed_in_small_batches(store, ingest, monkeypatch):
    monkeypatch.setattr(trace_reads, "_BATCH_BYTES", 20_000)
    history = [{"role": "user", "content": f"Result {turn}. " + "A line. " * 100} for turn in range(40)]
    await ingest.store(trace(turn, raw_messages=history[: turn + 1]) for turn in range(40))
    batches = [batch async for batch in store.trace_repository.stream(TENANT, Filter())]
    assert [len(each.raw_messages) for batch in batches for each in batch] == list(range(1, 41))
    assert len(batches[0]) > 1
    assert all(len(each) == 1 or sum(len(t.prompt_redacted) for t in each) < 20_000 for each in batches)
