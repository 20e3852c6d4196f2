from datetime import datetime

import click

from verdict.entrypoints.cli import options


@click.command("prune")
@click.option("--older-than", metavar="AGE", help="Such as 12h, 90d or 4w. A bare number is days.")
@click.option("--before", **options.TIME, help="Such as 2026-12-01 or 2026-12-01T09:30Z. UTC unless it says.")
@options.dry_run
@options.compact
@options.storage
@options.tenant_id
@options.as_json
def command(
    older_than: str | None,
    before: datetime | None,
    dry_run: bool,
    compact: bool | None,
    storage: str,
    tenant_id: str,
    as_json: bool,
) -> None:
    """Delete a tenant's old traces, spans and agent evidence.

    Text, search entries, embeddings, judgments and labels go with their traces.
    """
    from verdict.entrypoints.cli.deleting import run_deletion, show_preview
    from verdict.entrypoints.cli.running import with_store
    from verdict.entrypoints.wiring.overflow import store_overflow
    from verdict.entrypoints.wiring.retention import build_retention

    cutoff = _cutoff(older_than, before)
    if dry_run:
        preview = with_store(storage, lambda store: build_retention(store).preview_prune(tenant_id, cutoff))
        show_preview(preview, as_json)
    else:
        with_store(storage, lambda store: store_overflow(store, storage))
        run_deletion(
            storage, lambda retention, show: retention.prune(tenant_id, cutoff, show), compact, as_json
        )


def _cutoff(older_than: str | None, before: datetime | None) -> datetime:
    from verdict.domain.retention import parse_age
    from verdict.domain.times import utc_now

    if older_than and not before:
        return utc_now() - parse_age(older_than)
    if older_than or not before:
        raise click.UsageError("Give either --older-than or --before")
    return before
