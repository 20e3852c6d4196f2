"""Retakes the manual's pictures in Chromium, from a fresh demo store: python -m scripts.take_pictures"""

import asyncio
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.async_api import Page

from tests.support.browser import Browser, follow, htmx_script

DOCS = Path(__file__).resolve().parents[1] / "docs"
_WIDTH = 1280


async def take_pictures(storage: str) -> None:
    async with Browser(htmx_script()) as browse:
        page = await browse(storage, color_scheme="light", viewport={"width": _WIDTH, "height": 620})
        await _save(page, "overview", 620)
        await follow(page, page.locator("main a[href*='monitor/incident']").first)
        await _save(page, "incident", 900)
        await page.goto("explore?q=release%3Dr42+refusal_signature%3Dtrue")
        await follow(page, page.locator("main tbody a").first)
        await _save(page, "trace", 620)


async def _save(page: Page, name: str, height: int) -> None:
    await page.set_viewport_size({"width": _WIDTH, "height": height})
    await page.screenshot(path=DOCS / f"{name}.png", animations="disabled")


if __name__ == "__main__":
    # A relative name for the store keeps this machine's folders out of the pictures.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        demo = [sys.executable, "-m", "verdict", "demo", "--no-serve"]
        subprocess.run(demo, env={"PATH": os.environ["PATH"], "HOME": folder}, check=True)
        asyncio.run(take_pictures("verdict-demo.db"))
