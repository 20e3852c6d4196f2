"""The `verdict` command.

Each subcommand imports its use cases inside its function, which keeps `--help` instant. Most are async
functions under `store_command`, in `running.py`.
"""

import ctypes
import gc
import io
import platform
import sys
from pathlib import Path

import click

from verdict.entrypoints.cli.groups import LazyGroup

# The commands under their headings in --help, each with the module of this package that defines it.
_COMMANDS = {
    "Start": {"demo": "serve", "serve": "serve", "import": "imports", "doctor": "doctor"},
    "See whether anything is wrong": {
        "monitor": "monitor",
        "releases": "compare",
        "report": "compare",
        "notices": "schedule",
    },
    "Find the cause": {
        "compare": "compare",
        "prompts": "prompts",
        "cluster": "clusters",
        "inspect": "inspect",
        "mcp": "serve",
    },
    "Try a fix": {"dataset": "datasets", "replay": "replay", "probe": "probes"},
    "Score the answers": {
        "score": "scores",
        "pipeline": "pipeline",
        "evaluators": "pipeline",
        "pass-rates": "labels",
        "label": "labels",
        "calibrate": "labels",
    },
    "Run it for a team": {
        "key": "keys",
        "audit": "keys",
        "schedule": "schedule",
        "dashboard": "serve",
        "service": "schedule",
        "collector": "receivers",
        "shipper": "shipper",
    },
    "Look after the data": {
        "export": "stores",
        "delete": "retention",
        "prune": "retention",
        "backup": "stores",
        "recompute": "stores",
        "migrate-store": "stores",
    },
}
_M_ARENA_MAX = -8
_OWN_FLAGS = ("--help", "-h", "--version")


@click.group(cls=LazyGroup, sections=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="verdict-llm")
def cli() -> None:
    """Verdict tells you when your LLM application's behaviour changed.

    To see how on made-up traffic, run `verdict demo`. Without a command, Verdict serves the dashboard and
    opens it in a browser.

    Verdict keeps its data in a store: a SQLite file or a PostgreSQL database. One stored LLM call is a trace.
    """


def with_default_command(args: list[str]) -> list[str]:
    names_none = not args or (args[0].startswith("-") and args[0] not in _OWN_FLAGS)
    return ["dashboard", "--open", *args] if names_none else args


def main() -> None:
    _run(with_default_command(sys.argv[1:]))


def alias() -> None:
    """Runs a script named `verdict-NAME` as `verdict NAME`."""
    _run([Path(sys.argv[0]).stem.removeprefix("verdict-"), *sys.argv[1:]])


def _run(args: list[str]) -> None:
    # Windows gives pipes and files a code page that lacks most characters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Commands make many objects and few cycles. At the usual 700, collecting takes a twentieth of an import.
    gc.set_threshold(20_000)
    # Each thread would get a heap of its own, where no other could reuse the arrays that it frees.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    cli(args, prog_name="verdict")
