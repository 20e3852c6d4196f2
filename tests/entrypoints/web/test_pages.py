"""Every page that links lead to, on a store whose every text is markup, and on an empty one."""

import asyncio
import csv
import re
from collections import Counter
from datetime import timedelta
from html import unescape
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.dashboard import create_app
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.scores.model import DimensionScore, Judgment
from verdict.domain.scores.score import Score
from verdict.domain.traces.model import Document, SpanRecord, ToolCall
from verdict.domain.values import Verdict
from verdict.entrypoints.services import open_store

MARKUP = "=zebra\"'></title></pre><blink x=\\|&amp;{{7*7}}>"


def marked(number, release):
    named = ("provider", "request_model", "service_name", "environment", "cluster_id", "finish_reason")
    return trace(
        number,
        trace_id=f"{number}/?#{MARKUP}",
        started_at=START + timedelta(hours=number),
        raw_messages=[{"role": MARKUP, "content": MARKUP * 50}, {"role": "user", "content": MARKUP}],
        response_redacted=MARKUP,
        tool_calls=(ToolCall(MARKUP, {MARKUP: MARKUP}),),
        error=MARKUP if release == "new" and number % 4 else None,
        latency_ms=100 + number % 7 + 900 * (release == "new"),
        parent_span_id="span",
        request_id=MARKUP,
        step=MARKUP,
        user_id_hash="ab" * 32,
        session_id=f"{number}{MARKUP}",
        tags={"release": release + MARKUP, MARKUP: MARKUP, "verdict.agent_run_id": MARKUP},
        **dict.fromkeys(named, MARKUP),
    )


async def fill(storage):
    store = open_store(storage)
    ingest, monitors = store.ingest, store.monitors
    await ingest.store([marked(n, "old") for n in range(200)], TENANT)
    scored = {"session_id": f"199{MARKUP}", "source": MARKUP, "comment": MARKUP}
    await ingest.store(
        [Score(f"{MARKUP}{n}", each, **scored) for n, each in enumerate((False, -2, MARKUP))], TENANT
    )
    settings = MonitorSettings(prospective_target=40, grouping_mode="provider_model")
    await monitors.policies.activate(
        TENANT, (await monitors.policies.preview(TENANT, settings)).policy.policy_id
    )
    traces = [marked(n, "old" if n < 240 else "new") for n in range(200, 320)]
    judgment = Judgment(
        trace_id=traces[-1].trace_id,
        dimensions=[DimensionScore(MARKUP, Verdict.FAIL, MARKUP)],
        rubric_name=MARKUP,
        evaluator_fingerprint="f" * 64,
    )
    failure = event("tool_result", "failed", tool_name=MARKUP, result={MARKUP: MARKUP})
    said = {"user_request_redacted": MARKUP, "final_response_redacted": MARKUP, "total_tokens": 5}
    runs = [
        run(turn(*[failure] * 26, **said), run_id=MARKUP, agent_name=MARKUP, agent_version=MARKUP),
        run(turn(), run_id="child", parent_run_id=MARKUP, started_at=START - timedelta(1)),
    ]
    texts = {"input_redacted": MARKUP, "output_redacted": MARKUP, "documents": (Document(MARKUP, MARKUP),)}
    span = SpanRecord(
        "span",
        MARKUP,
        started_at=START,
        attributes={MARKUP: MARKUP},
        error=MARKUP,
        request_id=MARKUP,
        **texts,
    )
    await ingest.store([*traces, judgment, *runs, span], TENANT)
    await monitors.runner.run_all(TENANT)
    await store.close()


@pytest.fixture
def web(storage_url):
    """Behind a host that takes the tenant from a header."""
    asyncio.run(fill(storage_url))
    host, dashboard = FastAPI(), create_app(storage=storage_url)
    host.mount("/", dashboard)

    @host.middleware("http")
    async def authorize(request, call_next):
        request.state.verdict_registry_tenant = request.headers.get("x-tenant", TENANT)
        return await call_next(request)

    with TestClient(host) as client:
        yield client
        client.portal.call(dashboard.aclose)


def links(page):
    return [unescape(href) for href in re.findall(r'<a\b[^>]* href="(/dashboard[^"]*)"', page)]


def crawl(web, *start):
    """Follows one link of each kind: to the same path, with the same parameters."""
    waiting, kinds, pages = list(start), set(), {}
    for url in waiting:
        parts = urlsplit(url)
        if (kind := (parts.path, *sorted(parse_qs(parts.query)))) not in kinds:
            kinds.add(kind)
            response = web.get(url)
            assert response.status_code == 200, url
            pages[url] = response
            waiting += links(response.text)
    return pages


def test_markup_stays_text_and_no_other_tenant_sees_it(web, verdict_cli, storage_url):
    verdict_cli("service", "--once", "--storage", storage_url, "--tenant-id", TENANT)
    grouped = f"/dashboard/report?{urlencode({'period': 'all', 'by': 'session_id,model,tags.release'})}"
    pages = crawl(web, "/dashboard/overview", "/dashboard/report?period=all", grouped)
    seen = {
        urlsplit(url).path.removeprefix("/dashboard/") for url, page in pages.items() if "zebra" in page.text
    }
    assert seen >= {
        *(
            "overview",
            "explore",
            "explore/trace",
            "explore/trace/message",
            "explore/runs",
            "explore/runs/run",
        ),
        *("explore/runs/events", "monitor", "monitor/incident", "monitor/compare", "report", "report/html"),
        *("explore/requests", "explore/requests/request", "explore/sessions", "explore/sessions/session"),
        *("explore/sessions/user", "evaluate", "evaluate/label", "monitor/policy", "settings/notices"),
    }
    for url, page in pages.items():
        if "html" in page.headers["content-type"]:
            assert "<blink" not in page.text and not re.search(r"<[^<>]* (style|on\w+)=", page.text), url

        other = web.get(url + "&?"["?" not in url] + f"tenant={TENANT}", headers={"x-tenant": "other"})
        assert other.status_code == 404 if "?id=" in url and "explore" in url else other.status_code < 500, (
            url
        )
        assert "zebra" in url or "zebra" not in other.text, url


def test_a_compared_number_links_to_exactly_its_traces(web):
    page = web.get("/dashboard/monitor/compare", params={"group_by": "provider_model"}).text
    (incident, *_) = re.findall(r'href="([^"]+/incident\?[^"]+)"', web.get("/dashboard/monitor").text)
    page += web.get(incident).text
    rates = re.findall(r'<strong><a href="([^"]+)">[^<]+</a></strong>\s*<small>(\d+) of \d+ ·', page)
    counts = Counter()
    for href, hits in dict.fromkeys(rates):
        if int(hits):
            assert f"<strong>{hits} trace" in web.get(unescape(href)).text, href
            counts[re.search("provider_error|latency_ms|$", href)[0]] += 1
    assert counts["provider_error"] >= 3 and counts["latency_ms"] >= 2


def test_the_csv_has_its_columns_and_no_formula(web):
    header, row = csv.reader(web.get("/dashboard/report/csv?period=all").text.splitlines())
    cells = dict(zip(header, row, strict=True))
    assert (header[0], header[21], header[22]) == ("application", "cost_estimated_calls", f"score_{MARKUP}0")
    assert [cells[f"score_{MARKUP}{n}"] for n in range(3)] == ["0.0", "-2.0", f"'{MARKUP} (1)"]
    assert cells["application"] == cells["environment"] == f"'{MARKUP}"
    assert [cells[name] for name in ("requests", "failed_requests", "success_rate_pct")] == [
        "320",
        "60",
        "81.25",
    ]
    assert [cells[name] for name in ("cost_usd", "cost_known_calls", "period_start")] == [
        "",
        "0",
        "2026-12-01",
    ]


def test_an_empty_store_leads_to_first_run_and_bad_input_is_named(sqlite_url):
    with TestClient(create_app(storage=sqlite_url)) as web:
        assert web.get("/dashboard", follow_redirects=False).headers["location"] == "/dashboard/settings"
        pages = crawl(web, "/dashboard/overview")
        for page in "overview", "explore", "explore/runs", "monitor/compare":
            assert "Add a data source" in pages[f"/dashboard/{page}"].text
        assert "Nothing is watching" in pages["/dashboard/monitor"].text
        for url, words in {
            "explore?q=modle=x": "Did you mean model",
            "explore?after=x": "cursor",
            "explore/runs?since=soon": "2026-12-01",
            "explore/runs?status=x": "completed",
            "report?by=customer": "tags.customer",
            "report?since=1/2/2026": "could be",
            "report/csv?q=modle=x": "Did you mean model",
            "report?period=8": "7, 30, 90, all",
            "monitor/compare?reference=model=a": "both a reference and a current",
        }.items():
            refused = web.get(f"/dashboard/{url}")
            assert refused.status_code == 400 and words in refused.text, url


def test_a_long_run_s_page_lists_only_its_newest_scores(sqlite_url):
    turns = (turn(event("outcome", name="stars", value=1000 + n)) for n in range(12))

    async def fill():
        store = open_store(sqlite_url)
        await store.ingest.store([run(*turns), Score("stars", 7, run_id="r1")], TENANT)
        await store.close()

    asyncio.run(fill())
    with TestClient(create_app(storage=sqlite_url, tenant_id=TENANT), base_url="http://127.0.0.1") as client:
        page = client.get("/dashboard/explore/runs/run?id=r1").text
    assert re.findall(r"<dt><span[^>]*>(\d+)<", page) == ["7", "1011", "1010", "1009", "1008", "1007"]
    assert "and 7 earlier" in page
