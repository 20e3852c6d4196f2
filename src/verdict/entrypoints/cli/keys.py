"""The `key` and `audit` commands."""

import click

from verdict.domain.access import ROLES, AuditEvent, Role
from verdict.domain.paging import MAX_PAGE_SIZE
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.services import Services


@click.group("key")
def key_command() -> None:
    """Make, list and revoke the keys that a server asks for."""


@key_command.command()
@click.option(
    "--role",
    type=click.Choice(ROLES),
    required=True,
    help="ingest may send records, read may look at everything but keys, and admin may do anything.",
)
@click.option("--name", default="", help="Whose key it is. The audit log shows this.")
@store_command(create=True)
@options.always_json
async def create(services: Services, tenant_id: str, role: Role, name: str) -> None:
    """Make a key, and print it this once.

    From its first key on, a store's servers ask everyone for one.
    """
    print_json(await services.keys.create(tenant_id, role, name))


@key_command.command("list")
@store_command()
@options.always_json
async def list_(services: Services, tenant_id: str) -> None:
    """List a tenant's keys, with their last use."""
    print_json({"keys": await services.keys.of_tenant(tenant_id)})


@key_command.command()
@click.argument("key_id")
@store_command()
@options.always_json
async def revoke(services: Services, tenant_id: str, key_id: str) -> None:
    """End a key, and the sign-ins that were made with it."""
    print_json(await services.keys.revoke(tenant_id, key_id))


@click.command("audit")
@click.option(
    "--limit", type=click.IntRange(1), default=100, show_default=True, help="How many entries to show."
)
@store_command()
@options.as_json
async def audit_command(services: Services, tenant_id: str, limit: int, as_json: bool) -> None:
    """Show who deleted data, accepted incidents and changed keys."""
    events: list[AuditEvent] = []
    while len(events) < limit and (
        more := await services.audit.events(tenant_id, MAX_PAGE_SIZE, len(events))
    ):
        events += more[: limit - len(events)]
    if as_json:
        print_json({"events": events})
        return
    for each in events:
        say(f"{each.at:%Y-%m-%d %H:%M:%S}  {each.actor}  {each.action}: {each.detail}")
    if not events:
        say("Nothing has been recorded yet.", err=True)
