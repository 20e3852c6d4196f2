"""The file transport: records go to a folder on this host, and the process never opens a store."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path

from verdict.adapters.spool.writer import SpoolWriter
from verdict.domain.errors import InputError, StoreUnavailableError
from verdict.domain.ingest.records import Prepared
from verdict.domain.ingest.spool import MAX_SPOOL_BYTES
from verdict.entrypoints.sdk.outbox import WAIT_SECONDS, Outbox
from verdict.entrypoints.sdk.worker import Worker


def checked_folder(directory: object) -> Path:
    if not isinstance(directory, str | PathLike) or not str(directory) or "\0" in str(directory):
        raise InputError("spool_directory must be the path of a folder")
    # Absolute, so that it names the same folder after the application changes its directory.
    return Path(directory).expanduser().absolute()


def checked_limit(max_bytes: object) -> int | None:
    if max_bytes is None or (
        isinstance(max_bytes, int) and not isinstance(max_bytes, bool) and max_bytes > 0
    ):
        return max_bytes
    raise InputError("spool_max_bytes must be a whole number above zero")


class SpoolOutbox(Outbox[SpoolWriter]):
    """An outbox that writes to a spool. A forked child gets its own writer, and so its own producer name."""

    def __init__(self, directory: Path, max_bytes: int | None) -> None:
        build = partial(SpoolWriter, directory, max_bytes or MAX_SPOOL_BYTES)
        super().__init__(Worker(build), self._append, "the spool")

    async def _append(self, writer: SpoolWriter, records: Sequence[Prepared]) -> None:
        await writer.append(records)

    def before_exit(self) -> None:
        super().before_exit()
        with suppress(StoreUnavailableError, RuntimeError, TimeoutError):  # then a shipper seals the file
            self.worker.start(SpoolWriter.close).result(WAIT_SECONDS)
