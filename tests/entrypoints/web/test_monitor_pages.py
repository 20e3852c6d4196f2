import asyncio
import re
from datetime import timedelta
from html import unescape
from random import Random

import pytest

from tests.support.forms import at_this_machine
from tests.support.records import START, trace
from tests.support.webhook import Webhook
from verdict.domain.values import LOCAL_TENANT
from verdict.entrypoints.services import open_store

INCIDENT, SETTINGS = "monitor/incident", "monitor/policy"
REFUSAL = "I'm sorry, but I can't help with that."
RATE = r'<a href="(/dashboard/explore\?[^"]+)">[\d.]+%</a></strong>\s*<small>([\d,]+) of ([\d,]+)'
INTERNAL = r"(?<![\w-])--[a-z]|verdict monitor|\b[a-z]+_[a-z_]+\b|[Cc]ohort|[Ss]egment|[Pp]olicy"


def words(response):
    return " ".join(unescape(re.sub("<[^>]+>", " ", response.text.partition("<main")[2])).split())


class Traffic:
    """One call a minute, a third of them in the region eu."""

    def __init__(self, url):
        self.url, self.sent, self.random = url, 0, Random(1)

    def add(self, count, eu_refusals=0.02, errors=0.008, slowdown=1, length=1):
        def call(n):
            region = "eu" if n % 3 == 0 else "us"
            refused = self.random.random() < (eu_refusals if region == "eu" else 0.02)
            return trace(
                n,
                tenant_id=LOCAL_TENANT,
                tags={"region": region},
                error="down" if self.random.random() < errors else None,
                latency_ms=slowdown * self.random.lognormvariate(6.5, 0.3),
                response_redacted=REFUSAL if refused else "Here is the answer you need.",
                input_tokens=length * self.random.randint(90, 110),
            )

        async def store():
            services = open_store(self.url)
            await services.ingest.store([call(n) for n in range(self.sent, self.sent + count)])
            await services.close()

        asyncio.run(store())
        self.sent += count


@pytest.fixture
def traffic(sqlite_url):
    traffic = Traffic(sqlite_url)
    traffic.add(3000)
    return traffic


@pytest.fixture
def web(traffic, sqlite_url):
    with at_this_machine(sqlite_url) as web:
        assert "Start monitoring" in web.get("overview").text
        assert "The monitor is watching" in web.post(SETTINGS, "start").text
        yield web


def incidents(web):
    """The IDs that the status lists after a run, by their headlines' first words."""
    page = web.post(SETTINGS, "run", name="default").text
    return {name: key for key, name in re.findall(r'incident\?id=(\w+)"><strong>(.+?) (?:rose|fell)', page)}


def test_an_incidents_headline_chart_and_counts_are_of_the_same_calls(web, traffic):
    traffic.add(500)
    traffic.add(900, eu_refusals=0.3)
    page = web.get(INCIDENT, id=incidents(web)["Refusals"])
    stated = re.search(r"<h1>Refusals rose from ([\d.]+)% to ([\d.]+)% since .*, within region=eu", page.text)
    *table, (href, hits, n) = [(unescape(href), int(a), int(b)) for href, a, b in re.findall(RATE, page.text)]
    assert f"{100 * hits / n:.1f}" == stated[2] and f"before {stated[1]}%" in page.text
    assert f"<strong>{hits} trace" in web.client.get(href).text
    # The table starts with the newest point, and one point starts at the onset.
    assert (hits, n) in [
        (sum(p[1] for p in table[:end]), sum(p[2] for p in table[:end])) for end in range(99)
    ]
    for href, hits, _ in table[:3]:
        assert "tags.region%3Deu" in href and f"<strong>{hits} trace" in web.client.get(href).text
    examples = re.findall(r'card example" href="[^"]+id=t(\d+)', page.text)
    assert examples and all(int(each) % 3 == 0 for each in examples)


def test_accepting_shows_what_it_will_change_and_leaves_the_other_incident_open(web, traffic):
    traffic.add(600, slowdown=3)
    traffic.add(600, slowdown=3, errors=0.15)
    found = incidents(web)
    slow = found["Median latency"]
    asked = words(web.get(INCIDENT, id=slow, accept=1))
    assert re.search("latency: .* becomes normal .* These stay open .*Provider errors rose", asked)
    assert "2 alerts" in web.get("overview").text
    web.post(INCIDENT, "accept", 404)
    assert "accepted as normal" in web.post(INCIDENT, "accept", id=slow).text
    assert "already resolved" in web.post(INCIDENT, "accept", 400, id=slow).text
    assert re.search("got worse: 1 alert .*Provider errors rose", words(web.get("overview")))
    for page, query in ("overview", {}), ("monitor", {}), (SETTINGS, {}), (INCIDENT, {"id": slow}):
        assert not re.findall(INTERNAL, words(web.get(page, **query)).partition("Traffic")[0]), page


def test_a_muted_incident_sends_nothing_until_it_is_unmuted(
    web, traffic, verdict_cli, sqlite_url, monkeypatch
):
    def told():
        verdict_cli("service", "--once", "--storage", sqlite_url)
        return [each["event"] for each in hook.notices() if each["kind"] == "drift"]

    with Webhook() as hook:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        traffic.add(600, errors=0.12)
        assert told() == ["opened"]
        key = incidents(web)["Provider errors"]
        assert "1 week" in web.post(INCIDENT, "mute", 400, id=key, hours="-1").text
        assert "Muted until" in web.post(INCIDENT, "mute", id=key, hours="4").text
        traffic.add(600, errors=1)
        assert told() == ["opened"]
        assert "Muted until" in web.get("overview").text
        assert "Got much worse" in web.post(INCIDENT, "unmute", id=key).text
        assert told() == ["opened", "worsened"]


def test_notes_come_after_alerts_and_alone_are_no_alarm(web, traffic):
    traffic.add(600, length=3)
    assert list(incidents(web)) == ["Median input tokens"]
    assert "No alerts, and 1 note" in web.get("overview").text
    traffic.add(300, length=3, errors=0.3)
    assert list(incidents(web)) == ["Provider errors", "Median input tokens"]
    assert "1 alert and 1 note" in web.get("overview").text


def test_the_backtest_page_says_what_the_command_does_and_saves_nothing(traffic, verdict_cli, sqlite_url):
    traffic.add(600, errors=0.2)
    told = verdict_cli.json(
        "monitor", "backtest", "--group-by", "tags.region", "--json", "--storage", sqlite_url
    )
    with at_this_machine(sqlite_url) as web:
        assert '<option value="tags.region">' in web.get(SETTINGS).text
        page = words(web.post(SETTINGS, "backtest", group_by="tags.region"))
        assert "Nothing is watching" in web.get("monitor").text
        assert "Cannot group by" in web.get("monitor/backtest", 400, group_by="colour").text
    (incident,) = told["incidents"]
    assert "It would have raised 1 alert" in page and incident["explanation"]["summary"][:50] in page
    assert f"Alerts a week {told['alerts_per_week']:g} " in page
    assert f"Provider errors {100 * told['detectable']['provider_error']:.1f} points" in page
    assert not re.findall(INTERNAL, page)


def test_a_change_of_settings_keeps_what_the_form_does_not_show(traffic, verdict_cli, sqlite_url):
    def settings():
        return verdict_cli.json("monitor", "status", "--json", "--storage", sqlite_url)["policy"]["settings"]

    since = (START + timedelta(seconds=90)).isoformat()
    verdict_cli("monitor", "start", "--group-by", "tags.region", "--storage", sqlite_url)
    verdict_cli("monitor", "accept", "--since", since, "--storage", sqlite_url)
    before = settings()
    with at_this_machine(sqlite_url) as web:
        shown = dict(re.findall(r'<input name="(\w+)" value="([^"]*)"', web.get(SETTINGS).text))
        web.post(SETTINGS, "start", **shown | {"window_mode": "count", "p_threshold": "0.01"})
        assert settings() == before | {"p_threshold": 0.01}
        assert "“False-alarm rate” must be above 0" in web.post(SETTINGS, "start", 400, p_threshold="2").text
        assert "Start it again" in web.post(SETTINGS, "stop", name="default").text
        web.post(SETTINGS, "start", name="default")
    assert settings() == before | {"p_threshold": 0.01}


def test_a_monitor_on_an_empty_store_says_what_it_cannot_see(sqlite_url):
    with at_this_machine(sqlite_url) as web:
        assert "Nothing to replay yet" in web.get("monitor/backtest").text
        page = words(web.post(SETTINGS, "start"))
    assert "not everything is being watched yet" in page and "No change found" not in page
    assert "What it cannot see yet" in page


def test_a_shift_in_the_mix_has_a_page_whose_links_work(demo_url):
    with at_this_machine(demo_url) as web:
        key = re.search(r'incident\?id=(\w+)"><strong>Share of calls', web.get("monitor").text)[1]
        href, hits, _ = re.search(RATE, web.get(INCIDENT, id=key).text).groups()
        assert "trail-deals" in href and f"<strong>{hits} trace" in web.client.get(unescape(href)).text
