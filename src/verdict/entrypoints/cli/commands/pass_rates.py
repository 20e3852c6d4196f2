import click

from verdict.entrypoints.cli import options


@click.command("pass-rates")
@click.option("--evaluator", metavar="NAME", help="A name or fingerprint. [default: each in turn]")
@click.option("--by-cluster", is_flag=True, help="Add each cluster's rates, which count its top-ups too.")
@options.where
@options.storage
@options.tenant_id
@options.as_json
def command(
    evaluator: str | None, by_cluster: bool, where: str, storage: str, tenant_id: str, as_json: bool
) -> None:
    """Show judges' pass rates, corrected by people's labels."""
    from verdict.entrypoints.cli.evaluation_view import print_pass_rates
    from verdict.entrypoints.cli.output import print_json
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.evaluation import build_evaluation_results

    rates = with_store(
        storage,
        lambda store: build_evaluation_results(store).pass_rates(
            tenant_id, evaluator, where, by_cluster=by_cluster
        ),
    )
    if as_json:
        print_json({"evaluators": rates})
    else:
        print_pass_rates(rates)
