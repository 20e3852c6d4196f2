import subprocess
import sys


def test_help_loads_no_use_case_and_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "verdict", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = {"asyncio", "sqlite3", "litestar", "numpy", "httpx", "rich", "verdict.app", "verdict.adapters"}
    assert "compare" in done.stdout and "click" in loaded
    assert not heavy & loaded
