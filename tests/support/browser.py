"""A real Chromium on a real server. A console error or a request to anywhere else fails the test.

page = await browse(demo_url, "explore?q=refund")
await follow(page, page.get_by_role("link", name="Older"))
"""

import asyncio
import shutil
import subprocess
import tarfile
import tempfile
import threading
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import pytest
import uvicorn

from tests.support.needs import missing
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.serving import listen, url_of

_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_CACHE = Path(__file__).parents[2] / ".npm_cache"
_IDLE = "!document.querySelector('.htmx-request, .htmx-swapping, .htmx-settling, .htmx-added')"


def cdn_file(url):
    """The very file that the CDN serves, as the page's integrity hash confirms."""
    package, _, path = url.partition("/npm/")[2].partition("/")
    archive = _CACHE / f"{package}.tgz"
    if not archive.exists():
        if not (npm := shutil.which("npm")):
            missing("npm is not on PATH")
        _CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            packed = subprocess.run([npm, "pack", package], cwd=folder, capture_output=True, text=True)
            if packed.returncode:
                missing(f"npm could not fetch {package}: {packed.stderr}")
            next(Path(folder).glob("*.tgz")).replace(archive)
    with tarfile.open(archive) as files:
        return files.extractfile(f"package/{path}").read()


def htmx_script():
    from verdict.entrypoints.web.settings import HTMX_URL

    return cdn_file(HTMX_URL)


@contextmanager
def serving(app):
    """Yields the address of an ASGI application on loopback."""
    listener = listen("127.0.0.1", 0)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=2))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield url_of(listener)
    finally:
        server.should_exit = True
        thread.join()


def local_dashboard(storage, tenant_id=LOCAL_TENANT):
    """As the `verdict` command serves it."""
    from verdict.entrypoints.server import Server
    from verdict.entrypoints.web.settings import DashboardSettings

    return Server(DashboardSettings.load(storage=storage, tenant_id=tenant_id, local=True))


class Browser:
    """A test that expects an error page checks `problems` and clears it."""

    def __init__(self, htmx):
        from verdict.entrypoints.web.settings import HTMX_URL

        self.problems = []
        self._cdn = {HTMX_URL: htmx}
        self._stack = AsyncExitStack()

    def stand_in_for(self, urls):
        """Answers for these files of the CDN too."""
        self._cdn |= {url: cdn_file(url) for url in urls}

    async def __aenter__(self):
        from playwright.async_api import async_playwright, expect

        if not (chromium := shutil.which("chromium")):
            missing("chromium is not on PATH")
        expect.set_options(timeout=30_000)
        playwright = await self._stack.enter_async_context(async_playwright())
        self._browser = await playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        return self

    async def __aexit__(self, *error):
        await self._browser.close()
        await self._stack.aclose()

    async def __call__(self, app, page="", *, prefix="", javascript=True, **context_options):
        """Opens a page below /dashboard. `app` is a storage URL or an ASGI application."""
        address = self._stack.enter_context(serving(local_dashboard(app) if isinstance(app, str) else app))
        context = await self._browser.new_context(
            base_url=f"{address}{prefix}/dashboard/", java_script_enabled=javascript, **context_options
        )
        await context.route(lambda url: not url.startswith(f"{address}/"), self._outside)
        opened = await context.new_page()
        opened.on("pageerror", lambda error: self.problems.append(str(error)))
        opened.on("console", lambda said: said.type == "error" and self.problems.append(said.text))
        await opened.goto(page or ".")
        if javascript:
            assert await opened.evaluate("window.htmx?.version"), self.problems
        return opened

    async def _outside(self, route):
        if body := self._cdn.get(route.request.url):
            kind = "text/css" if route.request.url.endswith(".css") else "text/javascript"
            headers = {"access-control-allow-origin": "*", "content-type": f"{kind}; charset=utf-8"}
            await route.fulfill(body=body, headers=headers)
        else:
            self.problems.append(f"A request left the dashboard: {route.request.url}")
            await route.abort()


async def follow(page, control):
    """Clicks a link or button, and waits until what it brought is ready to be used."""
    async with page.expect_response(lambda response: not 300 <= response.status < 400):
        await control.click()
    await page.wait_for_load_state()
    while not await page.evaluate(_IDLE):
        await asyncio.sleep(0.02)


@pytest.fixture(scope="session")
def _htmx():
    return htmx_script()


@pytest.fixture
async def browse(_htmx):
    async with Browser(_htmx) as browser:
        yield browser
    assert not browser.problems
