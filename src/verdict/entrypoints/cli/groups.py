"""The root group of commands, which is the one place where a failure becomes a message and an exit code."""

import importlib
from typing import Any, NoReturn

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.entrypoints.cli.output import say


class LazyGroup(click.Group):
    """A group that lists its commands under headings, and imports a command's module only when it is needed.

    The module defines the command `pass-rates` as `pass_rates_command`.
    """

    def __init__(self, *args: Any, sections: dict[str, dict[str, str]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections
        self._modules = {name: module for section in sections.values() for name, module in section.items()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return None
        module = importlib.import_module(f"{__package__}.{self._modules[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._modules))
        for heading, names in self._sections.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(heading):
                formatter.write_dl(
                    [
                        (name.ljust(width), each.get_short_help_str(2 * formatter.width))
                        for name, each in commands
                        if each
                    ]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except VerdictError as error:
            _fail(str(error), 2 if isinstance(error, InputError) else 1)
        except OSError as error:
            if error.filename is None:
                raise
            _fail(f"{error.filename}: {error.strerror}", 2)


def _fail(message: str, exit_code: int) -> NoReturn:
    say(f"Error: {message}", err=True)
    raise SystemExit(exit_code)
