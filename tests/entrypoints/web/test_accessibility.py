"""Contrast, labels and keyboard use, by axe-core, on every page of the menu and those below them."""

from playwright.async_api import expect

from tests.support.browser import cdn_file, follow
from tests.support.providers import Answer, ProviderServer
from tests.support.replays import NEW, REFUSAL, call
from verdict.domain.replay.model import ReplaySettings, Side
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.replays import replay_setup
from verdict.entrypoints.services import open_store

AXE = "/npm/axe-core@4.14.1/axe.min.js"
DESK, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
# The markup is the same in the dark and on a phone, so only these rules can end otherwise.
OF_LOOKS = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]
# A long table repeats its first rows, and checking them all would take most of the time.
CHECK = """async (rules) => {
  for (const row of document.querySelectorAll("tbody tr:nth-child(n+4), .plot > a:nth-of-type(n+3)")) row.remove();
  dispatchEvent(new Event("resize"));
  const options = { preload: false, resultTypes: ["violations"], ...(rules && { runOnly: rules }) };
  const { violations } = await axe.run(options);
  const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].failureSummary}`);
  return document.documentElement.scrollWidth > innerWidth ? [...found, "wider than the screen"] : found;
}"""
VISIT = """async (address) => {
  history.replaceState(null, "", address);
  await htmx.ajax("GET", address, { target: "body", swap: "innerHTML settle:0ms" });
}"""
# A page, and how the address of a link on it begins.
BELOW = [
    ("overview", "monitor/incident"),
    ("explore", "explore?id="),
    ("monitor", "monitor/policy"),
    ("monitor", "monitor/backtest"),
    ("explore/requests", "explore/requests/request?"),
    ("explore/sessions", "explore/sessions/session?"),
    ("explore/runs", "explore/runs/run?"),
    ("monitor/releases", "monitor/releases?name="),
]


async def opened(browse, *place, viewport=DESK):
    page = await browse(*place, viewport=viewport)
    await page.evaluate(cdn_file(AXE).decode())
    return page


async def visit(page, address):
    """As htmx follows a link, which keeps axe loaded."""
    await page.evaluate(VISIT, address)
    await expect(page.locator(".htmx-settling, .htmx-added")).to_have_count(0)


async def faults(page):
    found = await page.evaluate(CHECK, None)
    await page.set_viewport_size(PHONE)
    await page.emulate_media(color_scheme="dark")
    found += [f"dark, on a phone, {each}" for each in await page.evaluate(CHECK, OF_LOOKS)]
    await page.set_viewport_size(DESK)
    await page.emulate_media(color_scheme="light")
    return [f"{page.url.partition('/dashboard')[2]}: {each}" for each in found]


async def menu(page):
    return await page.locator(".menu a").evaluate_all("links => links.map(link => link.href)")


async def test_full_pages(browse, demo_url):
    page, found, below = await opened(browse, demo_url), [], []
    for address in await menu(page):
        await visit(page, address)
        for above, start in BELOW:
            if address.endswith(f"/dashboard/{above}"):
                below.append(await page.locator(f"main a[href*='{start}']").first.get_attribute("href"))
        found += await faults(page)
    assert len(below) == len(BELOW)
    for address in below:
        await visit(page, address)
        found += await faults(page)
    assert not found, "\n".join(found)


async def test_first_pages_and_choosing_columns(browse, sqlite_url, tmp_path):
    page = await opened(browse, sqlite_url, "overview")
    found = await faults(page)
    await visit(page, "/dashboard/settings")
    found += await faults(page)
    (calls := tmp_path / "calls.csv").write_text("timestamp,prompt,said,stars\n2026-12-01,Hi,Hello,4\n")
    await page.get_by_label("Upload a file").set_input_files(calls)
    await follow(page, page.get_by_role("button", name="Preview the file"))
    response = page.get_by_label("Response", exact=True)
    await response.focus()
    await response.select_option(label="said")
    await expect(page.get_by_label("The first calls")).to_contain_text("Hello")
    await expect(response).to_be_focused()
    found += await faults(page)
    assert not found, "\n".join(found)


async def test_a_phones_menu_reaches_every_page_by_keyboard(browse, sqlite_url):
    page = await opened(browse, sqlite_url, "explore", viewport=PHONE)
    links = page.get_by_role("navigation", name="All pages").get_by_role("link")
    await expect(page.get_by_role("banner").get_by_role("link")).to_have_text(["Verdict"])
    for key in "Tab", "Tab", "Tab", "Enter":
        await page.keyboard.press(key)
    await expect(links).to_have_count(len(await menu(page)))
    assert await page.evaluate(CHECK, None) == []
    await page.keyboard.press("Escape")
    await expect(links).to_have_count(0)
    for key in "Enter", "Tab", "Tab", "Enter":
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", name="Nothing is watching")).to_be_visible()
    await expect(links).to_have_count(0)


async def test_a_replays_result_and_the_call_behind_a_pair(browse, sqlite_url, monkeypatch):
    store = open_store(sqlite_url)
    await store.ingest.store(
        call(n, request_id=f"r{n}", session_id=f"s{n}", tags={"plan": "pro"}) for n in range(8)
    )
    with ProviderServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        server.default = lambda request: Answer(REFUSAL if request.body["model"] == NEW else "Soon.")
        setup = replay_setup(ReplaySettings(Side(NEW), where=""))
        replay = await store.replays.run(LOCAL_TENANT, setup, await store.replays.plan(LOCAL_TENANT, setup))
    await store.close()
    page, found = await opened(browse, sqlite_url, f"replay/result?id={replay.replay_id}"), []
    for start in (
        "replay/result?metric=",
        "explore/trace?",
        "explore/requests/request?",
        "explore/sessions/session?",
    ):
        found += await faults(page)
        await visit(page, await page.locator(f"main a[href*='{start}']").first.get_attribute("href"))
    found += await faults(page)
    assert not found, "\n".join(found)
