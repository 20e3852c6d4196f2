from playwright.async_api import expect

from tests.support.browser import follow


async def test_search_to_trace(browse, demo_url):
    page = await browse(demo_url, "explore")
    await expect(page.get_by_text("synthetic demo data")).to_be_visible()
    await follow(page, page.get_by_role("link", name="Older"))
    assert "after=" in page.url
