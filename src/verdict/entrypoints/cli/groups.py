"""Groups of commands, and the one place where a failure becomes a message and an exit code."""

import importlib
from typing import Any, NoReturn

import click

from verdict.domain.errors import InputError, VerdictError


class LazyGroup(click.Group):
    """A group that imports a command's module only when it is needed.

    The module defines the command `agent-file` as `agent_file_command`.
    """

    def __init__(self, *args: Any, modules: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self._modules, *self.commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return self.commands.get(cmd_name)
        module = importlib.import_module(f"{__package__}.{self._modules[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except VerdictError as error:
            _fail(str(error), 2 if isinstance(error, InputError) else 1)
        except OSError as error:
            if error.filename is None:
                raise
            _fail(f"{error.filename}: {error.strerror}", 2)


class SectionedGroup(LazyGroup):
    """A group whose help lists its commands under headings."""

    def __init__(self, *args: Any, sections: dict[str, dict[str, str]], **kwargs: Any) -> None:
        modules = {name: module for section in sections.values() for name, module in section.items()}
        super().__init__(*args, modules=modules, **kwargs)
        self._sections = sections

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


def _fail(message: str, exit_code: int) -> NoReturn:
    from verdict.entrypoints.cli.output import say

    say(f"Error: {message}", err=True)
    raise SystemExit(exit_code)
