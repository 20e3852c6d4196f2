import pytest

from tests.support.histories import Histories


@pytest.fixture
def histories(verdict_cli, sqlite_url, tmp_path):
    return Histories(verdict_cli, sqlite_url, tmp_path)


@pytest.fixture
def on_both(verdict_cli, storage_url, tmp_path):
    return Histories(verdict_cli, storage_url, tmp_path)
