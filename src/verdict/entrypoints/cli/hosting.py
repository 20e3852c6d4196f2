"""Serving the dashboard from a command."""

import threading
import webbrowser

from verdict.domain.addresses import is_loopback
from verdict.domain.errors import InputError
from verdict.entrypoints.cli.output import say
from verdict.entrypoints.cli.running import check_store
from verdict.entrypoints.serving import listen, serve, url_of
from verdict.entrypoints.web.app import Dashboard
from verdict.entrypoints.web.settings import Settings
from verdict.entrypoints.wiring.ingest import build_redactor


def serve_dashboard(storage: str, tenant_id: str, host: str, port: int, *, open_browser: bool) -> None:
    settings = Settings.load(storage=storage, tenant_id=tenant_id, local=is_loopback(host))
    if not settings.local and not (settings.login and settings.allowed_hosts):
        raise InputError(f"Listening on {host} needs VERDICT_USER, VERDICT_PASS and VERDICT_ALLOWED_HOSTS")
    check_store(storage)
    build_redactor()  # Rules that cannot be read stop the command too.
    listener = listen(host, port)
    say(f"\nDashboard: {url_of(listener)}/dashboard\nGraphQL:   {url_of(listener)}/graphql", err=True)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=[f"{url_of(listener)}/dashboard"], daemon=True).start()
    serve(Dashboard(settings), listener)
