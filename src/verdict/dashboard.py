"""The dashboard as an ASGI application, for mounting behind a host's own login."""

from verdict.entrypoints.web.app import create_app

__all__ = ["create_app"]
