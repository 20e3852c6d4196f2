"""What every import command does with its source: store it, show progress, and account for each row."""

from collections.abc import Callable, Iterable
from pathlib import Path

from verdict.domain.errors import InputError
from verdict.domain.ports.records import Prices
from verdict.domain.records import ImportItem, ImportSummary, Outcome
from verdict.entrypoints.cli.output import print_json, progress, warn
from verdict.entrypoints.cli.running import with_store
from verdict.entrypoints.wiring.ingest import build_ingest, build_redactor
from verdict.entrypoints.wiring.store import Store


def run_import(
    items: Iterable[ImportItem],
    storage: str,
    tenant_id: str | None,
    rules_file: Path | None,
    prices: Prices | None = None,
    more: Callable[[], dict[str, int]] = dict,
) -> None:
    """`more` gives counts of the source's own, once it has been read."""
    redactor = build_redactor(rules_file)

    async def job(store: Store) -> ImportSummary:
        with progress("Importing") as show:
            return await build_ingest(store, redactor, prices).import_all(
                items, tenant_id, lambda so_far: show(f"{so_far.stored:,} stored, {so_far.skipped:,} skipped")
            )

    report(with_store(storage, job, create=True), **more())


def print_counts(summary: ImportSummary, **more: object) -> None:
    print_json(
        {**more, **{name: getattr(summary, name) for name in ("seen", "stored", "skipped", "skip_reasons")}}
    )


def report(summary: ImportSummary, **more: object) -> None:
    """Fails if there were faults and nothing could be read at all."""
    for note in summary.notes:
        warn(note)
    for skip in summary.problems:
        warn(f"Skipped {skip.location}: {skip.detail} ({skip.reason})")
    print_counts(summary, **more)
    if summary.problems and not summary.stored and Outcome.ALREADY_STORED not in summary.skip_reasons:
        raise InputError("Nothing could be imported, for the reasons above")
