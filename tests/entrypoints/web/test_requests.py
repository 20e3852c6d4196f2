import asyncio
import csv
import re

import pytest
from playwright.async_api import expect
from starlette.testclient import TestClient

from tests.support.browser import follow, local_dashboard
from tests.support.records import TENANT, trace
from tests.support.requests import call, chat, span, support_request, wide
from tests.support.runs import run, turn
from verdict.domain.scores.score import Score
from verdict.entrypoints.cli.running import with_services
from verdict.entrypoints.services import open_store

OVERFLOWS = (
    "[...document.querySelectorAll('html, .scroll')].some(each => each.scrollWidth > each.clientWidth)"
)


async def fill(storage):
    store = open_store(storage)
    scores = [
        Score("helpful", False, request_id="req"),
        Score("stars", 4, session_id="c-7", comment="Polite"),
    ]
    odd = [
        span("x", "y", request_id="circle"),
        span("y", "x", 1, request_id="circle", error="Timeout", session_id="spans only"),
        call("alone", "lost", request_id="no spans"),
        run(turn(), session_id="runs only"),
    ]
    long = chat("long", 45, -60_000, tags={"customer": "acme"}, cost_usd=0.5)
    await store.ingest.store([*support_request(), *long, *wide("big", 200, -99_000), *odd, *scores], TENANT)
    await store.close()


@pytest.fixture
def filled(sqlite_url):
    asyncio.run(fill(sqlite_url))
    return sqlite_url


def link(within, name):
    return within.get_by_role("link", name=name).first


@pytest.mark.parametrize("javascript", [True, False])
async def test_from_a_request_to_its_documents_its_session_its_user_and_back(browse, filled, javascript):
    page = await browse(local_dashboard(filled, TENANT), "explore", javascript=javascript)
    await follow(page, link(page, "Requests"))
    await follow(page, link(page, "support: Where is my refund?"))
    await expect(link(page, "helpful")).to_be_visible()
    await expect(page.locator(".waterfall tr", has_text="answer")).to_contain_text("1 error within")

    await follow(page, link(page.locator(".waterfall"), "retrieve"))
    await expect(page.locator(".panel")).to_contain_text("policy.md · score 0.91")
    await follow(page, link(page.locator(".panel"), "Next"))
    await follow(page, link(page.locator(".panel"), "Next"))
    await expect(page.locator(".panel .failure")).to_contain_text("Overloaded")

    await follow(page, link(page.locator(".panel"), "c-7"))
    await expect(page.get_by_label("Transcript").get_by_text("Where is my refund?")).to_have_count(1)
    await expect(page.get_by_text("Polite")).to_be_visible()
    await follow(page, page.locator("dd a[href*=user]"))
    await expect(page.locator(".stat", has_text="Model calls")).to_contain_text("3")

    await follow(page, link(page, "Sessions"))
    await page.get_by_label("User ID").fill("ada")
    await follow(page, page.get_by_role("button", name="Find user"))
    await follow(page, link(page, "Where is my refund?"))
    await follow(page, link(page.get_by_label("Transcript"), "Request"))
    await expect(page.locator(".waterfall [aria-current]")).to_contain_text("gpt-4o")


async def test_on_a_phone_a_report_by_customer_leads_to_its_calls_and_no_page_is_too_wide(browse, filled):
    page = await browse(
        local_dashboard(filled, TENANT), "report?period=all", viewport={"width": 375, "height": 700}
    )
    await page.get_by_label("Group by").select_option(label="Tag: customer")
    await page.get_by_label("From (UTC)").fill("2026-12-01")
    await page.get_by_label("To", exact=True).fill("2026-12-01")
    await follow(page, page.get_by_role("button", name="Show"))
    await expect(page.locator(".ranking")).to_contain_text("$22.50")
    assert not await page.evaluate(OVERFLOWS)
    async with page.expect_download() as download:
        await link(page, "CSV").click()
    rows = csv.DictReader((await (await download.value).path()).read_text().splitlines())
    assert [(row["tags.customer"], row["calls"]) for row in rows] == [("acme", "45"), ("", "104")]

    await follow(page, link(page.locator("#groups"), "acme"))
    await expect(page.get_by_text("45 traces")).to_be_visible()
    await expect(page.locator(".totals")).to_contain_text("$22.50")
    for path in (
        "requests",
        "requests/request?id=req",
        "sessions",
        "sessions/session?id=long",
        "sessions/user?id=ada",
    ):
        await page.goto(f"explore/{path}")
        assert not await page.evaluate(OVERFLOWS), path


def test_long_ones_are_paged_and_odd_ones_say_what_they_lack(filled):
    with TestClient(local_dashboard(filled, TENANT)) as web:

        def text(path, status=200):
            response = web.get(f"/dashboard/explore/{path}")
            assert response.status_code == status, path
            return re.sub(r"\s+", " ", re.sub("<[^>]*>", " ", response.text))

        assert "1 to 100 of 301" in text("requests/request?id=big&start=999")
        assert "201 to 300 of 301" in text("requests/request?id=big&at=big-s80-call")
        assert "retrieve" not in text("requests/request?id=req&errors=true").partition("By step")[0]
        assert "Refunds take" not in text("requests/request?id=big&span=retrieve")
        assert "No model call of this request" in text("requests/request?id=circle")
        assert "its calls stand alone" in text("requests/request?id=no spans")
        last = text("sessions/session?id=long&at=long-44")
        assert "Calls 41 to 45 of 45" in last and re.findall(r"Question (\d+)", last) == [
            "40",
            "41",
            "42",
            "43",
            "44",
        ]
        assert "See its agent runs" in text("sessions/session?id=runs only")
        assert "See its requests" in text("sessions/session?id=spans only")
        assert "No request matches" in text("requests?q=zebra")
        assert "Did you mean model" in text("sessions?q=modle=x", 400)
        for path in "requests/request", "sessions/session", "sessions/user":
            assert "No stored call" in text(f"{path}?id=x", 404) or "no such" in text(f"{path}?id=x", 404)
            assert web.get(f"/dashboard/explore/{path}?id=%00").status_code in (400, 404)


def test_an_empty_list_says_what_to_do(sqlite_url):
    with TestClient(local_dashboard(sqlite_url)) as web:
        assert "verdict.span" in web.get("/dashboard/explore/requests").text
        assert "verdict.context" in web.get("/dashboard/explore/sessions").text


async def stored(storage, *records):
    store = open_store(storage)
    await store.ingest.store(records, TENANT)
    await store.close()


def test_a_session_lasts_until_its_last_call_ends(sqlite_url):
    calls = call("route", length=300, session_id="s"), call("answer", None, 400, 1100, session_id="s")
    asyncio.run(stored(sqlite_url, *calls, trace(session_id="open", latency_ms=None, ended_at=None)))
    with TestClient(local_dashboard(sqlite_url, TENANT)) as web:
        assert "1.50 s" in web.get("/dashboard/explore/sessions/session?id=s").text
        assert "over 1.50 s" in web.get("/dashboard/explore/sessions").text
        assert "no end was recorded" in web.get("/dashboard/explore/sessions/session?id=open").text


async def test_a_small_cost_stays_on_one_line_of_the_waterfall(browse, sqlite_url):
    await stored(sqlite_url, span("req"), call("route", "req", cost_usd=0.00000765))
    page = await browse(local_dashboard(sqlite_url, TENANT), "explore/requests/request?id=req")
    lines = (
        "cell => { const r = new Range(); r.selectNode(cell.firstChild); return r.getClientRects().length }"
    )
    for width in 1280, 375:
        await page.set_viewport_size({"width": width, "height": 700})
        assert await page.locator(".waterfall td", has_text="$0.00000765").last.evaluate(lines) == 1
        assert not await page.evaluate(OVERFLOWS)


async def test_only_an_admin_is_told_to_run_a_judge(sqlite_url):
    await stored(sqlite_url, *chat("s", 1, prompt_redacted="Question 0"))
    store = open_store(sqlite_url)
    keys = {role: (await store.keys.create(TENANT, role)).key for role in ("read", "admin")}
    await store.close()
    with TestClient(local_dashboard(sqlite_url, TENANT)) as web:
        for role, key in keys.items():
            for path in "sessions/session?id=s", "trace?id=s-0":
                page = web.get(f"/dashboard/explore/{path}", headers={"Authorization": f"Bearer {key}"})
                assert page.status_code == 200 and ("Run a judge" in page.text) == (role == "admin")


def test_summaries_show_the_tags_that_all_their_calls_have_and_outputs_name_their_step(filled):
    mixed = [
        call(f"call-{n}", request_id="mixed", session_id="mixed", tags={"plan": plan, "customer": "<b>x"})
        for n, plan in enumerate(("free", "pro"))
    ]
    with_services(filled, lambda services: services.ingest.store(mixed, TENANT))
    with TestClient(local_dashboard(filled, TENANT)) as web:
        for path in "requests", "sessions", "requests/request?id=mixed", "sessions/session?id=mixed":
            page = web.get(f"/dashboard/explore/{path}").text
            assert "&lt;b&gt;x" in page and "<b>" not in page and "plan" not in page, path
        transcript = web.get("/dashboard/explore/sessions/session?id=c-7").text
        assert re.findall("<h3>(output of [a-z]+|response)", transcript) == [
            "output of route",
            "output of answer",
        ]
