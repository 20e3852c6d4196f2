import os

import click
from click.core import ParameterSource

from verdict.entrypoints.cli import options


@click.command("dashboard")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs a login."
)
@click.option("--port", type=options.PORT, default=8000, show_default=True)
@click.option("--open/--no-open", "open_browser", help="Open it in a browser.")
@options.storage
@click.option("--db", metavar="PATH", help="A SQLite file, in place of --storage. Also VERDICT_DB.")
@options.tenant_id
@click.pass_context
def command(
    context: click.Context,
    host: str,
    port: int,
    open_browser: bool,
    storage: str,
    db: str | None,
    tenant_id: str,
) -> None:
    """Serve the dashboard and the GraphQL API."""
    from verdict.entrypoints.cli.hosting import serve_dashboard

    source = context.get_parameter_source("storage")
    if db and source == ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --storage or --db, not both")
    if source == ParameterSource.DEFAULT:
        storage = os.environ.get("VERDICT_DB") or storage
    serve_dashboard(db or storage, tenant_id, host, port, open_browser=open_browser)
