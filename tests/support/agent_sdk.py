"""For tests of the agent API."""

import pytest

import verdict


@pytest.fixture
def start():
    """`verdict.init` over a store in memory, undone after the test."""
    yield lambda **options: verdict.init(**{"storage": "memory://", "instrumentors": [], **options})
    verdict.shutdown()


def stored(run):
    return verdict.get_client().storage.get_agent_run_bundle(run.tenant_id, run.run_id)
