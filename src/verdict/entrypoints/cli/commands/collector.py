from pathlib import Path
from typing import Any

import click

from verdict.domain.errors import InputError
from verdict.domain.ids import checked_id
from verdict.entrypoints.cli import options, receiving
from verdict.entrypoints.cli.collector_key import key_variable, read_key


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
@receiving.workers
@options.redaction_rules
@options.prices
def command(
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
    from verdict.entrypoints.cli.output import say
    from verdict.entrypoints.cli.running import check_store
    from verdict.entrypoints.receivers.collector import collector_app
    from verdict.entrypoints.serving import listen, serve, url_of
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.store import is_postgres, store_at

    key = read_key(api_key_env)
    if not is_postgres(storage):
        raise InputError(
            "A collector needs a PostgreSQL URL as --storage. To fill a SQLite store: verdict import agent-file"
        )
    store = store_at(storage, busy_seconds=receiving.BUSY_SECONDS)
    app = collector_app(
        store,
        checked_id("--tenant-id", tenant_id),
        key,
        max_in_flight,
        build_redactor(redaction_rules),
        prices,
        workers,
    )
    check_store(storage)
    listener = listen(host, port)
    say(f"Collecting at {url_of(listener)} into {store.location}", err=True)
    serve(app, listener)
