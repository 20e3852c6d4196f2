import pytest

import verdict
from tests.support.providers import ProviderServer


@pytest.fixture(autouse=True)
def _shut_down():
    yield
    verdict.shutdown()
    verdict.clear_context()


@pytest.fixture(scope="module")
def server():
    with ProviderServer() as running:
        yield running


@pytest.fixture(scope="module")
def gpt(server):
    with server.client("openai") as client:
        yield client
