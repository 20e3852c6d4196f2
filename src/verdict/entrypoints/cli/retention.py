"""The `prune` and `delete` commands."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial

import click

from verdict.domain.traces.retention import (
    SECRET_VARIABLE,
    Deleted,
    DeletionPreview,
    DeletionProgress,
    Scrub,
    parse_age,
    selection_text,
)
from verdict.domain.values import count, utc_now
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.output import confirm, print_json, progress, say, warn
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.services import Services

_ADVICE = {
    Scrub.STORE_BUSY: "Deleted text may remain in the store's files, which were in use or short of disk space. "
    "Run this command again to clean them.",
    Scrub.NEEDS_COMPACTING: "Stray copies of deleted text may remain in the store's file, which was not rewritten. "
    "Run this command again with --compact, when writers can wait.",
}


def _show_preview(preview: DeletionPreview, as_json: bool = False, err: bool = False) -> None:
    if as_json:
        print_json({"would_delete": preview})
        return
    period = f", from {preview.oldest:%F %R} to {preview.newest:%F %R} UTC" if preview.traces else ""
    say("This would delete:", err=err, bold=True)
    say(f"  {count(preview.traces, 'trace')} in {count(preview.sessions, 'session')}{period}", err=err)
    say(f"  {count(preview.judgments, 'judgment')} and {count(preview.labels, 'label')}", err=err)
    say(f"  up to {count(preview.scores, 'score')}", err=err)
    say(f"  up to {count(preview.spans + preview.waiting, 'span')}", err=err)
    if preview.kept_calls:
        say(f"  {count(preview.kept_calls, 'call')} kept in datasets and replays", err=err)
    say(f"  some or all of the evidence of {count(preview.runs, 'agent run')}", err=err)


async def run_deletion(
    services: Services,
    delete: Callable[[DeletionProgress], Awaitable[Deleted]],
    compact: bool | None,
    as_json: bool,
) -> None:
    with progress("Deleting") as show:
        deleted = await delete(lambda so_far: show(so_far.summary))
        show("cleaning the store's files")
        scrub = await services.retention.scrub(compact=compact)
    if scrub in _ADVICE:
        warn(_ADVICE[scrub])
    if as_json:
        print_json({"deleted": deleted, "scrub": scrub})
    else:
        say(f"Deleted {deleted.summary}.")


@click.command("prune")
@click.option(
    "--older-than",
    metavar="AGE",
    help="Delete what is older than this, such as 12h, 90d or 4w. A bare number is days.",
)
@click.option(
    "--before",
    **options.TIME,
    help="Delete what is from before this time, such as 2026-12-01 or 2026-12-01T09:30Z. It is UTC unless it "
    "names a zone.",
)
@options.dry_run
@options.compact
@store_command()
@options.as_json
async def prune_command(
    services: Services,
    tenant_id: str,
    older_than: str | None,
    before: datetime | None,
    dry_run: bool,
    compact: bool | None,
    as_json: bool,
) -> None:
    """Delete a tenant's old traces, spans and agent runs.

    A trace's text, search entries, embeddings, judgments and labels are deleted with it.
    """
    from verdict.entrypoints.sdk.records import store_overflow

    cutoff = _cutoff(older_than, before)
    if dry_run:
        preview = await services.retention.preview_prune(tenant_id, cutoff)
        _show_preview(preview, as_json)
    else:
        await store_overflow(services)
        await run_deletion(services, partial(services.retention.prune, tenant_id, cutoff), compact, as_json)


def _cutoff(older_than: str | None, before: datetime | None) -> datetime:
    if older_than and not before:
        return utc_now() - parse_age(older_than)
    if older_than or not before:
        raise click.UsageError("Give either --older-than or --before")
    return before


@click.command("delete")
@click.option("--user-id", metavar="ID", help="The user's ID as your application or your import gave it.")
@click.option(
    "--where",
    metavar="FILTER",
    help="Delete what matches this filter, such as session_id=conv-7. With --user-id, both must match.",
)
@click.option(
    "--redaction-secret",
    metavar="SECRET",
    envvar="VERDICT_REDACTION_SECRET",
    show_envvar=True,
    help="The secret that verdict.init() was given, if any. It is needed to find the user's hashed ID.",
)
@options.delete_unasked
@options.dry_run
@options.compact
@store_command()
@options.as_json
async def delete_command(
    services: Services,
    tenant_id: str,
    user_id: str | None,
    where: str | None,
    redaction_secret: str | None,
    yes: bool,
    dry_run: bool,
    compact: bool | None,
    as_json: bool,
) -> None:
    """Delete one person's or one conversation's data.

    It shows a preview and asks first. It deletes the traces, spans and agent runs, their judgments and
    labels, and all that was derived from their text.
    """
    from verdict.entrypoints.sdk.records import store_overflow

    if user_id is None and where is None:
        raise click.UsageError("Give --user-id, --where or both")
    query = selection_text(user_id, where, redaction_secret)
    # What an outage left on this machine would otherwise be stored after the deletion.
    await store_overflow(services)
    preview = await services.retention.preview_delete(tenant_id, query)
    if user_id and not redaction_secret:
        warn(
            f"If your application sets redaction_secret, its calls are found only with that in {SECRET_VARIABLE}."
        )
    if dry_run:
        _show_preview(preview, as_json)
        return
    _show_preview(preview, err=True)
    if not yes and not preview.is_empty:
        confirm("Delete for good? (--yes skips this question)")
    delete = partial(services.retention.delete, tenant_id, query)
    await run_deletion(services, delete, compact is not False, as_json)
