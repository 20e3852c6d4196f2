import csv
import io
from pathlib import Path

import click

from verdict.entrypoints.cli import options

# The most that a spreadsheet's cell holds.
_CELL_CHARACTERS = 32_000


@click.group("label")
def command() -> None:
    """Collect people's labels, which measure and correct a judge."""


@command.command("queue")
@click.option("--count", default=100, show_default=True, help="How many traces, up to 1,000.")
@click.option("--evaluator", metavar="NAME", help="A name or fingerprint, if there are several.")
@click.option("--dimension", help="Ask for this dimension only.")
@options.storage
@options.tenant_id
@options.as_json
def queue(
    count: int, evaluator: str | None, dimension: str | None, storage: str, tenant_id: str, as_json: bool
) -> None:
    """Draw judged traces at random, as a CSV file to fill in with pass, fail or unclear."""
    from verdict.domain.text import spreadsheet_text
    from verdict.entrypoints.cli.output import print_json, printable, warn
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.evaluation import build_labelling

    drawn = with_store(
        storage, lambda store: build_labelling(store).queue(tenant_id, evaluator, count, dimension)
    )
    if len(drawn.items) < count:
        warn(f"Only {len(drawn.items):,} judged traces of the uniform sample are without a label.")
    if as_json:
        print_json(drawn)
        return
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    writer.writerow(
        map(
            spreadsheet_text,
            ("trace_id", "context", "query", "response", *drawn.dimensions, "note", "evaluator_fingerprint"),
        )
    )
    for item in drawn.items:
        texts = item.trace_id, item.case.context or "", item.case.query, item.case.response
        cells = [spreadsheet_text(printable(text.replace("\r\n", "\n")))[:_CELL_CHARACTERS] for text in texts]
        writer.writerow(cells + [""] * (len(drawn.dimensions) + 1) + [drawn.evaluator.fingerprint])
    click.echo(sheet.getvalue().encode("utf-8-sig"), nl=False)


@command.command("import")
@click.argument("path", type=options.EXISTING_FILE)
@click.option("--by", "labelled_by", metavar="NAME", help="Who labelled, for rows without a labelled_by.")
@click.option(
    "--evaluator", metavar="NAME", help="Whose questions were answered, if evaluators word them differently."
)
@click.option(
    "--random", is_flag=True, help="You picked these traces at random yourself, so they may correct rates."
)
@click.option("--encoding", default="utf-8-sig", help="Such as cp1252 or utf-16. [default: UTF-8]")
@options.redaction_rules
@options.storage
@options.tenant_id
@options.always_json
def import_(
    path: Path,
    labelled_by: str | None,
    evaluator: str | None,
    random: bool,
    encoding: str,
    redaction_rules: Path | None,
    storage: str,
    tenant_id: str,
) -> None:
    """Store the labels in a CSV, TSV or JSON Lines file."""
    from verdict.domain.records import ImportSummary
    from verdict.entrypoints.cli.importing import report
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.evaluation import build_labelling, read_labels
    from verdict.entrypoints.wiring.ingest import build_redactor
    from verdict.entrypoints.wiring.store import Store

    async def job(store: Store) -> ImportSummary:
        labelling = build_labelling(store, build_redactor(redaction_rules))
        rows = read_labels(path, await labelling.dimensions(tenant_id), labelled_by, encoding)
        return await labelling.import_all(tenant_id, rows, random=random, evaluator=evaluator)

    report(with_store(storage, job))
