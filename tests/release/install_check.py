"""Verdict as a user installs it, in a new environment outside the checkout.

It downloads packages, so only `make check-install` runs it. The git URL installs the last commit.
"""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.docs.pages import PROJECT, ROOT
from tests.support.judges import passing
from tests.support.providers import DUMMY_KEY, ProviderServer

PYTHON = os.environ.get("VERDICT_TEST_PYTHON", sys.executable)
HEAVY = ("semantic", "all")
EXTRAS = PROJECT["optional-dependencies"]
LIGHT = [name for name, needs in EXTRAS.items() if needs and name not in (*HEAVY, "dev")]
EMPTY = ",".join(name for name, needs in EXTRAS.items() if not needs)
CALL = {"started_at": "2026-12-01T09:00:00Z", "prompt": "Where is my order?", "response": "It ships today."}


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(list(map(str, command)), env=environment, text=True, capture_output=True, **options)


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Installation:
    def __init__(self, folder, extra):
        self.programs, self._extra = folder / "bin", extra

    def has(self, extra):
        return self._extra in (extra, "all")

    def __call__(self, program, *arguments):
        return run(self.programs / program, *arguments)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    succeeded(run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT))
    # Older versions of pip refuse a URL without a host.
    git = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    yield {"wheel": next(folder.glob("*.whl")).as_uri(), "git": git}
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory):
    """The heavy extras share an environment, as PyTorch is large. It goes first, as in the Makefile."""
    folder = tmp_path_factory.mktemp("torch")
    install(folder, "--constraint", ROOT / "constraints.txt", "torch")
    yield folder
    shutil.rmtree(folder)


def install(folder, *arguments):
    succeeded(run(PYTHON, "-m", "venv", "--without-pip", folder))
    succeeded(run(sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", *arguments))


@pytest.fixture(
    scope="module", params=["wheel-bare", "git-bare", *(f"wheel-{each}" for each in (*LIGHT, EMPTY, *HEAVY))]
)
def installed(request, sources, tmp_path_factory):
    source, _, extra = request.param.partition("-")
    folder = request.getfixturevalue("with_torch") if extra in HEAVY else tmp_path_factory.mktemp("venv")
    install(folder, f"{PROJECT['name']}{'' if extra == 'bare' else f'[{extra}]'} @ {sources[source]}")
    yield Installation(folder, extra)
    if extra not in HEAVY:
        shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("BROWSER", "true")
    Path("calls.jsonl").write_text(json.dumps(CALL))


def works_or_hints(installed, extra, *arguments):
    done = installed("verdict", *arguments)
    if installed.has(extra):
        return succeeded(done)
    assert done.returncode == 2, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.endswith(f" needs the {extra} extra: pip install 'verdict-llm[{extra}]'\n")
    return None


def test_every_file_and_command_is_installed(installed):
    where = succeeded(installed("python", "-c", "import verdict, verdict_eval; print(verdict.__path__[0])"))
    packages = Path(where.strip()).parent
    assert packages.is_relative_to(installed.programs.parent)
    tracked = succeeded(run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "src")).splitlines()
    assert tracked and [name for name in tracked if not (packages / name).is_file()] == []
    assert PROJECT["version"] in succeeded(installed("verdict", "--version"))
    for program in PROJECT["scripts"]:
        assert "Usage: verdict" in succeeded(installed(program, "--help"))


def test_the_demo_finds_its_regression_and_serves_its_pages(installed):
    command = [installed.programs / "verdict", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        try:
            said = ""
            while not (address := re.search(r"(http://\S+)/dashboard", said)):
                said += (line := demo.stdout.readline())
                assert line, said
            assert "WORSE    Refusals" in said
            with httpx.Client(
                base_url=address[1], timeout=120, follow_redirects=True, trust_env=False
            ) as web:
                overview = web.get("/dashboard").raise_for_status().text
                links = set(re.findall(r'(?:href|src)="(/dashboard/[^"#]*)"', html.unescape(overview)))
                assert all(part in " ".join(links) for part in ("/report", "/incident", "/static/base.css"))
                assert [link for link in links if not web.get(link).is_success] == []
                answer = web.post("/graphql", json={"query": "{ traces { totalCount } }"}).json()
                assert answer["data"]["traces"]["totalCount"] > 1000
        finally:
            demo.terminate()


def test_the_sdk_records_a_run(installed):
    program = """
import verdict
from verdict.read_port import StorageVerdictReadPort

client = verdict.init()
with verdict.agent_run(name="agent") as run, run.turn(user_input="Hello") as turn:
    turn.set_output("Hi")
print(StorageVerdictReadPort(client.storage).get_agent_run(tenant_id=run.tenant_id, run_id=run.run_id).status)
"""
    done = installed("python", "-c", program)
    assert (done.stdout, done.stderr) == ("completed\n", "")


def test_postgresql(installed, postgres_url):
    if said := works_or_hints(
        installed, "postgres", "import", "file", "calls.jsonl", "--storage", postgres_url
    ):
        assert json.loads(said)["stored"] == 1


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google"])
def test_a_judge(installed, provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", DUMMY_KEY)
    succeeded(installed("verdict", "import", "file", "calls.jsonl"))
    with ProviderServer(passing) as server:
        judge = "--judge-provider", provider, "--judge-model", "m", "--judge-base-url", server.url
        works_or_hints(installed, provider, "pipeline", *judge, "--sampling", "uniform")
    assert len(server.requests) == installed.has(provider)


def test_parquet_and_protobuf(installed):
    pq.write_table(
        pa.Table.from_pylist([{"id": "1", "run_type": "llm", "start_time": CALL["started_at"]}]), "parquet"
    )
    request = ExportTraceServiceRequest()
    span = request.resource_spans.add().scope_spans.add().spans.add()
    span.trace_id, span.span_id, span.start_time_unix_nano = b"t" * 16, b"s" * 8, 18 * 10**17
    span.attributes.add(key="gen_ai.operation.name").value.string_value = "chat"
    Path("otlp").write_bytes(request.SerializeToString())
    for name, source in (("parquet", "langsmith"), ("otlp", "otlp")):
        if said := works_or_hints(installed, "telemetry", "import", "file", name, "--format", source):
            assert json.loads(said)["stored"] == 1


def test_the_mcp_server(installed):
    Path("calls.jsonl").write_text(json.dumps(CALL))
    succeeded(installed("verdict", "import", "file", "calls.jsonl"))
    if not installed.has("mcp"):
        assert works_or_hints(installed, "mcp", "mcp") is None
        return
    script = (
        "import asyncio, mcp, sys\n"
        "async def ask():\n"
        "    async with mcp.Client(mcp.StdioServerParameters(command=sys.argv[1], args=['mcp'])) as client:\n"
        "        print((await client.call_tool('search_traces')).content[0].text)\n"
        "asyncio.run(ask())"
    )
    assert CALL["prompt"] in succeeded(installed("python", "-c", script, installed.programs / "verdict"))


def test_clustering_by_meaning(installed):
    Path("calls.jsonl").write_text(f"{json.dumps(CALL)}\n" * 20)
    succeeded(installed("verdict", "import", "file", "calls.jsonl"))
    fit = "fit", "--strategy", "semantic", "--cutoff", "2026-12-02T00:00:00Z"
    if said := works_or_hints(
        installed, "semantic", "cluster", "--tenant", "__verdict_local__", "--actor", "me", *fit
    ):
        assert json.loads(said)["result"]["version_id"]
