import click

from verdict.entrypoints.cli import options


@click.command("list")
@click.option(
    "--limit", type=click.IntRange(1, 10**6), default=50, show_default=True, help="How many to show."
)
@options.storage
@options.tenant_id
@options.as_json
def command(limit: int, storage: str, tenant_id: str, as_json: bool) -> None:
    """List the imports, newest first, with what each added that is still stored."""
    from verdict.entrypoints.cli.importing import describe
    from verdict.entrypoints.cli.output import print_json, say
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.retention import build_retention

    found = with_store(storage, lambda store: build_retention(store).imports(tenant_id, limit + 1))
    if as_json:
        print_json({"imports": found[:limit], "has_more": len(found) > limit})
        return
    for each in found[:limit]:
        say(f"{each.import_id}  {each.started_at:%F %R} UTC  {each.source:<12}  {describe(each)}")
    if not found:
        say("No imports are recorded for this tenant.")
    elif len(found) > limit:
        say("There are older imports. Raise --limit to see them.", dim=True)
