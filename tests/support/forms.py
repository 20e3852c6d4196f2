"""The dashboard's forms, sent as a browser without JavaScript would send them."""

import html
import json
import re
import time
from contextlib import contextmanager
from html.parser import HTMLParser

from fastapi import FastAPI
from starlette.testclient import TestClient

from tests.support.browser import local_dashboard
from verdict.dashboard import create_app
from verdict.domain.traces.model import INTENT_TAG
from verdict.domain.values import LOCAL_TENANT

PREFIX = "/admin/verdict"


class Visitor:
    def __init__(self, client, prefix=""):
        self.client = client
        self._root = f"{prefix}/dashboard/"

    def get(self, page, status=200, **query):
        return self._settled(self.client.get(self._root + page, params=query), status)

    def post(self, page, do, status=200, file=None, **fields):
        """Waits for the job that it starts."""
        if "verdict_csrf" not in self.client.cookies:
            self.get("evaluate/inspect")
        fields |= {"do": do, "_csrf_token": self.client.cookies["verdict_csrf"]}
        return self._settled(
            self.client.post(self._root + page, data=fields, files=file and {"file": file}), status
        )

    def _settled(self, response, status):
        while "data-running" in response.text:
            time.sleep(0.05)
            response = self.client.get(response.url)
        assert response.status_code == status, response.text.partition("<main")[2][:1500]
        return response


class _Fields(HTMLParser):
    """What a browser would send of a form that nobody edited, less the empty fields."""

    def __init__(self, form):
        super().__init__()
        self.values, self._select, self._textarea = {}, None, None
        self.feed(form)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "select":
            self._select = given["name"]
        elif tag == "textarea":
            self._textarea = given["name"]
        elif tag == "option" and ("selected" in given or self._select not in self.values):
            self.values[self._select] = given["value"]
        elif tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            self.values[given["name"]] = given.get("value")

    def handle_data(self, text):
        if self._textarea:
            self.values[self._textarea] = text

    def handle_endtag(self, tag):
        self._textarea = None


def hidden(response):
    """The hidden fields of the page's forms. Of a preview, every field that its approval would send."""
    for form in re.findall(r"<form.*?</form>", response.text, re.DOTALL):
        if 'name="preview_id"' in form:
            return {name: value for name, value in _Fields(form).values.items() if value and name[0] != "_"}
    found = re.findall(r'<input type="hidden" name="(\w[^"]*)" value="([^"]*)"', response.text)
    return {name: html.unescape(value) for name, value in found if name != "_csrf_token"}


def export(count, **fields):
    rows = (
        {
            "trace_id": f"t{n}",
            "started_at": f"2026-01-01T{n // 60:02}:{n % 60:02}:00Z",
            "prompt_redacted": f"Question {n}",
            "response_redacted": f"Answer {n}",
            "tags": {INTENT_TAG: "billing"},
            **fields,
        }
        for n in range(count)
    )
    return "\n".join(map(json.dumps, rows)).encode()


def upload(web, content, name="calls.jsonl"):
    preview = web.post("settings", "preview_file", file=(name, content), format="verdict")
    return web.post("settings", "import_file", **hidden(preview))


@contextmanager
def at_this_machine(storage):
    with TestClient(local_dashboard(storage), base_url="http://127.0.0.1") as client:
        yield Visitor(client)


def host_application(storage, **options):
    """Mounts the dashboard, and authorizes whichever tenant the header x-tenant names."""
    dashboard = create_app(storage=storage, **options)
    default_tenant = options.get("tenant_id", LOCAL_TENANT)
    host = FastAPI(on_shutdown=[dashboard.aclose])

    @host.middleware("http")
    async def authorize(request, call_next):
        request.state.verdict_registry_tenant = request.headers.get("x-tenant", default_tenant)
        return await call_next(request)

    host.mount(PREFIX, dashboard)
    return host


@contextmanager
def through_a_host(storage, **options):
    with TestClient(host_application(storage, **options)) as client:
        yield Visitor(client, PREFIX)
