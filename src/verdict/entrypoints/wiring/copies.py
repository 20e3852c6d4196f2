"""Copies of a whole store."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from verdict.adapters.sql.backup import back_up
from verdict.domain.errors import InputError
from verdict.entrypoints.wiring.store import is_postgres, sqlite_path, store_at

if TYPE_CHECKING:
    from verdict.adapters.sql.transfer import Transfer


def back_up_store(url: str, destination: Path, *, overwrite: bool) -> int:
    if not (source := _file_of(url)):
        raise InputError("Only a SQLite file can be backed up here. For PostgreSQL, use pg_dump")
    return back_up(source, destination, overwrite=overwrite)


async def migrate_store(
    source_url: str, target_url: str, on_progress: Callable[[str, int], None]
) -> "Transfer":
    if not _file_of(source_url) or not is_postgres(target_url):
        raise InputError("FROM must be a SQLite file, and TO a PostgreSQL URL")
    from verdict.adapters.sql.transfer import transfer  # needs the postgres extra

    async with AsyncExitStack() as closing:
        source, target = store_at(source_url, create=False), store_at(target_url)
        closing.push_async_callback(source.close)
        closing.push_async_callback(target.close)
        return await transfer(source, target, on_progress)


def _file_of(url: str) -> Path | None:
    path = None if is_postgres(url) else sqlite_path(url)
    return path and path.expanduser()
