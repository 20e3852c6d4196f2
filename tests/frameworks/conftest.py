"""Real frameworks against the loopback provider. `make test-frameworks` runs them, without tests/conftest.py."""

import os

import pytest

import verdict
from tests.support.providers import ProviderServer
from verdict.storage import SQLiteStorage

# Set before any test module is imported. Otherwise LiteLLM fetches its prices and boto3 asks for a role.
_PROVIDERS = ("AWS_", "ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")
_TRACERS = ("LITELLM_", "VERDICT_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_")
for name in list(os.environ):
    if name.startswith((*_PROVIDERS, *_TRACERS)):
        del os.environ[name]
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_AUTOROUTER_PRESETS="True",
    LITELLM_MODE="PRODUCTION",  # reads no .env file
    LANGSMITH_TRACING="false",
    AWS_EC2_METADATA_DISABLED="true",
)


@pytest.fixture(autouse=True)
def _apart_from_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running


@pytest.fixture
def options():
    """For `verdict.init`. A test sets them by parametrizing this name."""
    return {}


@pytest.fixture
def captured(tmp_path, options):
    """What is committed so far, oldest first, as another connection sees it. Capture must not have faulted."""
    with SQLiteStorage(tmp_path / "verdict.db") as reader:
        client = verdict.init(storage=tmp_path / "verdict.db", **options)
        yield lambda: reader.list_traces()[::-1]
        verdict.shutdown()
    assert client.runtime_metrics.snapshot()["capture"]["failures"] == 0
