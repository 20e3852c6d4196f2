"""The `serve`, `dashboard`, `demo` and `mcp` commands, and what every command that runs a server shares."""

from __future__ import annotations

import os
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from verdict.domain.errors import InputError
from verdict.domain.values import LOCAL_TENANT, is_loopback
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.options import Flag
from verdict.entrypoints.cli.output import print_json, progress, say, warn
from verdict.entrypoints.cli.running import store_command, with_services
from verdict.entrypoints.cli.schedule import log_changes, poll_seconds
from verdict.entrypoints.defaults import DEFAULT_STORAGE, DEMO_STORAGE, STORAGE_VARIABLE
from verdict.entrypoints.services import Services, open_store

if TYPE_CHECKING:
    from verdict.entrypoints.server import Server
    from verdict.entrypoints.web.settings import DashboardSettings

_PAGE_ADDRESSES = "\nDashboard: {url}/dashboard\nGraphQL:   {url}/graphql"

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


def host_flag(advice: str) -> Flag:
    help = f"The address to listen on. {advice}"
    return click.option("--host", default="127.0.0.1", show_default=True, help=help)


def port_flag(default: int = 8000, help: str = "The dashboard's port. 0 takes a free one.") -> Flag:
    return click.option(
        "--port", type=click.IntRange(0, 65535), default=default, show_default=True, help=help
    )


@click.command("serve")
@host_flag("Any but a loopback address needs a key: see `verdict key create`.")
@port_flag(help="The port. 0 takes a free one.")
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
    schedule of every tenant. A key decides its holder's tenant. Visitors without a key get the tenant of
    --tenant-id.
    """
    # Building the schema would otherwise hold up every request behind the first query.
    import verdict.entrypoints.graphql.schema  # noqa: F401
    from verdict.entrypoints.receivers.intake import Intake
    from verdict.entrypoints.server import Server

    settings = _page_settings(storage, tenant_id, host)
    # A receipt lets the sender delete the only other copy of a record.
    services = server_services(storage, redaction_rules, prices, durable=True)
    schedule = partial(
        services.scheduler(warn).keep_all_running, poll_seconds, log_changes(name_tenants=True)
    )
    server = Server(settings, services, intake=Intake(services, **limits), metrics=True, schedule=schedule)
    said = _PAGE_ADDRESSES + "\nEndpoint:  {url} (OTLP at /v1/traces)\nMetrics:   {url}/metrics"
    run_server(server, host, port, said + _access(storage, settings))


def _access(storage: str, settings: DashboardSettings) -> str:
    if with_services(storage, lambda services: services.keys.exist(), create=True):
        return "\nAccess:    Everyone needs a key. Make one with: verdict key create"
    if settings.login:
        return "\nAccess:    People sign in as VERDICT_USER. Programs need a key: verdict key create"
    return "\nAccess:    Anyone on this machine, until the store has a key"


def _page_settings(storage: str, tenant_id: str, host: str) -> DashboardSettings:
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

    redactor = load_redactor(redaction_rules)
    with_services(storage, lambda services: services.open(), create=True)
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


def _serve_dashboard(storage: str, tenant_id: str, host: str, port: int, *, open_browser: bool) -> None:
    from verdict.entrypoints.server import Server

    settings = _page_settings(storage, tenant_id, host)
    services = server_services(storage)
    said = _PAGE_ADDRESSES + _access(storage, settings)
    run_server(Server(settings, services), host, port, said, open_browser=open_browser)


@click.command("dashboard")
@host_flag(
    "Any but a loopback address needs a key in the store, or VERDICT_USER, VERDICT_PASS and VERDICT_ALLOWED_HOSTS."
)
@port_flag()
@click.option("--open/--no-open", "open_browser", help="Open the dashboard in a browser.")
@options.storage
@click.option("--db", metavar="PATH", help="A SQLite file, in place of --storage. Also VERDICT_DB.")
@options.tenant_id
def dashboard_command(storage: str, db: str | None, **flags: Any) -> None:
    """Browse your calls, alerts and scores in a browser.

    It serves the dashboard and the GraphQL API until you stop it.
    """
    source = click.get_current_context().get_parameter_source("storage")
    if db and source == ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --storage or --db, not both")
    if source == ParameterSource.DEFAULT:
        storage = os.environ.get("VERDICT_DB") or storage
    _serve_dashboard(db or storage, **flags)


@click.command("demo")
@click.option("--serve/--no-serve", default=True, help="Serve the dashboard afterwards.")
@port_flag()
# Not VERDICT_STORAGE, which names the store for real traffic.
@click.option(
    "--storage",
    default=DEMO_STORAGE,
    show_default=True,
    metavar="URL",
    help="The store to put the demo's traffic in.",
)
@options.tenant_id
@options.as_json
def demo_command(serve: bool, port: int, storage: str, tenant_id: str, as_json: bool) -> None:
    """See Verdict find a bad release in synthetic traffic."""
    from verdict.app.drift.compare import CompareRequest
    from verdict.entrypoints.cli.views.comparison import print_comparison
    from verdict.entrypoints.cli.views.monitor import print_first_alarm

    async def job(services: Services) -> None:
        with progress("Making the demo") as show:
            await services.demo.fill(tenant_id, show)
        say(
            f"Synthetic traffic of an invented support assistant is in {services.database.location}.\n",
            err=as_json,
        )
        comparison = await services.compare.run(tenant_id, CompareRequest())
        if as_json:
            print_json(comparison)
        else:
            print_comparison(comparison)
            print_first_alarm(await services.monitors.reads.status(tenant_id))

    with_services(storage, job, create=True)
    if serve:
        _serve_dashboard(storage, tenant_id, "127.0.0.1", port, open_browser=True)


@click.command("mcp")
@store_command()
async def mcp_command(services: Services, tenant_id: str) -> None:
    """Let a coding assistant read incidents and calls.

    It is a read-only MCP server on standard input and output, which the assistant starts itself.
    """
    from verdict.entrypoints.mcp.server import mcp_server

    await services.open()
    await mcp_server(services, tenant_id).run_stdio_async()
