"""What every import command does last: account for each row of its source."""

from verdict.domain.errors import InputError
from verdict.domain.records import ImportSummary, Outcome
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
