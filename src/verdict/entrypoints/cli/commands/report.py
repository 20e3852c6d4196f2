import click

from verdict.entrypoints.cli import options


@click.command("report")
@click.option(
    "--period", type=click.Choice(["7", "30", "90", "all"]), default="30", show_default=True, help="UTC days."
)
@click.option(
    "--format", "kind", type=click.Choice(["text", "csv", "html"]), default="text", show_default=True
)
@options.storage
@options.tenant_id
@options.as_json
def command(period: str, kind: str, storage: str, tenant_id: str, as_json: bool) -> None:
    """Sum up calls, errors, tokens, latency and cost."""
    from verdict.domain.usage import Report
    from verdict.entrypoints.cli.output import print_json
    from verdict.entrypoints.cli.report_view import print_report
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.web.periods import days_of
    from verdict.entrypoints.web.report_files import report_csv, report_html
    from verdict.entrypoints.wiring.explore import build_explore
    from verdict.entrypoints.wiring.store import Store
    from verdict.entrypoints.wiring.usage import build_usage

    if as_json and kind != "text":
        raise click.UsageError("Give --json or --format, not both")

    async def job(store: Store) -> tuple[Report, bool]:
        report = await build_usage(store).report(tenant_id, days_of(period))
        return report, await build_explore(store).is_synthetic(tenant_id)

    report, synthetic = with_store(storage, job)
    if as_json:
        print_json(report)
    elif kind == "text":
        print_report(report, synthetic)
    else:
        text = report_csv(report) if kind == "csv" else report_html(report, synthetic=synthetic)
        click.echo(text.encode(), nl=False)
