"""Release checks, printed for a person."""

from collections.abc import Sequence

from verdict.domain.drift import wording
from verdict.domain.drift.releases import ReleaseCheck
from verdict.domain.values import count
from verdict.entrypoints.cli.output import say
from verdict.entrypoints.cli.views.comparison import RESULT_COLOURS, print_differences
from verdict.entrypoints.cli.views.prompts import print_edits

_INDENT = " " * 15


def print_releases(checks: Sequence[ReleaseCheck]) -> None:
    for check in (each for each in checks if each.replaced):
        word = check.result.replace("_", " ").upper()
        say(f"{word:<15}", fg=RESULT_COLOURS[check.result], bold=True, nl=False)
        say(_title(check), bold=True)
        for line in (*check.findings, *filter(None, [check.needed])):
            say(_INDENT + line)
        say(
            _INDENT + check.basis + (f" Incident {check.incident_id}." if check.incident_id else ""), dim=True
        )
        for cell in check.regressions[:1]:
            assert cell.explanation
            print_edits(cell.explanation, _INDENT[2:])
        print_differences(check.differences, True, _INDENT)
        say()
    if first := [each for each in checks if not each.replaced]:
        say("Too little ran before these to compare them with:")
        for check in first:
            say(f"  {_title(check)}")
    if not checks:
        say("No call has a release tag, a prompt version or a model.")


def _title(check: ReleaseCheck) -> str:
    place = f", {check.place}" if check.where else ""
    return f"{check.name}{place}: {count(check.calls, 'call')} since {wording.moment(check.first_seen)}"
