from pathlib import Path
from typing import Any

import click

from verdict.domain.errors import InputError
from verdict.entrypoints.cli import options, receiving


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
@receiving.workers
@options.redaction_rules
@options.prices
@options.storage
@options.import_tenant_id
@options.always_json
def command(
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
    from verdict.domain.addresses import is_loopback
    from verdict.domain.records import ImportSummary
    from verdict.entrypoints.cli.importing import print_counts
    from verdict.entrypoints.cli.output import say
    from verdict.entrypoints.cli.running import check_store
    from verdict.entrypoints.receivers.keys import KEY_VARIABLE, configured_key
    from verdict.entrypoints.receivers.otlp import MAX_IN_FLIGHT, otlp_routes, receiver_app
    from verdict.entrypoints.receivers.refusals import InFlight
    from verdict.entrypoints.serving import listen, serve, url_of
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.otlp import OtlpReceiving
    from verdict.entrypoints.wiring.store import store_at

    key = configured_key()
    if key is None and not is_loopback(host):
        raise InputError(f"Set {KEY_VARIABLE} to listen on {host}. Without a key, only loopback is allowed")
    store = store_at(storage, busy_seconds=receiving.BUSY_SECONDS)
    otlp = OtlpReceiving(store, tenant_id, build_redactor(redaction_rules), prices, source_scope, workers)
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
    say(f"Receiving OTLP at {url_of(listener)}/v1/traces into {store.location}", err=True)
    serve(app, listener)
