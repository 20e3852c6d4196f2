"""A replay, printed for a person."""

from collections.abc import Collection

from verdict.domain.replay import wording
from verdict.domain.replay.model import Replay, ReplayPreview
from verdict.entrypoints.cli.output import say, warn
from verdict.entrypoints.cli.views.comparison import GRADE_COLOURS, RESULT_COLOURS, print_differences


def print_preview(preview: ReplayPreview) -> None:
    for name, text in (
        ("Calls", preview.source),
        ("Original", preview.original),
        ("Candidate", preview.candidate),
    ):
        say(f"{name:<10} {text}", err=True)
    say(wording.price(preview), err=True, bold=True)
    for each in wording.preview_remarks(preview):
        warn(each)


def print_replay(replay: Replay, said: Collection[str] = ()) -> None:
    """`said` are the warnings that were printed already."""
    say(f"\n{wording.TITLES[replay.result]}. ", fg=RESULT_COLOURS[replay.result], bold=True, nl=False)
    say(replay.summary)
    rows = list(map(wording.row, replay.cells))
    width = max((len(each.label) for each in rows), default=0)
    if rows:
        say(f"\n{'':<9}{'':<{width}}  {'Original':>16}  {'Candidate':>16}", dim=True)
    for row in rows:
        say(f"{row.grade.upper():<9}", fg=GRADE_COLOURS.get(row.grade), bold=True, nl=False)
        say(
            f"{row.label:<{width}}  {row.original:>16}  {row.candidate:>16}  {row.evidence}",
            dim=not row.grade,
        )
    if replay.differences:
        say()
    print_differences(replay.differences, verbose=False)
    if remarks := list(wording.remarks(replay)):
        say("\n".join(["", *remarks]))
    for each in replay.warnings:
        if each not in said:
            warn(each)
