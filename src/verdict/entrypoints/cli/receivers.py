"""The commands that move records between hosts: `collector`, `shipper` and `import receive-otlp`."""

import os
import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.values import checked_id
from verdict.entrypoints.auth import KEY_VARIABLE, configured_key
from verdict.entrypoints.cli import options

if TYPE_CHECKING:
    from verdict.adapters.spool.uploader import HttpUploader
    from verdict.domain.ports.io import Spool


key_variable = click.option(
    "--api-key-env",
    default=KEY_VARIABLE,
    metavar="NAME",
    help="The environment variable that holds the collector's key.",
)


def read_key(variable: str) -> str:
    if key := configured_key(variable):
        return key
    raise InputError(f"Set {variable} to the collector's key. One way to make one: openssl rand -hex 32")


# Senders give up on a request after ten seconds, and should hear that the store is busy before then.
BUSY_SECONDS = 4

workers_flag = click.option(
    "--workers",
    type=click.IntRange(0, 32),
    # Three keep the one writer busy.
    default=lambda: min(os.cpu_count() or 1, 3),
    show_default="one a core, up to 3",
    help="Processes that decode and redact large OTLP requests. With 0, the server does it itself.",
)


@click.command("collector", context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="It speaks plain HTTP, so put TLS in front of any other.")
@click.option("--port", type=options.PORT, default=8765)
@click.option(
    "--storage",
    required=True,
    envvar="VERDICT_STORAGE",
    metavar="URL",
    help="PostgreSQL. Also VERDICT_STORAGE.",
)
@click.option(
    "--tenant-id",
    required=True,
    envvar="VERDICT_TENANT_ID",
    help="The workspace to store in, whichever the records name. Also VERDICT_TENANT_ID.",
)
@key_variable
@click.option("--max-in-flight", type=click.IntRange(1), default=16, help="More requests than this get 503.")
@workers_flag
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
    """Receive shippers' batches and OTLP into PostgreSQL.

    Run as many as you like: they keep no state.
    """
    from verdict.adapters.sql.urls import is_postgres
    from verdict.adapters.toml_files import load_redactor
    from verdict.entrypoints.cli.output import say
    from verdict.entrypoints.cli.running import check_store
    from verdict.entrypoints.receivers.collector import collector_app
    from verdict.entrypoints.services import open_store
    from verdict.entrypoints.serving import listen, serve, url_of

    key = read_key(api_key_env)
    if not is_postgres(storage):
        raise InputError(
            "A collector needs a PostgreSQL URL as --storage. To fill a SQLite store: verdict import agent-file"
        )
    services = open_store(storage, busy_seconds=BUSY_SECONDS)
    app = collector_app(
        services,
        checked_id("--tenant-id", tenant_id),
        key,
        max_in_flight,
        load_redactor(redaction_rules),
        prices,
        workers,
    )
    check_store(storage)
    listener = listen(host, port)
    say(f"Collecting at {url_of(listener)} into {services.database.location}", err=True)
    serve(app, listener)


_SECONDS = click.FloatRange(0, 86_400, min_open=True)
_COUNT = click.IntRange(1)


@click.command("shipper", context_settings={"show_default": True})
@click.option("--spool-directory", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--collector-url", metavar="URL", help="Such as https://collector.example.com.")
@key_variable
@click.option("--once", is_flag=True, help="Ship what is there now, and stop.")
@click.option("--status", is_flag=True, help="Only show the backlog. Needs no key and no network.")
@click.option(
    "--allow-insecure-http", is_flag=True, help="Send the key and records to another host in clear."
)
@click.option("--poll-seconds", type=_SECONDS, default=5, help="The pause between rounds.")
@click.option("--request-timeout", type=_SECONDS, default=15, help="Seconds to wait for an answer.")
@click.option("--max-attempts", type=_COUNT, default=5, help="For each batch in a round.")
@click.option("--max-batches", type=_COUNT, default=128, help="In a round.")
@options.as_json
def shipper_command(
    spool_directory: Path,
    collector_url: str | None,
    api_key_env: str,
    once: bool,
    status: bool,
    allow_insecure_http: bool,
    poll_seconds: float,
    request_timeout: float,
    as_json: bool,
    **limits: int,
) -> None:
    """Upload the file transport's spool to a collector.

    A segment is deleted once it is sealed and all of its records are accepted.
    """
    from verdict.adapters.spool.directory import SpoolDirectory
    from verdict.app.ingest.shipper import Shipper
    from verdict.entrypoints.cli.output import warn

    if once and status:
        raise click.UsageError("Give --once or --status, not both")
    directory = spool_directory.expanduser()
    if (once or status) and not directory.is_dir():
        raise InputError(f"There is no spool at {directory}. Check --spool-directory")
    spool = SpoolDirectory(directory)
    if status:
        _show(spool, as_json)
        return

    uploader = _uploader(collector_url, api_key_env, request_timeout, allow_insecure_http)
    directory.mkdir(0o700, parents=True, exist_ok=True)
    with closing(uploader), spool.claimed():
        shipper = Shipper(spool, uploader, pause=time.sleep, notify=warn, **limits)
        try:
            if once:
                shipper.ship()
            else:
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                with suppress(KeyboardInterrupt):
                    shipper.keep_shipping(poll_seconds)
        finally:
            _show(spool, as_json)
    if once and shipper.rejected_records:
        raise VerdictError("Some records were rejected. Their segments stay in the spool")


def _uploader(url: str | None, key_variable: str, timeout: float, allow_insecure: bool) -> "HttpUploader":
    import httpx

    from verdict.adapters.spool.uploader import HttpUploader
    from verdict.domain.values import is_loopback

    try:
        parts = httpx.URL(url or "")
    except httpx.InvalidURL:
        parts = httpx.URL()
    if (
        parts.scheme not in ("http", "https")
        or not parts.host
        or parts.userinfo
        or parts.query
        or parts.fragment
    ):
        raise InputError("--collector-url must be like https://HOST:PORT, without a login or a query")
    is_local = is_loopback(parts.host)
    if parts.scheme == "http" and not (is_local or allow_insecure):
        raise InputError(
            f"http would show the key on the way to {parts.host}. Use https, or --allow-insecure-http"
        )
    return HttpUploader(str(parts), read_key(key_variable), timeout, use_proxies=not is_local)


def _show(spool: "Spool", as_json: bool) -> None:
    from verdict.app.ingest.shipper import spool_status
    from verdict.entrypoints.cli.output import print_json, say

    now = spool_status(spool)
    if as_json:
        print_json(now)
        return
    say(f"Status:   {now.status}")
    say(f"Backlog:  {now.backlog_bytes:,} bytes, of which {now.pending_bytes:,} are still to send")
    say(
        f"Segments: {now.open_segments:,} open, {now.sealed_segments:,} sealed, {now.rejected_segments:,} rejected, "
        f"{now.incomplete_segments:,} ending in half a line"
    )
    say(f"Records:  {now.accepted_records:,} accepted and {now.rejected_records:,} rejected so far")
    for label, moment in (("Appended:", now.last_append_at), ("Receipt: ", now.last_receipt_at)):
        if moment:
            say(f"{label} {moment:%Y-%m-%d %H:%M:%S} UTC")
    if now.last_error:
        say(f"Error:    {now.last_error}")


@click.command("receive-otlp")
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, a key is required.")
@click.option("--port", type=options.PORT, default=4318, show_default=True)
@click.option(
    "--max-request-bytes",
    type=click.IntRange(min=1),
    default=64 * 2**20,
    show_default=True,
    help="The limit on a body, both as sent and once inflated.",
)
@options.source_scope
@workers_flag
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
    """Receive OTLP/HTTP traces and GenAI logs until stopped.

    If VERDICT_COLLECTOR_API_KEY is set, senders must give it as a bearer token.
    """
    from verdict.adapters.toml_files import load_redactor
    from verdict.domain.ingest.records import ImportSummary
    from verdict.domain.values import is_loopback
    from verdict.entrypoints.auth import KEY_VARIABLE, configured_key
    from verdict.entrypoints.cli.output import say
    from verdict.entrypoints.cli.running import check_store
    from verdict.entrypoints.cli.telemetry import print_counts
    from verdict.entrypoints.receivers.http import InFlight
    from verdict.entrypoints.receivers.otlp import MAX_IN_FLIGHT, otlp_routes, receiver_app
    from verdict.entrypoints.receivers.otlp_ingest import OtlpIngest
    from verdict.entrypoints.services import open_store
    from verdict.entrypoints.serving import listen, serve, url_of

    key = configured_key()
    if key is None and not is_loopback(host):
        raise InputError(f"Set {KEY_VARIABLE} to listen on {host}. Without a key, only loopback is allowed")
    services = open_store(storage, busy_seconds=BUSY_SECONDS)
    otlp = OtlpIngest(services, tenant_id, load_redactor(redaction_rules), prices, source_scope, workers)
    check_store(storage)
    total = ImportSummary()

    async def receive(body: bytes, is_protobuf: bool, is_logs: bool) -> ImportSummary:
        summary = await otlp.receive(body, is_protobuf, is_logs)
        total.add(summary)
        return summary

    async def close() -> None:
        await otlp.close()
        print_counts(total)

    app = receiver_app(otlp_routes(receive, key, InFlight(MAX_IN_FLIGHT), max_request_bytes), close)
    listener = listen(host, port)
    say(f"Receiving OTLP at {url_of(listener)}/v1/traces into {services.database.location}", err=True)
    serve(app, listener)
