"""The key that a collector and its shippers share. It is never a flag, which other users could see."""

import click

from verdict.domain.errors import InputError
from verdict.entrypoints.receivers.keys import KEY_VARIABLE, configured_key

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
