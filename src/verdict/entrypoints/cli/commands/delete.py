import click

from verdict.entrypoints.cli import options


@click.command("delete")
@click.option(
    "--where", required=True, metavar="FILTER", help="Such as session_id=conv-7 or user_id_hash=HASH."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.dry_run
@options.compact
@options.storage
@options.tenant_id
@options.as_json
def command(
    where: str, yes: bool, dry_run: bool, compact: bool, storage: str, tenant_id: str, as_json: bool
) -> None:
    """Delete one person's or one conversation's data, after a preview.

    The matching traces go with their text, search entries, embeddings, judgments, spans and agent evidence.
    """
    from verdict.entrypoints.cli.deleting import run_deletion, show_preview
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.retention import build_retention

    preview = with_store(storage, lambda store: build_retention(store).preview_delete(tenant_id, where))
    if dry_run:
        show_preview(preview, as_json)
        return
    show_preview(preview, err=True)
    if not yes and (preview.traces or preview.runs):
        click.confirm("Delete for good? (--yes skips this question)", abort=True, err=True)
    run_deletion(storage, lambda retention, show: retention.delete(tenant_id, where, show), compact, as_json)
