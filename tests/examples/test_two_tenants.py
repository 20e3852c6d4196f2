import runpy
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.browser import serving

EXAMPLE = Path(__file__).parents[2] / "examples/two_tenants"


def script(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLE / name, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_each_tenant_sees_its_own_runs_and_nobody_else_sees_any(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACME_PASSWORD", "one")
    monkeypatch.setenv("GLOBEX_PASSWORD", "two")
    script("record.py")
    with serving(runpy.run_path(str(EXAMPLE / "host.py"))["app"]) as address:
        url = f"{address}/verdict"
        assert f"```text\n{script('audit.py', url, 'globex')}```" in (EXAMPLE / "README.md").read_text()
        assert script("audit.py", url, "acme").splitlines() == [
            f"acme  Where is order A-{number}?  no findings" for number in (3, 2, 1)
        ]

        def ask(login, query):
            return httpx.post(f"{url}/graphql?tenant=globex", json={"query": query}, auth=login)

        acme, globex, runs = ("acme", "one"), ("globex", "two"), "{ agentRuns { nodes { runId } } }"
        run_id = ask(globex, runs).json()["data"]["agentRuns"]["nodes"][0]["runId"]
        by_id = f'{{ tenantId agentRun(runId: "{run_id}") {{ status }} }}'
        assert ask(acme, by_id).json()["data"] == {"tenantId": "acme", "agentRun": None}
        page = f"{url}/dashboard/explore/runs/run?id={run_id}"
        assert [httpx.get(page, auth=login).status_code for login in (globex, acme, None)] == [200, 404, 401]
        strangers = (None, ("globex", "one"), ("initech", ""))
        assert [ask(login, runs).status_code for login in strangers] == [401] * 3
