"""The commands that receive records over HTTP: `collector` and `import receive-otlp`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError
from verdict.domain.values import checked_id, is_loopback
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.importing import print_counts
from verdict.entrypoints.cli.output import say
from verdict.entrypoints.cli.running import check_store
from verdict.entrypoints.defaults import STORAGE_VARIABLE, TENANT_VARIABLE

if TYPE_CHECKING:
    pass


if TYPE_CHECKING:
    from verdict.entrypoints.services import Services

_KEY_VARIABLE = "VERDICT_COLLECTOR_API_KEY"
_KEY = re.compile(r"[!-~][ -~]{14,510}[!-~]")

# The key itself is never a flag, which the machine's other users could see.
key_variable = click.option(
    "--api-key-env",
    default=_KEY_VARIABLE,
    metavar="NAME",
    help="The environment variable that holds the collector's key.",
)


# Senders give up on a request after ten seconds, and should hear that the store is busy before then.
_BUSY_SECONDS = 4

_workers = click.option(
    "--workers",
    type=click.IntRange(0, 32),
    # Three keep the one writer busy.
    default=lambda: min(os.cpu_count() or 1, 3),
    show_default="one a core, up to 3",
    help="How many processes decode and redact large OTLP requests. With 0, the server does it itself.",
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
@click.option(
    "--max-in-flight",
    type=click.IntRange(1),
    default=16,
    help="How many requests to handle at once. Others get 503, which senders retry.",
)
@_workers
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
    from verdict.entrypoints.receivers.collector import collector_app
    from verdict.entrypoints.serving import listen, serve, url_of

    key = read_key(api_key_env)
    if not is_postgres(storage):
        raise InputError(
            "A collector needs a PostgreSQL URL as --storage. To fill a SQLite store: verdict import agent-file"
        )
    services = _services(storage, redaction_rules, prices)
    app = collector_app(services, checked_id("--tenant-id", tenant_id), key, max_in_flight, workers)
    check_store(storage)
    listener = listen(host, port)
    say(f"Collecting at {url_of(listener)} into {services.database.location}", err=True)
    serve(app, listener)


@click.command("receive-otlp")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but a loopback address needs a key.",
)
@click.option("--port", type=options.PORT, default=4318, show_default=True, help="The port to listen on.")
@click.option(
    "--max-request-bytes",
    type=click.IntRange(min=1),
    default=64 * 2**20,
    show_default=True,
    help="The largest request body, both as sent and once decompressed.",
)
@options.source_scope
@_workers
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
    from verdict.domain.ingest.records import ImportSummary
    from verdict.entrypoints.receivers.http import InFlight
    from verdict.entrypoints.receivers.otlp import MAX_IN_FLIGHT, otlp_routes, receiver_app
    from verdict.entrypoints.receivers.otlp_ingest import OtlpIngest
    from verdict.entrypoints.receivers.scores import score_routes
    from verdict.entrypoints.serving import listen, serve, url_of

    key = _configured_key()
    if key is None and not is_loopback(host):
        raise InputError(f"Set {_KEY_VARIABLE} to listen on {host}. Without a key, only loopback is allowed")
    services = _services(storage, redaction_rules, prices)
    otlp = OtlpIngest(services, tenant_id, source_scope, workers)
    check_store(storage)
    total = ImportSummary()

    async def receive(body: bytes, is_protobuf: bool, is_logs: bool) -> ImportSummary:
        summary = await otlp.receive(body, is_protobuf, is_logs)
        total.add(summary)
        return summary

    async def close() -> None:
        await otlp.close()
        print_counts(total)

    in_flight = InFlight(MAX_IN_FLIGHT)
    scores = score_routes(services.scores, tenant_id, key, in_flight)
    app = receiver_app(otlp_routes(receive, key, in_flight, max_request_bytes), close, scores)
    listener = listen(host, port)
    say(f"Receiving OTLP at {url_of(listener)}/v1/traces into {services.database.location}", err=True)
    serve(app, listener)


def _services(storage: str, redaction_rules: Path | None, prices: Any) -> "Services":
    from verdict.adapters.toml_files import load_redactor
    from verdict.entrypoints.services import open_store

    services = open_store(storage, busy_seconds=_BUSY_SECONDS)
    return services.using(redactor=load_redactor(redaction_rules), prices=prices)
