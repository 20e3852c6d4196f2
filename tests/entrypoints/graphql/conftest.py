import pytest

from tests.support.graphql import asking
from verdict.domain.values import LOCAL_TENANT


@pytest.fixture
async def ask(storage_url):
    async with asking(storage_url) as api:
        yield api


@pytest.fixture
async def ask_empty():
    async with asking("memory://") as api:
        yield api


@pytest.fixture
async def ask_demo(demo_url):
    async with asking(demo_url, LOCAL_TENANT) as api:
        yield api


@pytest.fixture
def any_cost(monkeypatch):
    monkeypatch.setattr("verdict.entrypoints.graphql.limits.MAX_COST", 10**12)
