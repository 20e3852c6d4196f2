"""What the import commands share: running an import, and accounting for each record of its source."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.values import count
from verdict.entrypoints.cli.output import print_json, progress, warn
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.ingest.records import ImportRow, ImportSummary
    from verdict.domain.ingest.spans.model import TelemetryItem


def print_counts(summary: ImportSummary, **more: object) -> None:
    """Prints how many records were seen, stored and skipped, as JSON."""
    counts = {name: getattr(summary, name) for name in ("seen", "stored", "skipped", "skip_reasons")}
    print_json({**more, **counts, **({"import_id": summary.import_id} if summary.import_id else {})})


def report(summary: ImportSummary, **more: object) -> None:
    """Prints an import's warnings and counts. Raises if there were problems and nothing could be read."""
    from verdict.domain.ingest.records import Outcome

    for note in summary.notes:
        warn(note)
    for skip in summary.problems:
        warn(f"Skipped {skip.location}: {skip.detail} ({skip.reason})")
    print_counts(summary, **more)
    if summary.problems and not summary.stored and Outcome.ALREADY_STORED not in summary.skip_reasons:
        raise InputError("Nothing could be imported, for the reasons above")


def describe(found: ImportRow) -> str:
    """Says what an import added that is still stored."""
    if found.is_empty and found.undone_at:
        return f"undone on {found.undone_at:%F %R} UTC"
    if found.is_empty:
        return "added nothing that is still stored"
    period = f" from {found.oldest:%F %R} to {found.newest:%F %R} UTC" if found.traces else ""
    numbers = {
        "call": found.traces,
        "run": found.runs,
        "turn": found.turns,
        "span": found.spans,
        "judgment": found.judgments,
        "score": found.scores,
    }
    return ", ".join(
        count(number, noun) + period * (noun == "call") for noun, number in numbers.items() if number
    )


async def run_telemetry_import(
    services: Services,
    source: str,
    items: Iterable[TelemetryItem],
    tenant_id: str | None,
    source_scope: str,
    stop: Callable[[], None] = lambda: None,
) -> None:
    """Imports `items` and reports the outcome. `stop` unblocks `items` when the import ends."""
    from asyncio import CancelledError

    from verdict.domain.ingest.records import ImportSummary

    await services.open()
    telemetry, latest = services.importing(source).telemetry, ImportSummary()

    def note(so_far: ImportSummary) -> None:
        nonlocal latest
        latest = so_far
        show(so_far.progress)

    try:
        with progress("Importing") as show:
            summary = await telemetry.import_all(items, tenant_id, source_scope, note)
    except (VerdictError, CancelledError, KeyboardInterrupt):
        if latest.seen:
            print_counts(latest)
        raise
    finally:
        stop()
    report(summary)
