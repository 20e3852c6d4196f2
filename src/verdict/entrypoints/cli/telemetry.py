"""What the commands that import other tools' telemetry share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.entrypoints.cli import options

if TYPE_CHECKING:
    from verdict.domain.ports.records import Prices
    from verdict.domain.telemetry.observations import TelemetryItem


def run_telemetry_import(
    source: str,
    items: Callable[[str | None], Iterable["TelemetryItem"]],
    storage: str,
    tenant_id: str | None,
    source_scope: str,
    redaction_rules: Path | None,
    prices: "Prices | None",
    reading: str | None = None,
    stop: Callable[[], None] = lambda: None,
) -> None:
    """`items` is given the place where the named reading last stopped, if it did. `stop` unblocks it."""
    from verdict.domain.errors import VerdictError
    from verdict.domain.records import Import, ImportSummary
    from verdict.entrypoints.cli.importing import print_counts, report
    from verdict.entrypoints.cli.output import progress
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.store import Store
    from verdict.entrypoints.wiring.telemetry import build_telemetry

    redactor = build_redactor(redaction_rules)
    latest = ImportSummary()

    async def job(store: Store) -> ImportSummary:
        telemetry = build_telemetry(store, redactor, prices, Import.of(source))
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
        summary = with_store(storage, job, create=True)
    except (VerdictError, KeyboardInterrupt):
        if latest.seen:
            print_counts(latest)
        raise
    report(summary)


def api_command(
    vendor: str,
    description: str,
    *,
    cloud: str | None,
    url_variables: tuple[str, ...] = (),
    project_help: str,
    needs_project: bool = True,
    page_size: int = 100,
) -> click.Command:
    base_url: dict[str, Any] = {"default": cloud, "show_default": True} if cloud else {"required": True}
    also = f" Also {url_variables[0]}." if url_variables else ""

    @click.command(
        vendor, help=f"{description}\n\nAfter an interruption, the same command continues where it stopped."
    )
    @click.option("--from", "start", required=True, **options.TIME, help="Included. UTC if no zone.")
    @click.option("--to", "end", required=True, **options.TIME, help="Not included.")
    @click.option("--project", required=needs_project, help=project_help)
    @click.option("--base-url", envvar=url_variables, metavar="URL", help=f"The server.{also}", **base_url)
    @click.option("--page-size", type=click.IntRange(min=1), default=page_size, show_default=True)
    @click.option(
        "--timeout",
        "timeout_seconds",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=30,
        show_default=True,
        help="Seconds for each request.",
    )
    @options.source_scope
    @options.redaction_rules
    @options.prices
    @options.storage
    @options.import_tenant_id
    @options.always_json
    def command(
        source_scope: str,
        redaction_rules: Path | None,
        prices: Any,
        storage: str,
        tenant_id: str | None,
        **query: Any,
    ) -> None:
        from verdict.domain.telemetry.query import Query
        from verdict.entrypoints.cli.output import warn
        from verdict.entrypoints.wiring.telemetry import build_reading

        reading = build_reading(Query(vendor=vendor, **query), source_scope, warn)
        run_telemetry_import(
            vendor,
            reading.items,
            storage,
            tenant_id,
            source_scope,
            redaction_rules,
            prices,
            reading.name,
            reading.stop,
        )

    return command
