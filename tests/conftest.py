import json
import os
import socket
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from tests.support.postgres import ThrowawayPgBouncer, ThrowawayPostgres, delete_all_rows, run_sql
from verdict.entrypoints.cli import cli
from verdict.entrypoints.services import open_store

pytest_plugins = ["tests.support.agent_sdk", "tests.support.browser", "tests.support.demo"]
# They need the environment that `make test-frameworks` builds.
collect_ignore = ["frameworks"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Downloaded models outlive the temporary home folder of each test.
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))

_CITUS = os.environ.get("VERDICT_TEST_CITUS_URL")

_OUR_SETTINGS = (
    "VERDICT_",
    "OPENAI_",
    "ANTHROPIC_",
    "GOOGLE_API",
    "GEMINI_",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "XDG_STATE_HOME",
)


@pytest.fixture(autouse=True)
def _apart_from_this_machine(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    for name in list(os.environ):
        if name.startswith(_OUR_SETTINGS) and not name.startswith("VERDICT_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared():
    """Reference data that is kept beside the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        # Not `missing`, since a clone's CI cannot have it either.
        pytest.skip("the reference data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def postgres_server():
    """With VERDICT_TEST_PGBOUNCER set, it is reached through PgBouncer."""
    with ExitStack() as running:
        url = os.environ.get("VERDICT_TEST_POSTGRES_URL") or running.enter_context(ThrowawayPostgres()).url
        if os.environ.get("VERDICT_TEST_PGBOUNCER"):
            url = running.enter_context(ThrowawayPgBouncer(url)).url
        yield url


def _own_schema(server):
    schema = f"test_{uuid.uuid4().hex}"
    run_sql(server, f"CREATE SCHEMA {schema}")
    yield f"{server}{'&' if '?' in server else '?'}search_path={schema}"
    run_sql(server, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def postgres_url(postgres_server):
    """An empty schema of its own."""
    yield from _own_schema(postgres_server)


@pytest.fixture
def empty_citus_url():
    """An empty schema on a Citus cluster. Citus is not among the suite's needs, so CI may skip these tests too."""
    if not _CITUS:
        pytest.skip("VERDICT_TEST_CITUS_URL names no Citus cluster")
    yield from _own_schema(_CITUS)


@pytest.fixture(scope="session")
def _citus_store():
    yield from _own_schema(_CITUS)


@pytest.fixture
def citus_url(request):
    """A store without rows. Distributing its tables takes seconds, so most tests share them."""
    if request.path.name in ("test_opening.py", "test_kept_data.py"):
        yield request.getfixturevalue("empty_citus_url")
        return
    yield (url := request.getfixturevalue("_citus_store"))
    delete_all_rows(url)


@pytest.fixture
def refusing_port():
    """Held but not listened on, so that a connection is refused and reaches nobody else."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'verdict.db'}"


@pytest.fixture(params=["sqlite", "postgres", *(["citus"] if _CITUS else [])])
def storage_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def store(storage_url):
    opened = open_store(storage_url)
    yield opened
    await opened.close()


@pytest.fixture
def ingest(store):
    return store.ingest


class Cli:
    """Runs `verdict` in this process, from a synchronous test."""

    def __call__(self, *args, exit_code=0, **options):
        result = CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False, **options)
        assert result.exit_code == exit_code, result.output
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, **options).stdout)

    def export(self, kind, storage, *args):
        lines = self("export", kind, "--storage", storage, *args).stdout.split("\n")
        return [json.loads(line) for line in lines if line]


@pytest.fixture
def verdict_cli():
    return Cli()
