"""The server, as the commands build it."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import httpx
from click.testing import CliRunner

from verdict.entrypoints.cli import cli
from verdict.entrypoints.receivers.intake import Intake
from verdict.entrypoints.server import Server
from verdict.entrypoints.web.settings import DashboardSettings


def receiver_app(services, tenant_id=None, key=None, **limits):
    settings = DashboardSettings.of_receiver(services.database.url, tenant_id, key)
    return Server(settings, services, pages=False, intake=Intake(services, **limits))


def collector_app(services, tenant_id, key, max_in_flight):
    return receiver_app(services, tenant_id, key, max_in_flight=max_in_flight)


@asynccontextmanager
async def served(*command):
    """The application that a command would serve. Nothing listens, and its schedule does not run.

    Its `banner` is what the command printed.
    """
    apps, listener = [], SimpleNamespace(getsockname=lambda: ("127.0.0.1", 8000))
    with (
        patch("verdict.entrypoints.serving.listen", lambda *_: listener),
        patch("verdict.entrypoints.serving.serve", lambda app, _: apps.append(app)),
    ):
        done = await asyncio.to_thread(CliRunner().invoke, cli, command, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    apps[0].banner = done.stderr
    try:
        yield apps[0]
    finally:
        await apps[0].aclose()


def client(app, key=None, address="127.0.0.1", **headers):
    """Calls the application in this process, as if from `address`."""
    headers |= {"authorization": f"Bearer {key}"} if key else {}
    transport = httpx.ASGITransport(app, client=(address, 1))
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8000", headers=headers)


@contextmanager
def serve_process(storage, *flags, **variables):
    """A real `verdict serve` on loopback. Yields its process, which has its address as `url`."""
    command = [sys.executable, "-m", "verdict", "serve", "--port", "0", "--storage", storage, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            said = ""
            while not (address := re.search(r"http://127.0.0.1:\d+", said)):
                said += (line := process.stderr.readline())
                assert line, said
            process.url = address[0]
            yield process
        finally:
            process.kill()
