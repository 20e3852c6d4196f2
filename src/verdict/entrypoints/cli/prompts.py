"""The `prompts` commands."""

import click
from click.core import ParameterSource

from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, say
from verdict.entrypoints.cli.running import store_command, with_services
from verdict.entrypoints.services import Services


@click.group("prompts", invoke_without_command=True)
@options.where
@options.storage
@options.tenant_id
@options.as_json
@click.pass_context
def prompts_command(context: click.Context, where: str, storage: str, tenant_id: str, as_json: bool) -> None:
    """List the versions of each system prompt, with their figures.

    Versions are found from the stored calls. Retrieved passages, names and dates make no new one.
    """
    if context.invoked_subcommand:
        # These may stand before the subcommand too.
        given = (
            name
            for name in context.params
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        )
        context.default_map = {context.invoked_subcommand: {name: context.params[name] for name in given}}
        return
    from verdict.entrypoints.cli.views.prompts import print_prompts

    found = with_services(storage, lambda services: services.prompts.list(tenant_id, where))
    if as_json:
        print_json({"prompts": found})
    else:
        print_prompts(found)


@prompts_command.command("diff")
@click.argument("old")
@click.argument("new")
@store_command()
@options.as_json
async def diff_command(services: Services, tenant_id: str, old: str, new: str, as_json: bool) -> None:
    """Show how the template, tools and settings of version NEW differ from those of OLD."""
    from verdict.entrypoints.cli.views.prompts import print_diff

    diff = await services.prompts.diff(tenant_id, old, new)
    if as_json:
        print_json({"old": old, "new": new, "diff": diff})
    elif diff:
        print_diff(diff)
    else:
        say("The two have the same template, tools and settings.", err=True)
