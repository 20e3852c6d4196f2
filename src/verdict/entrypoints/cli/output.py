"""Printing for commands: results go to standard output, progress and warnings to standard error."""

import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click
import msgspec

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LOG_SECONDS = 5
_EXIT_CODES = {"regression": 1, "inconclusive": 3}


def printable(text: str) -> str:
    """Replaces control characters, so that stored text cannot drive the terminal."""
    return _CONTROLS.sub("\ufffd", text)


def say(text: str = "", **style: Any) -> None:
    click.secho(printable(text), **style)


def warn(text: str) -> None:
    say(text, err=True, fg="yellow")


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def exit_on_regression(result: str) -> None:
    """What --fail-on-regression does with a result."""
    if result in _EXIT_CODES:
        raise SystemExit(_EXIT_CODES[result])


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows the latest state: in place on a terminal, and now and then in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(printable(title))) as status:
            yield lambda state: status.update(Text(printable(f"{title}: {state}")))
        return
    last_logged = time.monotonic()

    def log(state: str) -> None:
        nonlocal last_logged
        if time.monotonic() - last_logged >= _LOG_SECONDS:
            last_logged = time.monotonic()
            say(f"{title}: {state}", err=True)

    yield log


def confirm(question: str, *, abort: bool = True) -> bool:
    """Asks on standard error. Ctrl-C aborts at once, also while an event loop is holding it back."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            usual = signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, usual)
        return click.confirm(printable(question), abort=abort, err=True)
