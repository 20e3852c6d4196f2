import asyncio
import csv
from datetime import timedelta

import pytest
from fastapi import FastAPI
from playwright.async_api import expect

from tests.support.browser import follow, local_dashboard
from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.dashboard import create_app
from verdict.domain.traces.model import ToolCall
from verdict.entrypoints.services import open_store
from verdict.entrypoints.web.settings import HTMX_URL


def link(within, name):
    return within.get_by_role("link", name=name).first


def mounted(storage):
    host = FastAPI()
    host.mount("/admin/verdict", create_app(storage=storage))
    return host


async def open_demo(browse, demo_url, way):
    if way == "under a prefix":
        return await browse(mounted(demo_url), prefix="/admin/verdict")
    return await browse(demo_url, javascript=False)


@pytest.mark.parametrize("way", ["under a prefix", "without javascript"])
async def test_from_an_incident_to_its_example_and_from_the_report_to_its_csv(browse, demo_url, way):
    page = await open_demo(browse, demo_url, way)
    await expect(page.get_by_text("synthetic demo data")).to_be_visible()
    await expect(page.get_by_role("heading", name="Behaviour got worse")).to_be_visible()

    await follow(page, link(page, "latency rose"))
    await expect(link(page, "release=r42")).to_be_visible()
    await expect(page.get_by_label("Examples before").get_by_role("link").first).to_be_visible()
    await follow(page, page.get_by_label("Examples after").get_by_role("link").first)
    await expect(page.get_by_label("Conversation").locator(".response")).to_be_visible()
    await expect(link(page, "r42")).to_be_visible()

    await page.go_back()
    await follow(page, link(page.get_by_role("listitem").filter(has_text="Refusals rose"), "See these calls"))
    await expect(page.get_by_role("row").filter(has_text="refusal")).to_have_count(30)

    await follow(page, link(page, "Overview"))
    await follow(page, link(page, "Report"))
    await follow(page, link(page, "7 days"))
    shown = await page.locator(".stat", has_text="Model calls").get_by_role("link").inner_text()
    async with page.expect_download() as download:
        await link(page, "CSV").click()
    rows = list(csv.DictReader((await (await download.value).path()).read_text().splitlines()))
    assert [row["application"] for row in rows] == ["support-chat", "help-centre"]
    assert f"{sum(int(row['requests']) for row in rows):,}" == shown
    assert ("/admin/verdict/dashboard/report" in page.url) == (way == "under a prefix")


async def test_the_keyboard_reads_through_the_list_and_long_content_comes_on_demand(browse, sqlite_url):
    history = [{"role": ("user", "assistant")[n % 2], "content": f"Message {n}."} for n in range(41)]
    long = trace(
        99,
        started_at=START - timedelta(1),
        raw_messages=history,
        response_redacted="Start " + "word " * 1000 + "finish",
        tool_calls=(ToolCall("lookup", {"order": "A1"}),),
        request_model="other",
        tags={"verdict.agent_run_id": "r1"},
    )
    steps = [event("tool_call", tool_name=f"tool{n}") for n in range(30)]
    store = open_store(sqlite_url)
    await store.ingest.store([*map(trace, range(35)), long, run(turn(*steps))], TENANT)
    await store.close()
    page = await browse(
        local_dashboard(sqlite_url, TENANT), "explore", viewport={"width": 1280, "height": 600}
    )
    panel = page.get_by_role("complementary", name="Trace")

    async def press(key, expected):
        await page.keyboard.press(key)
        await expect(panel).to_contain_text(expected)
        await expect(page.locator(".htmx-request, .htmx-settling, .htmx-added")).to_have_count(0)

    await follow(page, page.locator("#row-29"))
    place = await page.evaluate("scrollY")
    await press("k", "Answer 7")
    assert await page.evaluate("scrollY") == place > 0
    for key, number in ("j", 6), ("j", 5), ("j", 4), ("k", 5):
        await press(key, f"Answer {number}")
    await page.reload()
    await expect(panel).to_contain_text("Answer 5")
    await page.keyboard.press("Escape")
    await expect(panel).to_have_count(0)

    await follow(page, link(page.get_by_label("Facets"), "other"))
    await expect(page.get_by_role("searchbox")).to_have_value("model=other")
    await press("j", "lookup")
    for hidden, control in ("finish", "Show all"), ("Message 3.", "earlier messages"):
        await expect(panel.get_by_label("Conversation")).not_to_contain_text(hidden)
        await follow(page, link(panel, control))
        await expect(panel.get_by_label("Conversation")).to_contain_text(hidden)

    await follow(page, link(panel, "r1"))
    await expect(page.locator(".events details")).to_have_count(25)
    await follow(page, link(page, "Show more events"))
    await expect(page.locator(".events details")).to_have_count(30)


async def test_a_trace_that_is_gone_says_so_in_place_of_the_list(browse, sqlite_url):
    store = open_store(sqlite_url)
    await store.ingest.store([trace()], TENANT)
    page = await browse(local_dashboard(sqlite_url, TENANT), "explore")
    await store.retention.prune(TENANT, START + timedelta(1))
    await store.close()
    await follow(page, link(page, "Question 0"))
    await expect(page.get_by_role("alert")).to_contain_text("deleted or pruned")
    assert "404" in browse.problems.pop()


async def test_htmx_takes_over_when_it_arrives_after_the_page(browse, sqlite_url):
    page = await browse(sqlite_url, "explore")

    async def late(route):
        await asyncio.sleep(0.5)
        await route.fallback()

    await page.route(HTMX_URL, late)
    await page.reload()
    async with page.expect_request("**/overview") as asked:
        await link(page, "Overview").click()
    assert "hx-request" in (await asked.value).headers
