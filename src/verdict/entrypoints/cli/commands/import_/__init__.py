import sys

import click

from verdict.entrypoints.cli.groups import ModuleGroup


@click.group("import", cls=ModuleGroup, package=sys.modules[__name__])
def command() -> None:
    """Bring in calls from files, other tools and local histories."""
