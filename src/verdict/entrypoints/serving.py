"""Running an ASGI application from a command."""

import socket
from typing import Any

import uvicorn

from verdict.domain.errors import VerdictError


def listen(host: str, port: int) -> socket.socket:
    """Bound before the server starts, so that its address can be announced. Port 0 takes a free one."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise VerdictError(f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: Any, listener: socket.socket) -> None:
    """Returns when the process is told to stop."""
    config = uvicorn.Config(app, log_level="warning", lifespan="on", ws="none", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])
