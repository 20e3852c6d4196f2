import asyncio

from tests.support.forms import at_this_machine, through_a_host
from tests.support.outage import start_and_break
from tests.support.records import TENANT
from tests.support.webhook import Webhook
from verdict.entrypoints.services import open_store

FAILING = "Notices are not reaching the webhook: the address in VERDICT_WEBHOOK_URL answered 500"
PAGES = "overview", "monitor", "monitor/schedule", "settings/notices"


def graphql(web, query):
    return web.client.post(web._root.replace("dashboard/", "graphql"), json={"query": query}).json()["data"]


def test_a_failing_destination_shows_everywhere_until_it_recovers(sqlite_url, verdict_cli, monkeypatch):
    async def fill():
        store = open_store(sqlite_url)
        await start_and_break(store)
        await store.close()

    def failing():
        listed = graphql(web, "{ serviceStatus { failingDestinations { destination waiting } } }")
        return [FAILING in web.get(page).text for page in PAGES], listed["serviceStatus"][
            "failingDestinations"
        ]

    asyncio.run(fill())
    service = "service", "--once", "--storage", sqlite_url, "--tenant-id", TENANT
    with Webhook(500) as hook, through_a_host(sqlite_url, tenant_id=TENANT) as web:
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        verdict_cli(*service, exit_code=1)
        assert failing() == ([True] * 4, [{"destination": "webhook", "waiting": 1}])

        # A host's own variables may be another tenant's, so its visitors' tests go through the service.
        assert "The service sends the test" in web.post("settings/notices", "test").text
        assert graphql(web, "mutation { sendTestNotice { destination } }") == {"sendTestNotice": []}
        assert len(hook.posts) == 1
        verdict_cli(*service)
        assert failing() == ([False] * 4, [])
        alert, test = hook.notices()
        assert test["kind"] == "test"
        assert "Provider errors rose" in web.client.get("/admin/verdict" + alert["url"]).text


def test_the_button_tests_and_a_dead_destination_can_be_given_up(sqlite_url, verdict_cli, monkeypatch):
    page = "settings/notices"
    with Webhook(500, 500) as hook, at_this_machine(sqlite_url) as web:
        assert "The service sends the test" in web.post(page, "test").text
        monkeypatch.setenv("VERDICT_WEBHOOK_URL", hook.url)
        verdict_cli("service", "--once", "--storage", sqlite_url, exit_code=1)
        assert FAILING in web.get(page).text
        assert FAILING not in web.post(page, "discard", destination="webhook").text
        assert "is failing" in web.post(page, "discard", 400, destination="webhook").text
        assert "The test did not reach the webhook" in web.post(page, "test").text
        assert "The test reached the webhook" in web.post(page, "test").text
        (sent,) = graphql(web, "mutation { sendTestNotice { kind lastError } }")["sendTestNotice"]
    assert (sent, len(hook.notices())) == ({"kind": "TEST", "lastError": None}, 2)
