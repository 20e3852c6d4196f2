"""The `releases` command."""

import click

from verdict.entrypoints.cli import options


@click.command("releases")
@click.argument("name", required=False)
@options.where
@click.option("--limit", type=int, help="Check only the newest so many. [default: all]")
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help="For NAME, or else the newest: exit 1 on a regression, and 3 if it is inconclusive.",
)
@options.storage
@options.tenant_id
@options.as_json
def releases_command(
    name: str | None,
    where: str,
    limit: int | None,
    fail_on_regression: bool,
    storage: str,
    tenant_id: str,
    as_json: bool,
) -> None:
    """Check each release, prompt version and model against what it replaced.

    With the NAME of one, also say how its answers changed. Nothing is stored.
    """
    from verdict.domain.drift.releases import gate_result
    from verdict.entrypoints.cli.output import print_json
    from verdict.entrypoints.cli.running import with_services
    from verdict.entrypoints.cli.views.releases import print_releases

    checks = with_services(storage, lambda services: services.releases.checks(tenant_id, name, where, limit))
    if as_json:
        print_json({"releases": checks})
    else:
        print_releases(checks)
    if fail_on_regression and (result := gate_result(checks, named=name is not None)) != "no_regression":
        raise SystemExit(1 if result == "regression" else 3)
