import shutil

import pytest
from click.testing import CliRunner

from verdict.entrypoints.cli import cli


@pytest.fixture(scope="session")
def _demo_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "demo.db"
    result = CliRunner().invoke(cli, ["demo", "--no-serve", "--storage", str(path)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return path


@pytest.fixture
def demo_url(_demo_file, tmp_path):
    """A copy of the demo's store, which is made once."""
    return f"sqlite:///{shutil.copy(_demo_file, tmp_path)}"
