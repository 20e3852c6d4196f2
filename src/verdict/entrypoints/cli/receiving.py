"""What the commands that receive OTLP share."""

import os

import click

# Senders give up on a request after ten seconds, and should hear that the store is busy before then.
BUSY_SECONDS = 4

workers = click.option(
    "--workers",
    type=click.IntRange(0, 32),
    # Three keep the one writer busy.
    default=lambda: min(os.cpu_count() or 1, 3),
    show_default="one a core, up to 3",
    help="Processes that decode and redact large OTLP requests. With 0, the server does it itself.",
)
