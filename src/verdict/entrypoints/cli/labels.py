"""The `label`, `calibrate` and `pass-rates` commands."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.values import spreadsheet_text
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.importing import report
from verdict.entrypoints.cli.output import print_json, printable, say, warn
from verdict.entrypoints.cli.pipeline import judge_flags, judge_settings, limit_flags, unit_flag
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.defaults import from_flags
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.scores.calibration import Calibration


# The most that a spreadsheet's cell holds.
_CELL_CHARACTERS = 32_000
_evaluator = click.option(
    "--evaluator",
    metavar="NAME",
    help="The evaluator (a judge with its rubric), by name or fingerprint. Needed if there are several.",
)


@click.group("label")
def label_command() -> None:
    """Collect people's labels, to check a judge against.

    A label is a person's answer to a question that a judge also answers. Labels measure how often the judge
    is right, and correct its pass rates.
    """


@label_command.command("queue")
@click.option("--count", default=100, show_default=True, help="How many traces to draw, up to 1,000.")
@_evaluator
@click.option("--dimension", help="Ask only this one of the rubric's questions.")
@store_command()
@options.as_json
async def queue(
    services: Services,
    tenant_id: str,
    count: int,
    evaluator: str | None,
    dimension: str | None,
    as_json: bool,
) -> None:
    """Get a CSV file of traces to label.

    It draws judged traces at random. Fill in each with pass, fail or unclear, then run `verdict label
    import`.
    """
    from verdict.entrypoints.cli.views.scores import print_questions

    drawn = await services.labelling.queue(tenant_id, evaluator, count, dimension)
    if len(drawn.items) < count:
        warn(
            f"Only {len(drawn.items):,} judged {drawn.evaluator.unit.noun}s of the uniform sample are without a label."
        )
    if as_json:
        print_json(drawn)
        return
    print_questions(
        {name: drawn.questions[name] for name in drawn.dimensions if name in drawn.questions}, err=True
    )
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    columns = "trace_id", "context", "query", "response", *drawn.dimensions, "note", "evaluator_fingerprint"
    writer.writerow(map(spreadsheet_text, columns))
    for item in drawn.items:
        texts = item.trace_id, item.case.context or "", item.case.query, item.case.response
        cells = [spreadsheet_text(printable(text.replace("\r\n", "\n")))[:_CELL_CHARACTERS] for text in texts]
        writer.writerow(cells + [""] * (len(drawn.dimensions) + 1) + [drawn.evaluator.fingerprint])
    click.echo(sheet.getvalue().encode("utf-8-sig"), nl=False)


@label_command.command("import")
@click.argument("path", type=options.EXISTING_FILE)
@click.option(
    "--by", "labelled_by", metavar="NAME", help="Who labelled the rows that have no labelled_by column."
)
@click.option(
    "--evaluator",
    metavar="NAME",
    help="The evaluator whose questions were answered, if evaluators word them differently.",
)
@click.option(
    "--random",
    is_flag=True,
    help="Say that you picked these traces at random, so that their labels may correct pass rates.",
)
@click.option(
    "--encoding", default="utf-8-sig", help="The file's encoding, such as cp1252 or utf-16. [default: UTF-8]"
)
@options.redaction_rules
@store_command()
@options.always_json
async def import_(
    services: Services,
    tenant_id: str,
    path: Path,
    labelled_by: str | None,
    evaluator: str | None,
    random: bool,
    encoding: str,
) -> None:
    """Import labels from a CSV, TSV or JSON Lines file."""
    from verdict.adapters.importers.labels import read_labels

    rows = read_labels(path, await services.labelling.dimensions(tenant_id), labelled_by, encoding)
    report(await services.labelling.import_all(tenant_id, rows, random=random, evaluator=evaluator))


@click.command("calibrate")
@_evaluator
@options.where
@click.option(
    "--examples",
    type=options.EXISTING_FILE,
    help="Instead of reading the store, run the judge named below on this labelled JSON Lines file.",
)
@unit_flag
@judge_flags
@limit_flags
@store_command()
@options.as_json
async def calibrate_command(
    services: Services,
    tenant_id: str,
    evaluator: str | None,
    where: str,
    examples: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure how well a judge agrees with people's labels.

    Labels come from `verdict label import` or the dashboard. Nothing is stored.
    """
    from verdict.entrypoints.cli.views.scores import print_calibration

    if examples or flags["provider"]:
        calibration = await _on_examples(services, examples, flags)
    else:
        calibration = await services.judge_results.calibration(tenant_id, evaluator, where)
    (print_json if as_json else print_calibration)(calibration)


async def _on_examples(services: Services, path: Path | None, flags: dict[str, Any]) -> Calibration:
    from verdict.adapters.judges.files import load_sentinel_set
    from verdict.app.scores.calling import JudgeCaller
    from verdict.app.scores.sentinels import calibration_from, example_cases
    from verdict.domain.scores.planning import RunLimits
    from verdict.entrypoints.cli.views.scores import describe_estimate
    from verdict.entrypoints.judges import priced_judge

    settings = judge_settings(flags)
    if not (path and settings):
        raise InputError("--examples and --judge-provider go together. To use stored labels, give neither")
    _, examples = load_sentinel_set(path)
    priced = priced_judge(settings)
    cases = example_cases(priced.judge, examples)
    say(describe_estimate(priced.estimate(cases)), err=True)
    caller = JudgeCaller(priced, from_flags(RunLimits, flags))
    results = await caller.call_in_order(cases)
    problems = [each.problem for each in results if each]
    if problems and all(problems):
        raise VerdictError(services.redactor.text(f"Every judge call failed. The last: {problems[-1]}"))
    if caller.stop:
        warn(services.redactor.text(f"Stopped early. {caller.stop.reason}"))
    return calibration_from(priced.judge, examples, results)


@click.command("pass-rates")
@click.option(
    "--evaluator",
    metavar="NAME",
    help="The evaluator (a judge with its rubric), by name or fingerprint. [default: each in turn]",
)
@click.option(
    "--by-cluster",
    is_flag=True,
    help="Also show each cluster's rates, which include the extra traces judged for small clusters.",
)
@options.where
@store_command()
@options.as_json
async def pass_rates_command(
    services: Services, tenant_id: str, evaluator: str | None, by_cluster: bool, where: str, as_json: bool
) -> None:
    """See how often responses pass the judges.

    Where people have labelled a random sample, the rates are corrected for the judge's mistakes.
    """
    from verdict.entrypoints.cli.views.scores import print_pass_rates

    rates = await services.judge_results.pass_rates(tenant_id, evaluator, where, by_cluster=by_cluster)
    if as_json:
        print_json({"evaluators": rates})
    else:
        print_pass_rates(rates)
