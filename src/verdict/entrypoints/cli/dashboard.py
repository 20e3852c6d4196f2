"""The `dashboard` and `demo` commands."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, progress, say
from verdict.entrypoints.cli.running import with_services
from verdict.entrypoints.cli.serve import PAGE_ADDRESSES, page_settings, run_server, server_services
from verdict.entrypoints.defaults import DEMO_STORAGE

if TYPE_CHECKING:
    from verdict.entrypoints.services import Services


def _serve_dashboard(storage: str, tenant_id: str, host: str, port: int, *, open_browser: bool) -> None:
    from verdict.entrypoints.server import Server

    settings = page_settings(storage, tenant_id, host)
    services = server_services(storage)
    run_server(Server(settings, services), host, port, PAGE_ADDRESSES, open_browser=open_browser)


@click.command("dashboard")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but a loopback address needs a key in the store, or VERDICT_USER, "
    "VERDICT_PASS and VERDICT_ALLOWED_HOSTS.",
)
@click.option(
    "--port",
    type=options.PORT,
    default=8000,
    show_default=True,
    help="The dashboard's port. 0 takes a free one.",
)
@click.option("--open/--no-open", "open_browser", help="Open the dashboard in a browser.")
@options.storage
@click.option("--db", metavar="PATH", help="A SQLite file, in place of --storage. Also VERDICT_DB.")
@options.tenant_id
@click.pass_context
def dashboard_command(
    context: click.Context,
    host: str,
    port: int,
    open_browser: bool,
    storage: str,
    db: str | None,
    tenant_id: str,
) -> None:
    """Browse your calls, alerts and scores in a browser.

    It serves the dashboard and the GraphQL API until you stop it.
    """

    source = context.get_parameter_source("storage")
    if db and source == ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --storage or --db, not both")
    if source == ParameterSource.DEFAULT:
        storage = os.environ.get("VERDICT_DB") or storage
    _serve_dashboard(db or storage, tenant_id, host, port, open_browser=open_browser)


@click.command("demo")
@click.option("--serve/--no-serve", default=True, help="Serve the dashboard afterwards.")
@click.option(
    "--port",
    type=options.PORT,
    default=8000,
    show_default=True,
    help="The dashboard's port. 0 takes a free one.",
)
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
    from verdict.domain.drift.model import Comparison
    from verdict.domain.drift.policy import Monitor
    from verdict.entrypoints.cli.views.comparison import print_comparison
    from verdict.entrypoints.cli.views.monitor import print_first_alarm

    async def job(services: Services) -> tuple[Comparison, Monitor]:
        with progress("Making the demo") as show:
            await services.demo.fill(tenant_id, show)
        say(
            f"Synthetic traffic of an invented support assistant is in {services.database.location}.\n",
            err=as_json,
        )
        comparison = await services.compare.run(tenant_id, CompareRequest())
        return comparison, await services.monitors.reads.status(tenant_id)

    comparison, monitor = with_services(storage, job, create=True)
    if as_json:
        print_json(comparison)
    else:
        print_comparison(comparison)
        print_first_alarm(monitor)
    if serve:
        _serve_dashboard(storage, tenant_id, "127.0.0.1", port, open_browser=True)
