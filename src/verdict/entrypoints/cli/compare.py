"""The `compare`, `releases` and `report` commands."""

from typing import Any

import click

from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import exit_on_regression, print_json, progress, say
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.services import Services


@click.command("compare")
@click.option(
    "--reference", metavar="FILTER", help="The calls that show how things were, such as release=r41."
)
@click.option("--current", metavar="FILTER", help="The calls to compare with those, such as release=r42.")
@options.where
@click.option(
    "--group-by",
    metavar="FIELD",
    help="Test each value of this field separately: provider_model, cluster, tags.NAME or a text field.",
)
@click.option("--evaluator", metavar="NAME", help="Add one evaluator's pass rates, by name or fingerprint.")
@click.option(
    "--reference-ratio",
    default=0.8,
    show_default=True,
    help="Without --reference and --current, the share of the calls, oldest first, that is the reference.",
)
@click.option(
    "--p-threshold",
    default=0.05,
    show_default=True,
    help="The significance level, after adjusting for the number of tests.",
)
@click.option(
    "--minimum-effect",
    type=float,
    help="The smallest difference between two rates that counts, such as 0.05 for five points. "
    "[default: Cohen's h of 0.1, as from 5% to 7.5%]",
)
@options.fail_on_regression
@click.option("--semantic", is_flag=True, help="Also test whether the responses' meaning changed.")
@options.embedder
@store_command()
@options.verbose
@options.as_json
async def compare_command(
    services: Services,
    tenant_id: str,
    p_threshold: float,
    minimum_effect: float | None,
    fail_on_regression: bool,
    semantic: bool,
    embedder: str,
    verbose: bool,
    as_json: bool,
    **cohorts: Any,
) -> None:
    """Say what changed between two sets of calls.

    By default these are the older 80% and the newer 20%. The result is not stored.
    """
    from verdict.adapters.embeddings import embedder_named
    from verdict.app.drift.compare import CompareRequest
    from verdict.domain.drift.compare import Thresholds
    from verdict.entrypoints.cli.views.comparison import print_comparison

    request = CompareRequest(**cohorts, thresholds=Thresholds(p_threshold, minimum_effect))
    model = embedder_named(embedder) if semantic else None
    with progress("Comparing") as show:
        comparison = await services.using(embedder=model).compare.run(tenant_id, request, show)
    if as_json:
        print_json(comparison)
    else:
        print_comparison(comparison, verbose)
        if comparison.changes and not verbose:
            say("Add --verbose for examples.", dim=True)
    if fail_on_regression and (comparison.regressed or comparison.inconclusive):
        exit_on_regression("regression" if comparison.regressed else "inconclusive")


@click.command("report")
@click.option(
    "--period",
    type=click.Choice(["7", "30", "90", "all"]),
    default="30",
    show_default=True,
    help="How many days to cover, in UTC.",
)
@click.option("--since", metavar="DATE", help="The first day, such as 2026-12-01, 1 Dec 2026, 2026-12 or 7d.")
@click.option("--until", metavar="DATE", help="The last day, which is included. [default: today]")
@click.option(
    "--by",
    multiple=True,
    metavar="FIELD",
    help="Group by a filter field, tags.NAME, day, week or month. Repeat it for up to three.",
)
@options.where
@click.option(
    "--format",
    "kind",
    type=click.Choice(["text", "csv", "html"]),
    default="text",
    show_default=True,
    help="How to write the report.",
)
@store_command()
@options.as_json
async def report_command(
    services: Services,
    tenant_id: str,
    period: str,
    since: str | None,
    until: str | None,
    by: tuple[str, ...],
    where: str,
    kind: str,
    as_json: bool,
) -> None:
    """Sum up calls, errors, tokens, latency and cost.

    With --by it lists every group, the most expensive first: verdict report --by tags.customer --by step
    """
    from verdict.app.reports import ReportRequest
    from verdict.entrypoints.cli.views.report import print_report
    from verdict.entrypoints.web.links import report_days
    from verdict.entrypoints.web.report_files import report_csv, report_html

    if as_json and kind != "text":
        raise click.UsageError("Give --json or --format, not both")
    if not options.was_given("period"):
        period = ""
    elif since or until:
        raise click.UsageError("Give --period, or --since and --until, not both")
    asked = ReportRequest(since or "", until or "", where, by, with_row_scores=kind == "csv")
    report = await services.reports.report(tenant_id, report_days(period, where), asked)
    synthetic = await services.explore.is_synthetic(tenant_id)
    if as_json:
        print_json(report)
    elif kind == "text":
        print_report(report, synthetic, where)
    else:
        text = report_csv(report) if kind == "csv" else report_html(report, synthetic=synthetic)
        click.echo(text.encode(), nl=False)


@click.command("releases")
@click.argument("name", required=False)
@options.where
@click.option("--limit", type=int, help="Check only this many, newest first. [default: all]")
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help="For NAME, or else the newest: exit 1 on a regression, and 3 if it is inconclusive.",
)
@store_command()
@options.as_json
async def releases_command(
    services: Services,
    tenant_id: str,
    name: str | None,
    where: str,
    limit: int | None,
    fail_on_regression: bool,
    as_json: bool,
) -> None:
    """Check each release, prompt version and model against what it replaced.

    With the NAME of one, also say how its answers changed. Nothing is stored.
    """
    from verdict.domain.drift.releases import gate_result
    from verdict.entrypoints.cli.views.releases import print_releases

    checks = await services.releases.checks(tenant_id, name, where, limit)
    if as_json:
        print_json({"releases": checks})
    else:
        print_releases(checks)
    if fail_on_regression:
        exit_on_regression(gate_result(checks, named=name is not None))
