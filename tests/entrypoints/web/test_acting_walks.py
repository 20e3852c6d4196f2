import asyncio
import json
import threading

import pytest
from fastapi import Request
from playwright.async_api import expect

from tests.support.browser import follow
from tests.support.forms import PREFIX, host_application
from tests.support.judges import passing
from tests.support.providers import ProviderServer
from tests.support.records import trace
from verdict.domain.scores.calibration import MINIMUM_LABELS
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.web.settings import HTMX_URL
from verdict.storage import SQLiteStorage

MARKUP = "<img src=x onerror=alert(1)>"


async def press(page, name):
    await follow(page, page.get_by_role("button", name=name))


async def test_empty_store_to_import_to_trace(browse, sqlite_url, tmp_path):
    (calls := tmp_path / "calls.csv").write_text(
        "timestamp,model,prompt,response\n2026-12-01T09:00:00Z,gpt-4o,Where is my parcel?,Ask jo@example.com\n"
    )
    page = await browse(sqlite_url)
    await expect(page.get_by_role("heading", name="Welcome to Verdict")).to_be_visible()
    await page.get_by_label("Upload a file").set_input_files(calls)
    await page.get_by_text("Format, dates and numbers").click()
    await page.get_by_label("Time zone").fill("Nowhere")
    await press(page, "Preview the file")
    await expect(page.get_by_role("alert")).to_contain_text("Nowhere")
    assert "400" in browse.problems.pop()
    await page.get_by_label("Time zone").clear()
    await press(page, "Preview again")
    await expect(page.get_by_label("The first calls")).to_contain_text("Ask <EMAIL>")
    await press(page, "Approve and import")
    await follow(page, page.get_by_role("link", name="Explore the traces"))
    await follow(page, page.get_by_role("link", name="Where is my parcel?"))
    await expect(page.get_by_label("Conversation").locator(".response")).to_contain_text("Ask <EMAIL>")


async def test_inspects_judge_says_that_it_runs_and_is_cancelled(browse, sqlite_url, monkeypatch):
    asked, may_answer = threading.Event(), threading.Event()

    def answer(request):
        asked.set()
        return may_answer.wait(60) and passing()

    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello there"}]
    with ProviderServer(default=answer) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        page = await browse(sqlite_url, "evaluate/inspect")
        await page.get_by_label("Paste an export").fill(f"{json.dumps({'messages': messages})}\n" * 90)
        await page.get_by_label("external judge").check()
        await page.get_by_label("Provider").select_option("openai")
        await page.locator("[name=model]").fill("gpt-4o-mini")
        await press(page, "Analyse")
        await page.get_by_role("button", name="Confirm and send").click()
        await expect(page.get_by_role("heading", name="The judge is reading")).to_be_visible()
        assert await asyncio.to_thread(asked.wait, 60)
        await page.get_by_role("button", name="Cancel").click()
        await expect(page.get_by_text("Nothing more goes to the judge")).to_be_visible()
        may_answer.set()
        job = page.get_by_role("row").filter(has_text="Judge a chat export")
        await page.goto("settings")
        while "running" in await job.inner_text():
            await page.reload()
        await expect(job).to_contain_text("cancelled")
        assert 0 < len(provider.requests) < 30


@pytest.mark.parametrize("javascript", [True, False, "without htmx"])
async def test_a_long_job_shows_progress_and_then_its_result(browse, sqlite_url, monkeypatch, javascript):
    def store():
        with SQLiteStorage(sqlite_url.removeprefix("sqlite:///")) as storage:
            storage.insert_trace(trace(tenant_id=LOCAL_TENANT))

    await asyncio.to_thread(store)
    may_answer = threading.Event()
    with ProviderServer(default=lambda request: may_answer.wait(60) and passing()) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        page = await browse(sqlite_url, "evaluate/run", javascript=bool(javascript))
        if javascript == "without htmx":
            await page.route(HTMX_URL, lambda route: route.abort())
            await page.reload()
            assert not await page.evaluate("window.htmx")
        await page.get_by_label("Provider").select_option("openai")
        await page.locator("[name=model]").fill("gpt-4o-mini")
        await press(page, "Preview the cost")
        await page.get_by_role("button", name="Confirm and judge 1 trace").click()
        await expect(page.get_by_role("progressbar")).to_be_visible()
        may_answer.set()
        await expect(page.get_by_role("heading", name="1 of 1 trace judged")).to_be_visible()
    if javascript == "without htmx":
        browse.problems[:] = [each for each in browse.problems if "ERR_FAILED" not in each]


async def test_from_settings_through_a_backtest_and_a_preview_to_a_second_monitor(browse, demo_url):
    page = await browse(demo_url, "monitor/policy")
    await page.get_by_label("Monitor name").fill("by-customer")
    await page.get_by_label("Group by").fill("tags.customer")
    await page.get_by_label("Also watch").select_option(index=1)
    await press(page, "Backtest first")
    await expect(page.get_by_role("heading", name="It would have raised 1 alert")).to_be_visible()
    await follow(page, page.get_by_role("link", name="Use these settings"))
    await page.get_by_role("button", name="Preview the baseline").click()
    await expect(page.get_by_text("Each customer apart")).to_be_visible()
    await page.wait_for_load_state()
    await press(page, "Start monitoring")
    await expect(page.get_by_text("The monitor is watching")).to_be_visible()
    await expect(page.get_by_label("Monitors").get_by_role("link")).to_have_count(2)


async def test_an_incident_is_muted_and_then_accepted(browse, demo_url):
    page = await browse(demo_url, "overview")
    await follow(page, page.get_by_role("link", name="latency rose"))
    await page.get_by_label("Mute for").select_option(label="1 day")
    await press(page, "Mute its notices")
    await expect(page.get_by_text("Muted until")).to_be_visible()
    await follow(page, page.get_by_role("link", name="Accept as normal"))
    await expect(page.get_by_text("becomes normal").first).to_contain_text("pv-")
    await press(page, "Accept")
    await follow(page, page.get_by_role("link", name="Overview"))
    await expect(page.get_by_role("heading", name="No change found")).to_be_visible()


async def test_label_by_keyboard_to_corrected_rate(browse, demo_url):
    page = await browse(demo_url, "evaluate")
    await follow(page, page.get_by_role("link", name=f"Label {MINIMUM_LABELS} more").first)
    enough, shown = page.get_by_role("link", name="corrected rate"), page.locator("[name=trace]")
    # A label does not count where the judge was unclear.
    for done in range(MINIMUM_LABELS + 5):
        if await enough.count():
            break
        trace_id = await shown.input_value()
        if done == 1:
            for key, answer in ("p", "pass"), ("f", "fail"):
                await page.keyboard.press(key)
                await expect(page.locator(".question :checked")).to_have_value(answer)
        # Every fifth answer is a slip that is cleared.
        for key in ("u", "c", "f", "Enter") if done % 5 == 0 else ("p", "Enter"):
            await page.keyboard.press(key)
        await expect(shown).not_to_have_value(trace_id)
        await page.wait_for_load_state()
    # The last answer is shown again, and the keys still answer over it.
    for key in "ff":
        await follow(page, page.get_by_role("link", name="Redo the last one"))
        await expect(page.locator(".question :checked")).to_have_count(1)
        await page.keyboard.press(key)
        await expect(page.locator(".question :checked")).to_have_value("fail")
        await page.keyboard.press("Enter")
        await expect(shown).not_to_have_value(trace_id)
        await page.wait_for_load_state()
    await follow(page, enough)
    await expect(page.get_by_text(f"{MINIMUM_LABELS} labels ·")).to_be_visible()
    await follow(page, page.get_by_role("link", name="Judge health"))
    await expect(page.get_by_text(f"of {MINIMUM_LABELS} ·")).to_be_visible()


async def test_the_operations_panel_under_a_prefix(browse, demo_url):
    host, started = host_application(demo_url, operations_url="/api/operations"), []
    series = [{"value": 0.1}, {"value": 0.25}]
    state = {
        "status": "partial",
        "csrfToken": "token",
        "metrics": [{"label": MARKUP, "unit": "percent", "value": 0.25, "series": series}, None, *[{}] * 200],
        "actions": [
            {"id": "reindex", "label": "Reindex"},
            {"id": "x", "enabled": False, "disabledReason": "Busy"},
        ],
        "links": [
            {"label": "Logs", "url": "https://logs.test/"},
            {"label": "Bad", "url": "javascript:alert(1)"},
        ],
        "jobs": [{"kind": "backup", "summary": MARKUP, "logs": list(map(str, range(80)))}],
    }
    host.get("/api/operations")(lambda: state)

    @host.post("/api/operations/jobs")
    async def start(request: Request):
        started.append((request.headers["x-csrf-token"], await request.json()))
        return {}

    page = await browse(host, "settings", prefix=PREFIX)
    await page.clock.install()
    await page.goto("settings/integrations")
    panel = page.locator("[data-operations-panel]")
    await expect(panel.locator(".stat")).to_have_count(100)
    await expect(panel.locator(".stat").first).to_contain_text(f"{MARKUP}25%")
    await expect(panel.locator("img")).to_have_count(0)
    await expect(panel.get_by_role("link")).to_have_text(["Logs"])
    await expect(panel.get_by_role("button", name="x", exact=True)).to_be_disabled()
    assert len((await panel.locator("pre").text_content()).split()) == 50
    await panel.get_by_role("button", name="Reindex").click()
    await expect(page.get_by_text("The host accepted")).to_be_visible()
    state.clear()
    await page.clock.fast_forward(60_000)
    await expect(panel).to_have_text("The host reports nothing")

    state["csrfToken"] = "newer"
    await page.goto("monitor/segments")
    for name, kind in ("Validate", "cluster_validate"), ("Fit", "cluster_fit"):
        await page.get_by_role("button", name=name, exact=True).click()
        await expect(page.get_by_text(f"accepted the job {kind}")).to_be_visible()
    assert [token for token, _ in started] == ["token", "newer", "newer"]
    reindex, validate, fit = (job for _, job in started)
    assert reindex == {"kind": "reindex"} and validate.keys() == {"kind", "version"}
    assert fit.pop("cutoff") and fit == {"kind": "cluster_fit", "strategy": "explicit", "lookback_days": 90}
