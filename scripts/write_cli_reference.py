"""Writes docs/cli.md from the commands' own help. A test fails when that page is out of date."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from verdict.entrypoints.cli import cli

PAGE = Path(__file__).parents[1] / "docs/cli.md"

_INTRODUCTION = """\
# Command-line reference

Use this page to look up a command or a flag. `verdict COMMAND --help` prints the same information.
`python scripts/write_cli_reference.py` writes the page, so change a command's help instead of editing it.
"""
_SHARED = ("--storage", "--tenant-id")


def reference() -> str:
    commands = list(_commands(click.Context(cli, info_name="verdict")))[1:]
    compare = next(each for each in commands if each.info_name == "compare")
    shared = [_row(option, compare) for option in _options(compare) if option.opts[0] in _SHARED]
    contents = [
        f"| [`{each.command_path}`](#{each.command_path.replace(' ', '-')}) | {_summary(each.command)} |"
        for each in commands
        if each.parent and not each.parent.parent
    ]
    parts = [
        _INTRODUCTION.strip(),
        _table("| Command | What it does |", contents),
        "Most commands take these flags, which their sections name but do not describe again:",
        _table("| Flag | Meaning |", shared),
        *(part for context in commands for part in _section(context, shared)),
    ]
    return "\n\n".join(parts) + "\n"


def _commands(context: click.Context) -> Iterator[click.Context]:
    yield context
    if isinstance(context.command, click.Group):
        for name in context.command.list_commands(context):
            command = context.command.get_command(context, name)
            if command and not command.hidden:
                yield from _commands(click.Context(command, context, name, **command.context_settings))


def _section(context: click.Context, shared: list[str]) -> Iterator[str]:
    path, command = context.command_path, context.command
    yield f"{'#' * min(len(path.split()), 3)} {path}"
    yield f"```text\n{path} {' '.join(command.collect_usage_pieces(context))}\n```"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b\n"):
            yield f"```text\n{paragraph[2:]}\n```"
        elif paragraph:
            yield _markdown(paragraph)
    rows = {option.opts[0]: _row(option, context) for option in _options(context)}
    if own := [row for row in rows.values() if row not in shared]:
        yield _table("| Flag | Meaning |", own)
    if common := [f"`{flag}`" for flag, row in rows.items() if row in shared]:
        yield f"It {'also ' if own else ''}takes {' and '.join(common)}."


def _options(context: click.Context) -> list[click.Option]:
    return [each for each in context.command.params if isinstance(each, click.Option) and not each.hidden]


def _row(option: click.Option, context: click.Context) -> str:
    flags, meaning = option.get_help_record(context) or ("", "")
    cells = (f"`{flags}`", _markdown(meaning))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _summary(command: click.Command) -> str:
    return _markdown(inspect.cleandoc(command.help or "").partition("\n\n")[0])


def _markdown(text: str) -> str:
    """One line, in which the signs outside backticks stand for themselves."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"[<*]|__", lambda sign: "\\" + "\\".join(sign[0]), each) for each in pieces[::2]]
    return "`".join(pieces)


def _table(header: str, rows: list[str]) -> str:
    return "\n".join([header, "|---|---|", *rows])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
