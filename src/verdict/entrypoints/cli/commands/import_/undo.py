import click

from verdict.entrypoints.cli import options


@click.command("undo")
@click.argument("import_id", metavar="ID")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.dry_run
@options.storage
@options.tenant_id
@options.as_json
def command(import_id: str, yes: bool, dry_run: bool, storage: str, tenant_id: str, as_json: bool) -> None:
    """Delete what one import added, after a preview.

    Records that it only updated stay as they are. Importing again brings the deleted ones back.
    """
    from verdict.entrypoints.cli.deleting import run_deletion
    from verdict.entrypoints.cli.importing import describe
    from verdict.entrypoints.cli.output import print_json, say
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.retention import build_retention

    found = with_store(storage, lambda store: build_retention(store).find_import(tenant_id, import_id))
    if dry_run and as_json:
        print_json({"would_delete": found})
        return
    say(f"The {found.source} import of {found.started_at:%F %R} UTC: {describe(found)}.", err=not dry_run)
    if dry_run:
        return
    if not yes and not found.is_empty:
        question = (
            "Delete these, and any later judgments and labels of the calls? (--yes skips this question)"
        )
        click.confirm(question, abort=True, err=True)
    run_deletion(
        storage, lambda retention, show: retention.undo_import(tenant_id, import_id, show), None, as_json
    )
