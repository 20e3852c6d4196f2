"""What every import command does last: account for each row of its source."""

from verdict.domain.cohorts.wording import count
from verdict.domain.errors import InputError
from verdict.domain.records import ImportRow, ImportSummary, Outcome
from verdict.entrypoints.cli.output import print_json, warn


def print_counts(summary: ImportSummary, **more: object) -> None:
    counts = {name: getattr(summary, name) for name in ("seen", "stored", "skipped", "skip_reasons")}
    print_json({**more, **counts, **({"import_id": summary.import_id} if summary.import_id else {})})


def report(summary: ImportSummary, **more: object) -> None:
    """Fails if there were faults and nothing could be read at all."""
    for note in summary.notes:
        warn(note)
    for skip in summary.problems:
        warn(f"Skipped {skip.location}: {skip.detail} ({skip.reason})")
    print_counts(summary, **more)
    if summary.problems and not summary.stored and Outcome.ALREADY_STORED not in summary.skip_reasons:
        raise InputError("Nothing could be imported, for the reasons above")


def describe(found: ImportRow) -> str:
    """What an import added that is still stored."""
    if found.is_empty:
        return (
            f"undone on {found.undone_at:%F %R} UTC"
            if found.undone_at
            else "added nothing that is still stored"
        )
    period = f" from {found.oldest:%F %R} to {found.newest:%F %R} UTC" if found.traces else ""
    numbers = {
        "call": found.traces,
        "run": found.runs,
        "turn": found.turns,
        "span": found.spans,
        "judgment": found.judgments,
    }
    return ", ".join(
        count(number, noun) + period * (noun == "call") for noun, number in numbers.items() if number
    )
