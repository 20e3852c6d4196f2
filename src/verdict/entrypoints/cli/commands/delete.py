import click

from verdict.entrypoints.cli import options


@click.command("delete")
@click.option("--user-id", metavar="ID", help="The user's ID as your application or your import gave it.")
@click.option("--where", metavar="FILTER", help="Such as session_id=conv-7. With --user-id, both must hold.")
@click.option(
    "--redaction-secret",
    metavar="SECRET",
    envvar="VERDICT_REDACTION_SECRET",
    show_envvar=True,
    help="The one that verdict.init() was given, if any. It hashed the user's ID.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.dry_run
@options.compact
@options.storage
@options.tenant_id
@options.as_json
def command(
    user_id: str | None,
    where: str | None,
    redaction_secret: str | None,
    yes: bool,
    dry_run: bool,
    compact: bool | None,
    storage: str,
    tenant_id: str,
    as_json: bool,
) -> None:
    """Delete one person's or one conversation's data, after a preview.

    Traces, spans and agent evidence go, with their judgments, labels and all that was derived from their text.
    """
    from verdict.domain.retention import SECRET_VARIABLE, selection_text
    from verdict.entrypoints.cli.deleting import run_deletion, show_preview
    from verdict.entrypoints.cli.output import warn
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.overflow import store_overflow
    from verdict.entrypoints.wiring.retention import build_retention

    if user_id is None and where is None:
        raise click.UsageError("Give --user-id, --where or both")
    query = selection_text(user_id, where, redaction_secret)
    # What an outage left on this machine would otherwise be stored after the deletion.
    with_store(storage, lambda store: store_overflow(store, storage))
    preview = with_store(storage, lambda store: build_retention(store).preview_delete(tenant_id, query))
    if user_id and not redaction_secret:
        warn(
            f"If your application sets redaction_secret, its calls are found only with that in {SECRET_VARIABLE}."
        )
    if dry_run:
        show_preview(preview, as_json)
        return
    show_preview(preview, err=True)
    if not yes and not preview.is_empty:
        click.confirm("Delete for good? (--yes skips this question)", abort=True, err=True)
    run_deletion(
        storage,
        lambda retention, show: retention.delete(tenant_id, query, show),
        compact is not False,
        as_json,
    )
