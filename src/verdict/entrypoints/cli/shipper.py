"""The `shipper` command."""

import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say, warn
from verdict.entrypoints.cli.receivers import key_variable, read_key

if TYPE_CHECKING:
    from verdict.domain.ports.io import Spool


_SECONDS = click.FloatRange(0, 86_400, min_open=True)
_COUNT = click.IntRange(1)


@click.command("shipper", context_settings={"show_default": True})
@click.option(
    "--spool-directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The spool: the folder that the SDK writes to.",
)
@click.option(
    "--collector-url", metavar="URL", help="Where to upload, such as https://collector.example.com."
)
@key_variable
@click.option("--once", is_flag=True, help="Upload what is there now, and stop.")
@click.option("--status", is_flag=True, help="Only show what is waiting. It needs no key and no network.")
@click.option(
    "--allow-insecure-http",
    is_flag=True,
    help="Allow sending the key and the records to another host unencrypted.",
)
@click.option(
    "--poll-seconds", type=_SECONDS, default=5, help="Seconds to pause between rounds of uploading."
)
@click.option("--request-timeout", type=_SECONDS, default=15, help="Seconds to wait for an answer.")
@click.option("--max-attempts", type=_COUNT, default=5, help="How often to try each batch in one round.")
@click.option("--max-batches", type=_COUNT, default=128, help="The most batches to upload in one round.")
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
    """Upload this host's captured calls to a collector.

    With transport="file", the SDK writes to a folder called a spool. A spool file is deleted once the SDK has
    finished (sealed) it and the collector has accepted all of its records.
    """
    from verdict.adapters.spool.directory import SpoolDirectory
    from verdict.adapters.spool.uploader import HttpUploader, server_url
    from verdict.app.ingest.shipper import Shipper

    if once and status:
        raise click.UsageError("Give --once or --status, not both")
    directory = spool_directory.expanduser()
    if (once or status) and not directory.is_dir():
        raise InputError(f"There is no spool at {directory}. Check --spool-directory")
    spool = SpoolDirectory(directory)
    if status:
        _show(spool, as_json)
        return

    url = server_url(collector_url, "--collector-url", allow_insecure_http, "--allow-insecure-http")
    uploader = HttpUploader(url, read_key(api_key_env), request_timeout)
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
        raise VerdictError("Some records were rejected. Their files stay in the spool")


def _show(spool: "Spool", as_json: bool) -> None:
    from verdict.app.ingest.shipper import spool_status

    now = spool_status(spool)
    if as_json:
        print_json(now)
        return
    say(f"Status:   {now.status}")
    say(f"Backlog:  {now.backlog_bytes:,} bytes, of which {now.pending_bytes:,} are still to send")
    say(
        f"Files:    {now.open_segments:,} open, {now.sealed_segments:,} sealed, {now.rejected_segments:,} rejected, "
        f"{now.incomplete_segments:,} ending in half a line"
    )
    say(f"Records:  {now.accepted_records:,} accepted and {now.rejected_records:,} rejected so far")
    for label, moment in (("Appended:", now.last_append_at), ("Receipt: ", now.last_receipt_at)):
        if moment:
            say(f"{label} {moment:%Y-%m-%d %H:%M:%S} UTC")
    if now.last_error:
        say(f"Error:    {now.last_error}")
