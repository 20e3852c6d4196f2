"""The `replay` command."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.scores.model import HOSTED_PROVIDERS, JUDGE_PROVIDERS
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.datasets import file_flags
from verdict.entrypoints.cli.options import EXISTING_FILE, together
from verdict.entrypoints.cli.output import confirm, exit_on_regression, print_json, progress, say
from verdict.entrypoints.cli.running import with_services
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.app.replay.planning import ReplayPlan
    from verdict.domain.replay.model import Replay

_NEW_FILE = click.Path(dir_okay=False, path_type=Path)

_candidate = together(
    click.option("--model", help="The candidate's model. [default: the original's]"),
    click.option(
        "--provider",
        type=click.Choice([*HOSTED_PROVIDERS, "demo"]),
        help="The candidate's provider. `demo` is the demo's script, which answers for both sides without a key. "
        "[default: from the model's name, else the original's]",
    ),
    click.option("--system-prompt", type=EXISTING_FILE, help="A file with the candidate's system prompt."),
    click.option(
        "--edit-prompt",
        nargs=2,
        multiple=True,
        metavar="OLD NEW",
        help="Replace this text in each system prompt, and keep the rest. Repeatable.",
    ),
    click.option(
        "--target",
        metavar="MODULE:FUNCTION",
        help="Your own code as the candidate. It gets the messages and returns the answer.",
    ),
    click.option("--base-url", metavar="URL", help="A server with OpenAI's API, for both sides."),
    click.option("--candidate-base-url", metavar="URL", help="Such a server for the candidate alone."),
)
_original = together(
    click.option("--original-model", help="The original's model. [default: each call's own]"),
    click.option(
        "--original-provider",
        type=click.Choice(HOSTED_PROVIDERS),
        help="The original's provider. [default: each call's own]",
    ),
    click.option(
        "--original-system-prompt", type=EXISTING_FILE, help="A file with the original's system prompt."
    ),
    click.option("--original-target", metavar="MODULE:FUNCTION", help="Your own code as the original."),
    click.option(
        "--original-base-url", metavar="URL", help="A server with OpenAI's API, for the original alone."
    ),
)
evaluator_flag = click.option(
    "--evaluator", metavar="NAME", help="Have this kept evaluator grade every answer."
)
_judging = together(
    click.option(
        "--scorer",
        "scorers",
        multiple=True,
        metavar="MODULE:FUNCTION",
        help="Give each answer, as a trace, to your own function, and compare what it returns. Repeatable.",
    ),
    evaluator_flag,
    click.option(
        "--judge-provider",
        type=click.Choice(JUDGE_PROVIDERS),
        help="The judge's provider, to name a judge here instead of with --evaluator.",
    ),
    click.option(
        "--judge-model",
        "judge_models",
        multiple=True,
        metavar="MODEL",
        help="The judge's model. Name several for a majority vote.",
    ),
    click.option("--judge-base-url", metavar="URL", help="The judge's server, such as a local one."),
    click.option(
        "--rubric", type=EXISTING_FILE, help="A TOML file of the judge's questions. [default: the usual five]"
    ),
    click.option(
        "--pairwise",
        is_flag=True,
        help="Ask the judge which answer of each pair is better. Without --rubric or --evaluator, ask only that.",
    ),
    click.option(
        "--margin", type=float, help="The largest loss in a rate that may go unnoticed. [default: 0.05]"
    ),
)
limit_flags = together(
    click.option(
        "--max-cost", type=float, help="The budget in US dollars. No call starts that could exceed it."
    ),
    click.option("--concurrency", type=int, help="How many calls to make at once. [default: 32]"),
    click.option(
        "--requests-per-minute", type=float, help="The most calls to start in a minute, for each provider."
    ),
    click.option(
        "--input-price",
        type=float,
        help="US dollars for a million input tokens, for a model without a known price.",
    ),
    click.option(
        "--output-price", type=float, help="US dollars for a million output tokens, for such a model."
    ),
)


@contextmanager
def _reporting(flags: dict[str, Any]) -> Iterator[Callable[[Replay], None]]:
    """Yields a function that writes the reports. Until then they report a failure, so CI never reads an old one."""
    from verdict.adapters.toml_files import load_redactor
    from verdict.domain.replay.model import Replay
    from verdict.domain.scores.planning import RunStatus
    from verdict.entrypoints.cli.views.replay_files import junit, markdown

    reports = [(path, text_of) for text_of in (junit, markdown) if (path := flags[text_of.__name__])]
    inputs = {
        Path(flags[name] or "").resolve() for name in ("dataset", "system_prompt", "original_system_prompt")
    }
    if len({path.resolve() for path, _ in reports} - inputs) < len(reports):
        raise InputError("Give --junit and --markdown files of their own")

    def write(replay: Replay) -> None:
        for path, text_of in reports:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text_of(replay), encoding="utf-8")

    def fail(why: str) -> None:
        write(Replay(source="", original="", candidate="", status=RunStatus.FAILED, summary=why))

    # A path that cannot be written must not cost a run.
    fail("The replay did not finish.")
    try:
        yield write
    except VerdictError as error:
        fail(load_redactor(flags["redaction_rules"]).text(str(error)))
        raise


@click.command("replay")
@click.option(
    "--dataset", metavar="NAME|FILE", help="The calls to replay: a dataset, or a file that holds one."
)
@click.option(
    "--where",
    metavar="FILTER",
    help="Instead of a dataset, replay a sample of the newest calls that match this filter.",
)
@click.option("--limit", type=int, help="The most calls to replay. [default: 200, or all of a dataset]")
@_candidate
@_original
@_judging
@limit_flags
@options.prices
@click.option(
    "--timeout", "timeout_seconds", type=float, help="Seconds to wait for each request. [default: 120]"
)
@click.option("--max-retries", type=int, help="How often to retry a failed request. [default: 4]")
@click.option(
    "--monthly-calls", type=int, help="The traffic to project the cost for. [default: the last week's rate]"
)
@click.option("--yes", "-y", is_flag=True, help="Spend without asking.")
@click.option("--dry-run", is_flag=True, help="Only say what would be sent, and what it would cost.")
@options.fail_on_regression
@click.option("--junit", type=_NEW_FILE, help="Also write the result to this file, as JUnit XML.")
@click.option("--markdown", type=_NEW_FILE, help="Also write the result to this file, as Markdown.")
@file_flags
@options.redaction_rules
@options.storage
@options.tenant_id
@options.as_json
def replay_command(
    yes: bool,
    dry_run: bool,
    fail_on_regression: bool,
    storage: str,
    tenant_id: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Try a model, a prompt or a fix on your own calls.

    Each call is sent to the original and to the candidate, and the answers are compared in pairs. No tool is run.
    A replay that was stopped resumes when you run it again.
    """
    from verdict.app.replay.replays import require_success
    from verdict.entrypoints.cli.views.replay import print_preview, print_replay
    from verdict.entrypoints.local_replay import LocalReplay
    from verdict.entrypoints.sdk.recorder import capture_paused

    plans: list[ReplayPlan] = []

    def approve(plan: ReplayPlan) -> bool:
        plans.append(plan)
        print_preview(plan.preview)
        if dry_run or yes or flags["max_cost"] is not None or local.settings.is_demo:
            return not dry_run
        if not sys.stdin.isatty():
            raise InputError(
                "Nothing was sent. Without a terminal, approve the cost with --yes or --max-cost"
            )
        return confirm("Send these calls?")

    async def job(services: Services) -> Replay | None:
        with ExitStack() as stack:
            # Begun at the first answer, since a spinner would draw over the question.
            show = cache(lambda: stack.enter_context(progress("Replay")))
            return await local.run(services, tenant_id, approve, lambda state: show()(state))

    # What the user's code prints must not spoil the JSON, and what it calls is not traffic.
    with _reporting(flags) as report, redirect_stdout(sys.stderr), capture_paused():
        local = LocalReplay(flags)
        try:
            replay = with_services(
                storage, job, create=local.file is not None, redaction_rules=flags["redaction_rules"]
            )
        except KeyboardInterrupt:
            say(
                "Interrupted. The answers so far are stored, and the same command resumes the replay.",
                err=True,
            )
            # Click would exit with 1, which means a regression.
            raise SystemExit(130) from None
    if replay is None:
        if as_json:
            print_json(plans[0].preview)
        return
    report(replay)
    if as_json:
        print_json(replay)
    elif replay.status != "failed":
        print_replay(replay, said=plans[0].preview.warnings)
        if replay.pairs:
            say(
                "\nTo read the pairs, open Test a fix in the dashboard, or run: verdict export replays",
                dim=True,
            )
    require_success(replay)
    if fail_on_regression:
        exit_on_regression(replay.result)
