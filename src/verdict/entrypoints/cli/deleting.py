"""What `prune` and `delete` share: show what would go, delete it, clean the files, and account for it."""

from collections.abc import Awaitable, Callable

from msgspec.structs import asdict

from verdict.app.retention import Progress, Retention
from verdict.domain.cohorts.wording import count
from verdict.domain.retention import Deleted, Preview, Scrub
from verdict.entrypoints.cli.output import print_json, progress, say, warn
from verdict.entrypoints.cli.running import with_store
from verdict.entrypoints.wiring.retention import build_retention
from verdict.entrypoints.wiring.store import Store

_ADVICE = {
    Scrub.STORE_BUSY: "Deleted text may remain in the store's files, which were in use or short of disk space. "
    "Run this command again to clean them.",
    Scrub.NEEDS_COMPACTING: "Stray copies of deleted text may remain in the store's file, which was not rewritten. "
    "Run this command again without --no-compact, when writers can wait.",
}


def show_preview(preview: Preview, as_json: bool = False, err: bool = False) -> None:
    if as_json:
        print_json({"would_delete": preview})
        return
    period = f", from {preview.oldest:%F %R} to {preview.newest:%F %R} UTC" if preview.traces else ""
    say("This would delete:", err=err, bold=True)
    say(f"  {count(preview.traces, 'trace')} in {count(preview.sessions, 'session')}{period}", err=err)
    say(f"  {count(preview.judgments, 'judgment')} and {count(preview.labels, 'label')}", err=err)
    say(f"  up to {count(preview.spans + preview.waiting, 'span')}", err=err)
    say(f"  some or all of the evidence of {count(preview.runs, 'agent run')}", err=err)


def run_deletion(
    storage: str,
    delete: Callable[[Retention, Progress], Awaitable[Deleted]],
    compact: bool | None,
    as_json: bool,
) -> None:
    async def job(store: Store) -> tuple[Deleted, Scrub]:
        retention = build_retention(store)
        with progress("Deleting") as show:
            deleted = await delete(retention, lambda so_far: show(_summary(so_far)))
            show("cleaning the store's files")
            return deleted, await retention.scrub(compact=compact)

    deleted, scrub = with_store(storage, job)
    if scrub in _ADVICE:
        warn(_ADVICE[scrub])
    if as_json:
        print_json({"deleted": deleted, "scrub": scrub})
    else:
        say(f"Deleted {_summary(deleted)}.")


def _summary(deleted: Deleted) -> str:
    parts = (
        count(number, name.removesuffix("s").replace("_", " "))
        for name, number in asdict(deleted).items()
        if number
    )
    return ", ".join(parts) or "nothing"
