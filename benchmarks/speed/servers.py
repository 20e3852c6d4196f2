"""Verdict's and Phoenix's servers, each a process of its own on 127.0.0.1."""

import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import cycle
from pathlib import Path

import httpx

from benchmarks.speed.calls import span_count
from tests.support.postgres import free_port

VERDICT = (sys.executable, "-m", "verdict")
_START_SECONDS = 600
_PHOENIX_SETTINGS = {
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
}


@contextmanager
def verdict(*arguments):
    port = free_port()
    command = [*VERDICT, *arguments, "--port", str(port)]
    with _serving(command, port, {}) as client:
        yield client


def serve(storage):
    return verdict("serve", "--storage", storage)


def dashboard(storage):
    """Unlike `serve`, it runs no monitor by itself."""
    return verdict("dashboard", "--storage", storage)


def receiver(storage):
    """Only takes calls, for filling a store."""
    return verdict("import", "receive-otlp", "--storage", storage)


@contextmanager
def phoenix(python, folder):
    port = free_port()
    folder.mkdir(parents=True, exist_ok=True)
    own = {"PHOENIX_WORKING_DIR": folder, "PHOENIX_PORT": str(port), "PHOENIX_GRPC_PORT": str(free_port())}
    command = [python, "-P", Path(__file__).with_name("phoenix_launcher.py"), "serve"]
    with _serving(command, port, _PHOENIX_SETTINGS | own) as client:
        yield client


def send(clients, bodies, senders=1):
    """Posts OTLP requests, to the servers in turn. Like an exporter, a sender waits for each answer."""

    def post(client, body):
        reply = client.post("/v1/traces", content=body, headers={"content-type": "application/x-protobuf"})
        if reply.raise_for_status().content:
            sys.exit(f"Spans were rejected: {reply.content}")

    with ThreadPoolExecutor(senders) as threads:
        list(threads.map(post, cycle(clients), bodies))


def graphql(client, query, **variables):
    reply = client.post("/graphql", json={"query": query, "variables": variables}).raise_for_status().json()
    if reply.get("errors"):
        sys.exit(f"{query}: {reply['errors']}")
    return reply["data"]


def send_to_phoenix(client, folder, bodies, senders=1):
    """Phoenix answers before it writes, so this waits until the rows can be read."""
    spans = span_count(bodies)
    with closing(sqlite3.connect(folder / "phoenix.db", timeout=60)) as store:
        newest = "SELECT COALESCE(MAX(id), 0) FROM spans"
        (before,) = store.execute(newest).fetchone()
        send([client], bodies, senders)
        deadline = time.monotonic() + 60 + spans
        while store.execute(newest).fetchone()[0] < before + spans:
            if time.monotonic() > deadline:
                sys.exit("Phoenix did not store every span")
            time.sleep(0.05)


@contextmanager
def _serving(command, port, settings):
    log = Path(os.environ["TMPDIR"]) / f"server-{port}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=os.environ | settings, stdout=output, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):
        try:
            if not _comes_up(process, client):
                sys.exit(f"A server did not start:\n{log.read_text()}")
            yield client
        except httpx.HTTPError:
            print(log.read_text()[-4000:], file=sys.stderr)
            raise
        finally:
            process.terminate()


def _comes_up(process, client):
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            return bool(client.get("/healthz"))
        time.sleep(0.1)
    return False
