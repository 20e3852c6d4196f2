"""The `doctor` command."""

import os
from pathlib import Path

import click

from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say
from verdict.entrypoints.defaults import DEFAULT_STORAGE, ENDPOINT_VARIABLE

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command("doctor")
@options.storage
@options.tenant_id
@click.option(
    "--spool-directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The application's spool_directory, if it names one.",
)
@options.as_json
def doctor_command(storage: str, tenant_id: str, spool_directory: Path | None, as_json: bool) -> None:
    """Find out why calls, judgments or notices are not arriving.

    Run it in the folder and the environment of your application, or of the server. It calls no model, sends
    no notice and prints no key. It exits with 1 if it finds a problem.
    """
    from verdict.entrypoints.cli import host_checks

    checks = [*host_checks.environment_checks(), *host_checks.spool_checks(spool_directory)]
    if server := os.environ.get(ENDPOINT_VARIABLE):
        checks.append(host_checks.server_check(server))
    # An application that sends to a server has no store of its own.
    if not (server and storage == DEFAULT_STORAGE):
        checks += host_checks.store_checks(storage, tenant_id)
    if as_json:
        print_json({"checks": checks})
    for each in [] if as_json else checks:
        say(f"{each.status:8}", fg=_COLOURS[each.status], nl=False)
        say(f"{each.subject:9}{each.text}")
    if any(each.status == "problem" for each in checks):
        raise SystemExit(1)
