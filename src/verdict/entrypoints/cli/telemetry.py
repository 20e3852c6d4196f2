"""The commands that import other tools' telemetry, and what they share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError
from verdict.domain.ingest.records import ImportRow, ImportSummary, Outcome
from verdict.domain.values import count
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import print_json, warn

if TYPE_CHECKING:
    from verdict.domain.ingest.spans.model import TelemetryItem
    from verdict.domain.ports.prices import Prices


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
    from verdict.adapters.toml_files import load_redactor
    from verdict.domain.errors import VerdictError
    from verdict.domain.ingest.records import Import, ImportSummary
    from verdict.entrypoints.cli.output import progress
    from verdict.entrypoints.cli.running import with_services
    from verdict.entrypoints.services import Services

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
        summary = with_services(storage, job, create=True)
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
        from verdict.adapters.importers.api_reader import api_reader
        from verdict.domain.ingest.formats import VendorQuery
        from verdict.entrypoints.cli.output import warn

        reading = api_reader(VendorQuery(vendor=vendor, **query), source_scope, warn)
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


datadog_command = api_command(
    "datadog",
    "Import from Datadog LLM Observability. Needs DD_API_KEY and DD_APP_KEY.",
    cloud="https://api.datadoghq.com",
    url_variables=("DD_SITE",),
    project_help="Only this ML application.",
    needs_project=False,
)


langfuse_command = api_command(
    "langfuse",
    "Import from Langfuse. Needs LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.",
    cloud="https://cloud.langfuse.com",
    url_variables=("LANGFUSE_BASE_URL", "LANGFUSE_HOST", "LANGFUSE_BASEURL"),
    project_help="The service name for calls that have none. The keys choose the project.",
    needs_project=False,
)


langsmith_command = api_command(
    "langsmith",
    "Import from LangSmith. Needs LANGSMITH_API_KEY.",
    cloud="https://api.smith.langchain.com",
    url_variables=("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT"),
    project_help="The name or the ID of the project.",
)


opik_command = api_command(
    "opik",
    "Import from Opik. Sends OPIK_API_KEY and OPIK_WORKSPACE if they are set.",
    cloud="https://www.comet.com/opik/api",
    url_variables=("OPIK_URL_OVERRIDE",),
    project_help="The name of the project.",
    page_size=500,
)


phoenix_command = api_command(
    "phoenix",
    "Import from Phoenix. Sends PHOENIX_API_KEY if it is set.",
    cloud=None,
    project_help="The name or the ID of the project.",
)
