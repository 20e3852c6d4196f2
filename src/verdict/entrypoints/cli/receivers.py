"""The commands that receive records over HTTP: `collector` and `import receive-otlp`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError
from verdict.domain.values import checked_id, is_loopback
from verdict.entrypoints.cli import options, serve
from verdict.entrypoints.cli.importing import print_counts
from verdict.entrypoints.defaults import STORAGE_VARIABLE, TENANT_VARIABLE

if TYPE_CHECKING:
    from verdict.entrypoints.receivers.intake import Intake
    from verdict.entrypoints.web.settings import DashboardSettings

# Senders give up on a request after ten seconds, and should hear that the store is busy before then.
_BUSY_SECONDS = 4
_KEY_VARIABLE = "VERDICT_COLLECTOR_API_KEY"
_KEY = re.compile(r"[!-~][ -~]{14,510}[!-~]")

# The key itself is never a flag, which the machine's other users could see.
key_variable = click.option(
    "--api-key-env",
    default=_KEY_VARIABLE,
    metavar="NAME",
    help="The environment variable that holds the collector's key.",
)


def read_key(variable: str) -> str:
    if key := _configured_key(variable):
        return key
    raise InputError(f"Set {variable} to the collector's key. One way to make one: openssl rand -hex 32")


def _configured_key(variable: str = _KEY_VARIABLE) -> str | None:
    key = os.environ.get(variable) or None
    if key is not None and not _KEY.fullmatch(key):
        raise InputError(f"{variable} must be 16 to 512 printable ASCII characters")
    return key


@click.command("collector", context_settings={"show_default": True})
@serve.host_flag("The collector speaks plain HTTP, so put TLS in front of any but loopback.")
@serve.port_flag(8765, "The port to listen on.")
@click.option(
    "--storage",
    required=True,
    envvar=STORAGE_VARIABLE,
    metavar="URL",
    help="The PostgreSQL URL of the store. Also VERDICT_STORAGE.",
)
@click.option(
    "--tenant-id",
    required=True,
    envvar=TENANT_VARIABLE,
    help="Store every record under this tenant, whichever tenant it names. Also VERDICT_TENANT_ID.",
)
@key_variable
@serve.max_in_flight
@serve.workers
@options.redaction_rules
@options.prices
def collector_command(storage: str, tenant_id: str, api_key_env: str, **flags: Any) -> None:
    """Collect calls from other hosts into PostgreSQL.

    It receives what `verdict shipper` uploads, and OpenTelemetry traces (OTLP). Run as many collectors as you
    like: they keep no state.
    """
    from verdict.adapters.sql.urls import is_postgres
    from verdict.entrypoints.web.settings import DashboardSettings

    key = read_key(api_key_env)
    if not is_postgres(storage):
        raise InputError(
            "A collector needs a PostgreSQL URL as --storage. For a SQLite store, run: verdict serve"
        )
    settings = DashboardSettings.of_receiver(storage, checked_id("--tenant-id", tenant_id), key)
    _receive(settings, "Collecting at {url}", **flags)


@click.command("receive-otlp")
@serve.host_flag("Any but a loopback address needs a key.")
@serve.port_flag(4318, "The port to listen on.")
@serve.max_request_bytes
@options.source_scope
@serve.workers
@options.redaction_rules
@options.prices
@options.storage
@options.import_tenant_id
@options.always_json
def receive_otlp_command(storage: str, tenant_id: str | None, host: str, **flags: Any) -> None:
    """Receive calls from OpenTelemetry, until stopped.

    It takes traces and GenAI logs over OTLP/HTTP. If VERDICT_COLLECTOR_API_KEY is set, senders must give it
    as a bearer token.
    """
    from verdict.entrypoints.web.settings import DashboardSettings

    key, exposed = _configured_key(), not is_loopback(host)
    if exposed and key is None:
        serve.require_keys(storage, tenant_id, host, "ingest", f"set {_KEY_VARIABLE}")
    settings = DashboardSettings.of_receiver(storage, tenant_id, key, exposed=exposed)
    intake = _receive(settings, "Receiving OTLP at {url}/v1/traces", host, batches=False, **flags)
    print_counts(intake.otlp_total)


def _receive(
    settings: "DashboardSettings",
    said: str,
    host: str,
    port: int,
    redaction_rules: Path | None,
    prices: Any,
    **intake_flags: Any,
) -> "Intake":
    """Runs a server without pages until it is stopped."""
    from verdict.entrypoints.receivers.intake import Intake
    from verdict.entrypoints.server import Server

    services = serve.server_services(settings.storage, redaction_rules, prices, busy_seconds=_BUSY_SECONDS)
    intake = Intake(services, **intake_flags)
    server = Server(settings, services, pages=False, intake=intake)
    serve.run_server(server, host, port, f"{said} into {services.database.location}")
    return intake
