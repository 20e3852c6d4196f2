import uuid

import pytest

import verdict
from tests.support.calls import APIS, done
from tests.support.providers import ProviderServer
from verdict.storage import SQLiteStorage


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "verdict.db"
    with ProviderServer() as server, SQLiteStorage(path) as reader:
        yield server, reader, path


@pytest.fixture
def server(_running):
    yield _running[0]
    _running[0].reset()


@pytest.fixture
def captured(_running):
    """What is committed so far, oldest first, as another connection sees it. Capture must not have faulted."""
    _, reader, path = _running
    tenant = uuid.uuid4().hex
    client = verdict.init(storage=f"sqlite:///{path}", tenant_id=tenant)
    yield lambda: reader.list_traces(tenant_id=tenant)[::-1]
    verdict.shutdown()
    assert client.runtime_metrics.snapshot()["capture"]["failures"] == 0


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture(params=APIS)
def api(request):
    return APIS[request.param]


@pytest.fixture
async def connect(server, is_async):
    made = []

    def connect(provider, **options):
        made.append(server.client(provider, is_async=is_async, **options))
        return made[-1]

    yield connect
    for client in made:
        await done((getattr(client, "aclose", None) or client.close)())


@pytest.fixture
def client(connect, api):
    return connect(api.provider)
