"""The commands that receive records over HTTP: `collector` and `import receive-otlp`."""

import os
import re
from pathlib import Path
from typing import Any

import click

from verdict.domain.errors import InputError
from verdict.domain.values import checked_id, is_loopback
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.importing import print_counts
from verdict.entrypoints.cli.serve import (
    SENDERS_WAIT_SECONDS,
    max_in_flight,
    max_request_bytes,
    require_keys,
    run_server,
    server_services,
    workers,
)
from verdict.entrypoints.defaults import STORAGE_VARIABLE, TENANT_VARIABLE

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
@click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. The collector speaks plain HTTP, so put TLS in front of any but loopback.",
)
@click.option("--port", type=options.PORT, default=8765, help="The port to listen on.")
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
@max_in_flight
@workers
@options.redaction_rules
@options.prices
def collector_command(
    host: str,
    port: int,
    storage: str,
    tenant_id: str,
    api_key_env: str,
    max_in_flight: int,
    workers: int,
    redaction_rules: Path | None,
    prices: Any,
) -> None:
    """Collect calls from other hosts into PostgreSQL.

    It receives what `verdict shipper` uploads, and OpenTelemetry traces (OTLP). Run as many collectors as you
    like: they keep no state.
    """
    from verdict.adapters.sql.urls import is_postgres
    from verdict.entrypoints.receivers.intake import Intake
    from verdict.entrypoints.server import Server
    from verdict.entrypoints.web.settings import DashboardSettings

    key = read_key(api_key_env)
    if not is_postgres(storage):
        raise InputError(
            "A collector needs a PostgreSQL URL as --storage. For a SQLite store, run: verdict serve"
        )
    settings = DashboardSettings.of_receiver(storage, checked_id("--tenant-id", tenant_id), key)
    services = server_services(storage, redaction_rules, prices, busy_seconds=SENDERS_WAIT_SECONDS)
    intake = Intake(services, max_in_flight=max_in_flight, workers=workers)
    said = f"Collecting at {{url}} into {services.database.location}"
    run_server(Server(settings, services, pages=False, intake=intake), host, port, said)


@click.command("receive-otlp")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but a loopback address needs a key.",
)
@click.option("--port", type=options.PORT, default=4318, show_default=True, help="The port to listen on.")
@max_request_bytes
@options.source_scope
@workers
@options.redaction_rules
@options.prices
@options.storage
@options.import_tenant_id
@options.always_json
def receive_otlp_command(
    host: str,
    port: int,
    max_request_bytes: int,
    source_scope: str,
    workers: int,
    redaction_rules: Path | None,
    prices: Any,
    storage: str,
    tenant_id: str | None,
) -> None:
    """Receive calls from OpenTelemetry, until stopped.

    It takes traces and GenAI logs over OTLP/HTTP. If VERDICT_COLLECTOR_API_KEY is set, senders must give it
    as a bearer token.
    """
    from verdict.entrypoints.receivers.intake import Intake
    from verdict.entrypoints.server import Server
    from verdict.entrypoints.web.settings import DashboardSettings

    key, exposed = _configured_key(), not is_loopback(host)
    if exposed and key is None:
        require_keys(storage, tenant_id, host, "ingest", f"set {_KEY_VARIABLE}")
    settings = DashboardSettings.of_receiver(storage, tenant_id, key, exposed=exposed)
    services = server_services(storage, redaction_rules, prices, busy_seconds=SENDERS_WAIT_SECONDS)
    intake = Intake(
        services,
        batches=False,
        max_request_bytes=max_request_bytes,
        workers=workers,
        source_scope=source_scope,
    )
    said = f"Receiving OTLP at {{url}}/v1/traces into {services.database.location}"
    run_server(Server(settings, services, pages=False, intake=intake), host, port, said)
    print_counts(intake.otlp_total)
