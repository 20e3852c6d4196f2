from collections import defaultdict
from datetime import date, timedelta
from itertools import combinations
from random import Random

import pytest
from msgspec.structs import asdict, replace

from tests.app.test_usage import NOW, OWN, kept, varied, views  # noqa: F401
from tests.support.records import TENANT, trace
from verdict.adapters.sql.aggregates import groups as group_sql
from verdict.app.reports import ReportRequest
from verdict.domain.aggregates import Days
from verdict.domain.errors import InputError
from verdict.domain.scores.model import imported_judgment
from verdict.domain.scores.score import Score
from verdict.domain.traces.dates import parse_days
from verdict.domain.traces.filters import FIELDS, parse_filter
from verdict.domain.traces.groups import group_fields
from verdict.domain.values import Verdict
from verdict.entrypoints.web.charts import report_charts

# ruff: noqa: F811

ROLLED_UP = ("started_at", "workload", "service_name", "environment", "provider", "model", "tags.release")


async def grouped(views, *by, **asked):
    return (await views.report(TENANT, None, ReportRequest(by=by, **asked))).groups


async def test_the_daily_totals_give_what_the_calls_would(store, ingest, kept, monkeypatch):
    random = Random(2)
    filters = [
        "",
        "model=small",
        'environment=null|""',
        "tags.release!=r1",
        f"started_at>={NOW.date() - timedelta(9)}",
    ]
    cases = [
        (parse_filter(" ".join(random.sample(filters, 2))).for_application(), by)
        for size in (1, 2, 3)
        for by in combinations(ROLLED_UP, size)
    ]
    usage = store.aggregate_repository.usage
    with monkeypatch.context() as patched:
        patched.setattr(group_sql, "CALL_SUMS", "the calls must not be read")
        quick = [await usage(TENANT, *case) for case in cases]
    monkeypatch.setattr(group_sql, "rollup_condition", lambda *_: None)
    for case, totals in zip(cases, quick, strict=True):
        rows = await usage(TENANT, *case)
        assert rows and rows.keys() == totals.keys(), case
        for key, sums in rows.items():
            assert asdict(totals[key]) == pytest.approx(asdict(sums), abs=1e-6), (case, key)


async def test_groups_equal_a_recount_dearest_first(views, kept):
    costs = defaultdict(list)
    for each in kept:
        if each.workload not in OWN and each.input_tokens != 100:
            costs[each.service_name or None, each.tags.get("release"), bool(each.error)].append(each.cost_usd)
    groups = await grouped(views, "service_name,release", "provider_error", where="input_tokens!=100")
    assert list(groups[0].key) == ["service_name", "release", "provider_error"]
    assert {tuple(each.key.values()): each.calls for each in groups} == {k: len(v) for k, v in costs.items()}
    for group in groups:
        priced = [cost for cost in costs[tuple(group.key.values())] if cost is not None]
        assert group.cost_usd == (pytest.approx(sum(priced)) if priced else None)
    order = [-1 if each.cost_usd is None else each.cost_usd for each in groups]
    assert order == sorted(order, reverse=True) and order[-1] == -1


async def test_by_any_field_no_call_is_left_out_and_each_group_leads_to_its_calls(views, store, ingest):
    random, odd = Random(3), 'a "b", c'
    traces = [replace(varied(random, n), session_id=f"s{n % 3}") for n in range(14)]
    traces += [
        trace(20 + n, tags={odd: value, "release": "r" * 200 + value})
        for n, value in enumerate(("", "null", odd))
    ]
    judged = [
        imported_judgment(f"t{n}", {"ok": word}, NOW) for n, word in ((20, Verdict.PASS), (21, Verdict.FAIL))
    ]
    scores = [
        *(Score("good", n == 0, session_id=f"s{n}") for n in range(2)),
        Score("stars", 0.1 + 0.2, trace_id="t20"),
        Score("tone", "warm", trace_id="t21"),
    ]
    await ingest.store([*traces, *judged, *scores], TENANT)
    named = ("release", r'tags."a \"b\", c"', "judge.ok", "score.good", "score.stars", "score.tone")
    for field in (*FIELDS, *named, "day", "week", "month"):
        groups = await grouped(views, field)
        assert sum(each.calls for each in groups) == sum(each.workload not in OWN for each in traces), field
        assert len(groups) > 1 or field not in named, field
        for group in groups:
            assert len((await store.explore.page(TENANT, group.filter, 99)).items) == group.calls, (
                group.filter
            )


async def test_failed_calls_stay_with_their_model(views, ingest):
    await ingest.store([trace(1, response_model="gpt-4o-2024-08-06"), trace(2, error="Timeout")], TENANT)
    (group,) = await grouped(views, "model")
    assert (group.key, group.error_rate) == ({"model": "gpt-4o-2024-08-06"}, 0.5)


async def test_a_score_counts_once_in_each_group_that_has_its_target(views, ingest):
    calls = [trace(n, request_id=f"r{n // 3}", step="answer" if n % 3 or n else "route") for n in range(6)]
    await ingest.store([*calls, *(Score("good", n == 0, request_id=f"r{n}") for n in range(2))], TENANT)
    groups = await grouped(views, "step", with_row_scores=True)
    assert [(each.key["step"], each.scores["good"].count, each.scores["good"].mean) for each in groups] == [
        ("answer", 2, 0.5),
        ("route", 1, 1.0),
    ]


async def test_a_call_dated_next_year_is_in_no_current_period_and_no_chart(views, ingest):
    await ingest.store([trace(1, cost_usd=1), trace(2, started_at=NOW + timedelta(400), cost_usd=50)], TENANT)
    ranged = await views.report(TENANT, 30, ReportRequest(since="2026-12"))
    assert (ranged.days, ranged.period, ranged.total.cost_usd) == (
        None,
        Days(date(2026, 12, 1), NOW.date()),
        1,
    )
    assert (await views.report(TENANT, 7)).total.calls == 0
    assert await views.fitting_days(TENANT) is None
    ever = await views.report(TENANT, None)
    assert ever.total.calls == 2 and len(report_charts(ever, lambda *_: None)[0].slots) == 1
    assert len((await views.overview(TENANT, None)).steps) == 1


async def test_a_filter_narrows_every_figure(views, ingest):
    calls = [trace(n, latency_ms=100 * 10**n, tags={"customer": "ab"[n]}) for n in range(2)]
    await ingest.store([*calls, *(Score("good", n == 0, trace_id=f"t{n}") for n in range(2))], TENANT)
    report = await views.report(TENANT, None, ReportRequest(until="2026-12-01", where="tags.customer=b"))
    assert report.latency.p50_ms == pytest.approx(1000, rel=0.01)
    assert [report.total.calls, report.models[0].usage.calls, report.scores[0].mean] == [1, 1, 0]


async def test_what_cannot_be_answered_is_named(views, ingest, monkeypatch):
    await ingest.store([trace(n) for n in range(3)], TENANT)
    monkeypatch.setattr(group_sql, "MAX_GROUPS", 2)
    for asked, words in (
        ({"by": ["trace_id"]}, "more than 2 groups"),
        ({"by": ["score.absent"]}, "No score is named 'absent'"),
        ({"since": "2026-12-02", "until": "2026-12-01"}, "after it ends"),
        ({"since": "2099"}, "after today"),
    ):
        with pytest.raises(InputError, match=words):
            await views.report(TENANT, None, ReportRequest(**asked))


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("customer", "tags.customer"),
        ("modle", "Did you mean model"),
        ("-model", "no field"),
        ("tags.", "no field"),
        ("model=a step", "no field"),
        ("model,step,day,provider", "at most 3"),
    ],
)
def test_a_wrong_field_is_named(written, words):
    with pytest.raises(InputError, match=words):
        group_fields([written])


def test_dates_as_people_type_them():
    today, day = date(2026, 9, 30), date(2026, 9, 23)
    for written in (
        *("2026-09-23", "2026/9/23", "20260923", "2026-09-23T00:00:00Z", "23 Sep 2026", "Sept 23rd, 2026"),
        *("september 23 2026", "23.09.2026", "9/23/2026", "7d", "1 week ago", " 23-SEP-2026 "),
    ):
        assert parse_days(written, today) == (day, day), written
    assert parse_days("yesterday", today)[0] == date(2026, 9, 29)
    assert (
        parse_days("2024-02", today) == parse_days("Feb 2024", today) == (date(2024, 2, 1), date(2024, 2, 29))
    )
    for written, words in {
        "01/02/2026": "could be 2026-02-01 or 2026-01-02",
        "2026-02-30": "not a date in the calendar",
        "2026-09-23T09:30": "time of day",
        "Sep 23": "no year",
        "soon": "2026-12-01",
    }.items():
        with pytest.raises(InputError, match=words):
            parse_days(written, today)
