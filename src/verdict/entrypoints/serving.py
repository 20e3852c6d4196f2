"""Running an ASGI application from a command."""

import socket
import sys
from typing import Any

import uvicorn

from verdict.domain.errors import VerdictError

# SQLite releases the GIL for each row, and waits this long to get it back while a job's thread is busy.
_THREAD_SWITCH_SECONDS = 0.0001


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
    """Serves the application until the process is told to stop."""
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    config = uvicorn.Config(app, log_level="warning", lifespan="on", ws="none", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])
