"""The `serve` command, and what the commands that run only some of its parts share."""

from __future__ import annotations

import os
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError
from verdict.domain.values import LOCAL_TENANT, is_loopback
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import say, warn
from verdict.entrypoints.cli.running import check_store, with_services
from verdict.entrypoints.cli.schedule import log_changes, poll_seconds
from verdict.entrypoints.defaults import DEFAULT_STORAGE, STORAGE_VARIABLE

if TYPE_CHECKING:
    from verdict.entrypoints.server import Server
    from verdict.entrypoints.services import Services
    from verdict.entrypoints.web.settings import DashboardSettings

PAGE_ADDRESSES = "\nDashboard: {url}/dashboard\nGraphQL:   {url}/graphql"
# Senders give up on a request after ten seconds, and should hear that the store is busy before then.
SENDERS_WAIT_SECONDS = 4

max_in_flight = click.option(
    "--max-in-flight",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    help="How many uploads to handle at once. Others get 503, which senders retry.",
)
max_request_bytes = click.option(
    "--max-request-bytes",
    type=click.IntRange(min=1),
    default=64 * 2**20,
    show_default=True,
    help="The largest OTLP request body, both as sent and once decompressed.",
)
workers = click.option(
    "--workers",
    type=click.IntRange(0, 32),
    # Three keep the one writer busy.
    default=lambda: min(os.cpu_count() or 1, 3),
    show_default="one a core, up to 3",
    help="How many processes decode and redact large OTLP requests. With 0, the server does it itself.",
)


@click.command("serve")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but a loopback address needs a key: see `verdict key create`.",
)
@click.option(
    "--port", type=options.PORT, default=8000, show_default=True, help="The port. 0 takes a free one."
)
@poll_seconds
@max_in_flight
@max_request_bytes
@workers
@options.redaction_rules
@options.prices
@options.storage
@options.tenant_id
def serve_command(
    host: str,
    port: int,
    poll_seconds: float,
    redaction_rules: Path | None,
    prices: Any,
    storage: str,
    tenant_id: str,
    **limits: Any,
) -> None:
    """Run everything on one port, for a team.

    It serves the dashboard, GraphQL and /metrics, takes calls and scores, and runs the monitors, notices and
    schedule of every tenant. A key decides its holder's tenant. --tenant-id is that of everyone without one.
    """
    # Building the schema would otherwise hold up every request behind the first query.
    import verdict.entrypoints.graphql.schema  # noqa: F401
    from verdict.entrypoints.receivers.intake import Intake
    from verdict.entrypoints.server import Server

    settings = page_settings(storage, tenant_id, host)
    # A receipt lets the sender delete the only other copy of a record.
    services = server_services(storage, redaction_rules, prices, durable=True)
    schedule = partial(
        services.scheduler(warn).keep_all_running, poll_seconds, log_changes(name_tenants=True)
    )
    server = Server(settings, services, intake=Intake(services, **limits), metrics=True, schedule=schedule)
    said = PAGE_ADDRESSES + "\nEndpoint:  {url} (OTLP at /v1/traces)\nMetrics:   {url}/metrics"
    run_server(server, host, port, said)


def page_settings(storage: str, tenant_id: str, host: str) -> DashboardSettings:
    from verdict.entrypoints.web.settings import DashboardSettings

    local = is_loopback(host)
    settings = DashboardSettings.load(storage=storage, tenant_id=tenant_id, local=local, exposed=not local)
    if not local and not (settings.login and settings.allowed_hosts):
        require_keys(
            storage, tenant_id, host, "admin", "set VERDICT_USER, VERDICT_PASS and VERDICT_ALLOWED_HOSTS"
        )
    return settings


def require_keys(storage: str, tenant_id: str | None, host: str, role: str, otherwise: str) -> None:
    """Refuses a store that has no key, with the command that makes one."""
    from verdict.adapters.sql.urls import database_at

    if with_services(storage, lambda services: services.keys.exist(), create=True):
        return
    command = ["verdict", "key", "create", "--role", role]
    if storage != os.environ.get(STORAGE_VARIABLE, DEFAULT_STORAGE):
        command += ["--storage", database_at(storage).location]
    if tenant_id not in (None, LOCAL_TENANT):
        command += ["--tenant-id", str(tenant_id)]
    raise InputError(
        f"On {host}, anyone who can reach this machine could use the server. Make a key first, or {otherwise}:"
        f"\n\n  {shlex.join(command)}"
    )


def server_services(
    storage: str, redaction_rules: Path | None = None, prices: Any = None, **settings: Any
) -> Services:
    """Stops the command now if the rules or the store are unusable, instead of failing each request."""
    from verdict.adapters.toml_files import load_redactor
    from verdict.entrypoints.services import open_store

    redactor = load_redactor(redaction_rules)
    check_store(storage)
    return open_store(storage, **settings).using(redactor=redactor, prices=prices)


def run_server(server: Server, host: str, port: int, said: str, *, open_browser: bool = False) -> None:
    """Says `said`, with the server's address in place of `{url}`, and serves until it is stopped."""
    import threading
    import webbrowser

    from verdict.entrypoints.serving import listen, serve, url_of

    listener = listen(host, port)
    say(said.replace("{url}", url_of(listener)), err=True)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=[f"{url_of(listener)}/dashboard"], daemon=True).start()
    serve(server, listener)
