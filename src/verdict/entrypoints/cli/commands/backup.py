from pathlib import Path

import click

from verdict.entrypoints.cli import options


@click.command("backup")
@click.argument("destination", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
@options.storage
@options.as_json
def command(destination: Path, overwrite: bool, storage: str, as_json: bool) -> None:
    """Copy a SQLite store, with all of its tenants, while it is in use.

    The copy is a store like any other. To restore it, point --storage at it.
    """
    from verdict.entrypoints.cli.output import print_json, progress, say
    from verdict.entrypoints.wiring.copies import back_up_store

    destination = destination.expanduser()
    with progress("Backing up"):
        traces = back_up_store(storage, destination, overwrite=overwrite)
    size = destination.stat().st_size
    if as_json:
        print_json({"path": str(destination), "bytes": size, "traces": traces})
    else:
        say(f"Copied and checked {destination}: {traces:,} traces, {size / 2**20:,.1f} MiB.")
