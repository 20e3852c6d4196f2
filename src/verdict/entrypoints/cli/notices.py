"""The `notices` commands."""

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.values import count
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import say
from verdict.entrypoints.cli.running import with_services


@click.group("notices")
def notices_command() -> None:
    """Test the webhook and Slack, or give up what one will not take."""


@notices_command.command("test")
@options.storage
@options.tenant_id
def send_test(storage: str, tenant_id: str) -> None:
    """Send a test notice to each destination that is set in this environment."""
    tried = with_services(storage, lambda services: services.notifier().test(tenant_id), create=True)
    if not tried:
        raise InputError(
            "No destination is set here. Set VERDICT_WEBHOOK_URL or VERDICT_SLACK_WEBHOOK_URL, "
            "or the variable that the schedule names"
        )
    for each in tried:
        if each.delivered_at:
            say(f"{each.destination}: delivered")
    if failed := [f"{each.destination}: {each.last_error}" for each in tried if each.last_error]:
        raise VerdictError("\n".join(failed))


@notices_command.command()
@click.argument("destination", type=click.Choice(["webhook", "slack"]))
@options.storage
@options.tenant_id
def discard(destination: str, storage: str, tenant_id: str) -> None:
    """Give up the notices that wait for a failing destination."""
    number = with_services(storage, lambda services: services.notifier().discard(tenant_id, destination))
    say(f"Discarded {count(number, 'notice')}.")
