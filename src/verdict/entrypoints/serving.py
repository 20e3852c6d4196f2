"""Running an ASGI application from a command."""

import signal
import socket
import sys
from typing import Any

import uvicorn

from verdict.adapters.workers import collect_garbage_rarely
from verdict.domain.errors import VerdictError

# SQLite releases the GIL for each row, and waits this long to get it back while a job's thread is busy.
_THREAD_SWITCH_SECONDS = 0.0001
# Less than the 30 seconds that Kubernetes and the compose file allow.
_DRAIN_SECONDS = 20


def listen(host: str, port: int) -> socket.socket:
    """Binds a socket before the server starts, so that its address can be announced. Port 0 takes a free one."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise VerdictError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port") from error
    # asyncio sets this only on sockets that it made. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: Any, listener: socket.socket) -> None:
    """Serves until the process is told to stop, and then finishes the requests that it has."""
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    collect_garbage_rarely()
    config = uvicorn.Config(
        app, log_level="warning", lifespan="on", ws="none", timeout_graceful_shutdown=_DRAIN_SECONDS
    )
    server = uvicorn.Server(config)
    # After draining, uvicorn raises the signal again. Unhandled, a clean stop would look like a crash.
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, server.handle_exit)
    server.run([listener])
