"""The `inspect` command."""

import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from verdict.domain.drift.chats import ChatFormat
from verdict.domain.errors import InputError, VerdictError
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import confirm, print_json, say
from verdict.entrypoints.cli.pipeline import judge_flags, judge_settings, limit_flags
from verdict.entrypoints.defaults import from_flags

if TYPE_CHECKING:
    from verdict.domain.drift.inspection import JudgePlan


_export = options.together(
    click.argument("export", metavar="PATH", type=click.File("rb")),
    click.option(
        "--format",
        "chat_format",
        type=click.Choice(["auto", *(each.value for each in ChatFormat)]),
        default="auto",
        show_default=True,
        callback=lambda context, parameter, value: None if value == "auto" else ChatFormat(value),
        help="The export's format. auto tells it from the content.",
    ),
    options.as_json,
    # Scripts may pass these to every command, but Inspect opens no store.
    click.option("--storage", hidden=True, expose_value=False),
    click.option("--tenant-id", hidden=True, expose_value=False),
)

# A guess is safe here, since the command says where it would send text, and asks.
_MAKERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}


@click.group("inspect")
def inspect_command() -> None:
    """Look for a change inside a chat export.

    It reads exports such as ChatGPT's or Claude's. Nothing is stored.
    """


@inspect_command.command()
@_export
def detect(export: IO[bytes], chat_format: ChatFormat | None, as_json: bool) -> None:
    """Show an export's format, and count what it holds."""
    import asyncio

    from verdict.app.drift.inspect import FILE_LIMITS
    from verdict.domain.drift.inspection_wording import contents
    from verdict.entrypoints.judges import make_inspect

    counts = asyncio.run(make_inspect(FILE_LIMITS).detect(export.read(FILE_LIMITS.bytes + 1), chat_format))
    if as_json:
        print_json(counts)
    else:
        say(counts.format)
        say(contents(counts), err=True, dim=True)


@inspect_command.command()
@_export
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the report to this file, as Markdown.",
)
@click.option(
    "--semantic/--no-semantic",
    default=False,
    help="Also compare what the replies mean, using a model on this machine.",
)
@options.embedder
@click.option("--no-judge", is_flag=True, help="Judge nothing, even if a judge is named.")
@click.option(
    "--judged-per-window",
    type=click.IntRange(8, 10_000),
    default=30,
    show_default=True,
    help="How many replies to judge in each of the early, middle and late parts.",
)
@click.option("--yes", is_flag=True, help="Send redacted text to the judge without asking.")
@judge_flags
@limit_flags
@options.redaction_rules
def analyze(
    export: IO[bytes],
    chat_format: ChatFormat | None,
    as_json: bool,
    report: Path | None,
    semantic: bool,
    embedder: str,
    no_judge: bool,
    judged_per_window: int,
    yes: bool,
    redaction_rules: Path | None,
    **flags: Any,
) -> None:
    """Compare an export's early, middle and late replies.

    No text leaves this machine unless you name a judge and confirm.
    """
    import asyncio

    from verdict.adapters.embeddings import embedder_named
    from verdict.adapters.toml_files import load_redactor
    from verdict.app.drift.inspect import FILE_LIMITS
    from verdict.domain.drift.inspection_wording import markdown
    from verdict.domain.scores.planning import RunLimits
    from verdict.entrypoints.judges import inspect_judge, make_inspect

    if report and report.resolve() == Path(export.name).resolve():
        raise InputError("--report names the export itself")
    if report and not report.parent.is_dir():
        raise InputError(f"No such folder for the report: {report.parent}")
    if flags["models"] and not flags["provider"] and not flags["base_url"]:
        flags["provider"] = _MAKERS.get(flags["models"][0].partition("-")[0])
    judge = None if no_judge else judge_settings(flags)
    inspect = make_inspect(
        FILE_LIMITS,
        load_redactor(redaction_rules),
        embedder_named(embedder) if semantic else None,
        inspect_judge(judge, from_flags(RunLimits, flags), judged_per_window) if judge else None,
    )
    data = export.read(FILE_LIMITS.bytes + 1)
    result = asyncio.run(inspect.analyze(data, chat_format, lambda plan: _confirm(plan, yes)))
    if as_json:
        print_json(result)
    else:
        say(markdown(result), nl=False)
    if report:
        report.write_text(markdown(result), encoding="utf-8")
    if result.judge and result.judge.failed:
        raise VerdictError("The judge gave no verdict at all. The report's notes say why.")


def _confirm(plan: "JudgePlan", already: bool) -> bool:
    from verdict.domain.drift.inspection_wording import offer

    if plan.obstacle:
        raise InputError(plan.obstacle)
    if already:
        say(f"Sending {offer(plan)}.", err=True)
        return True
    if not sys.stdin.isatty():
        raise InputError(f"Judging would send {offer(plan)}. Add --yes to confirm.")
    return confirm(f"Send {offer(plan)}?", abort=False)
