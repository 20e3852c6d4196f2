"""Prompt versions and their diffs, printed for a person."""

import shlex

from verdict.domain.drift.model import Explanation
from verdict.domain.prompts.edits import edited_lines
from verdict.domain.prompts.model import Prompt, PromptVersion
from verdict.domain.values import amount, count, percent
from verdict.entrypoints.cli.output import say
from verdict.entrypoints.cli.views.report import print_scores

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_EDITED_LINES_SHOWN = 8
_WIDEST_LINE = 200


def print_prompts(prompts: list[Prompt]) -> None:
    if not prompts:
        say(
            "No prompt versions. They are found in system prompts that recur, or named by the tag prompt_version."
        )
    for at, prompt in enumerate(prompts):
        say(f"{chr(10) * bool(at)}{prompt.title}", bold=True)
        say(f"  {prompt.opening or 'No system prompt is on record.'}", dim=True)
        width = max(len(each.version_id) for each in prompt.versions)
        for each in prompt.versions:
            seen = f"{each.first_seen:%Y-%m-%d %H:%M} to {each.last_seen:%Y-%m-%d %H:%M} UTC"
            say(f"  {' '.join(each.version_id.split()):{width}}  {seen}  {_figures(each)}")
            if each.scores:
                print_scores(each.scores, " " * (width + 4))
        if (newest := prompt.versions[-1]).replaces and newest.template:
            say(
                f"  The last edit: {shlex.join(['verdict', 'prompts', 'diff', newest.replaces, newest.version_id])}"
            )


def print_diff(diff: str) -> None:
    for line in diff.split("\n"):
        say(line, fg=_COLOURS.get(line[:1]))


def print_edits(why: Explanation, indent: str = "  ") -> None:
    """The lines of a prompt that were edited when a change began."""
    for each in why.coincided:
        edited = edited_lines(each.diff or "")
        for line in edited[:_EDITED_LINES_SHOWN]:
            cut = line[:_WIDEST_LINE] + "…" * (len(line) > _WIDEST_LINE)
            say(f"{indent}  {cut[0]} {cut[1:]}", fg=_COLOURS[cut[0]])
        if len(edited) > _EDITED_LINES_SHOWN:
            say(
                f"{indent}  More: {shlex.join(['verdict', 'prompts', 'diff', each.replaced or '', each.value])}"
            )


def _figures(version: PromptVersion) -> str:
    parts = [count(version.calls, "call")]
    for rate, name in ((version.error_rate, "errors"), (version.refusal_rate, "refusals")):
        parts += [] if rate is None else [f"{percent(rate)} {name}"]
    for value, unit in ((version.average_latency_ms, "ms"), (version.average_cost_usd, "usd")):
        parts += [] if value is None else [f"{amount(value, unit)} a call"]
    return ", ".join(parts)
