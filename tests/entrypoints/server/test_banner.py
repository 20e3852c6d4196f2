import pytest

from tests.support.records import TENANT
from tests.support.servers import served
from verdict.entrypoints.services import open_store


@pytest.mark.parametrize("command", ["serve", "dashboard"])
async def test_a_server_says_whom_it_lets_in(sqlite_url, command, monkeypatch):
    async def banner():
        async with served(command, "--storage", sqlite_url) as app:
            return app.banner

    assert "Anyone on this machine" in await banner()
    monkeypatch.setenv("VERDICT_USER", "ada")
    monkeypatch.setenv("VERDICT_PASS", "not a real one")
    assert "People sign in as VERDICT_USER" in await banner()
    monkeypatch.delenv("VERDICT_USER")
    monkeypatch.delenv("VERDICT_PASS")
    store = open_store(sqlite_url)
    await store.keys.create(TENANT, "admin")
    await store.close()
    assert "Everyone needs a key" in await banner()
