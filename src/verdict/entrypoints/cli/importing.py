"""What the import commands share: running an import, and accounting for each record of its source."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.values import count
from verdict.entrypoints.cli.output import print_json, progress, warn
from verdict.entrypoints.cli.running import with_services

if TYPE_CHECKING:
    from verdict.domain.ingest.records import ImportRow, ImportSummary
    from verdict.domain.ingest.spans.model import TelemetryItem
    from verdict.domain.ports.prices import Prices
    from verdict.entrypoints.services import Services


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


def run_telemetry_import(
    source: str,
    items: Callable[[str | None], Iterable[TelemetryItem]],
    storage: str,
    tenant_id: str | None,
    source_scope: str,
    redaction_rules: Path | None,
    prices: Prices | None,
    reading: str | None = None,
    stop: Callable[[], None] = lambda: None,
) -> None:
    """Imports `items` and reports the outcome.

    `reading` names an import that can be resumed, and `items` is given the place where it last stopped, if it
    did. `stop` unblocks `items` when the import ends.
    """
    from verdict.adapters.toml_files import load_redactor
    from verdict.domain.ingest.records import Import, ImportSummary

    redactor = load_redactor(redaction_rules)
    latest = ImportSummary()

    async def job(services: Services) -> ImportSummary:
        telemetry = services.using(redactor=redactor, prices=prices, origin=Import.of(source)).telemetry
        place = await telemetry.place(tenant_id, reading) if reading else None
        with progress("Importing") as show:

            def note(so_far: ImportSummary) -> None:
                nonlocal latest
                latest = so_far
                show(so_far.progress)

            try:
                return await telemetry.import_all(items(place), tenant_id, source_scope, note)
            finally:
                stop()

    try:
        summary = with_services(storage, job, create=True, blocking=True)
    except (VerdictError, KeyboardInterrupt):
        if latest.seen:
            print_counts(latest)
        raise
    report(summary)
