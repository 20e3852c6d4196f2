"""The file transport: records go to a folder on this host, and the process never opens a store."""

from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path

from verdict.adapters.spool.writer import SpoolWriter
from verdict.domain.errors import InputError, StoreUnavailableError
from verdict.domain.ingest.spool import MAX_SPOOL_BYTES
from verdict.entrypoints.sdk.outbox import WAIT_SECONDS, Outbox
from verdict.entrypoints.sdk.worker import Worker


class SpoolOutbox(Outbox[SpoolWriter]):
    """An outbox that writes to a spool. A forked child gets its own writer, and so its own producer name."""

    def __init__(self, directory: object, max_bytes: object) -> None:
        if not isinstance(directory, str | PathLike) or not str(directory) or "\0" in str(directory):
            raise InputError('transport="file" needs spool_directory, the path of a folder')
        max_bytes = MAX_SPOOL_BYTES if max_bytes is None else max_bytes
        if not isinstance(max_bytes, int) or isinstance(max_bytes, bool) or max_bytes < 1:
            raise InputError("spool_max_bytes must be a whole number above zero")
        # Absolute, so that it names the same folder after the application changes its directory.
        build = partial(SpoolWriter, Path(directory).expanduser().absolute(), max_bytes)
        super().__init__(Worker(build), SpoolWriter.append, "the spool")

    def before_exit(self) -> None:
        super().before_exit()
        with suppress(StoreUnavailableError, RuntimeError, TimeoutError):  # then a shipper seals the file
            self.worker.start(SpoolWriter.close).result(WAIT_SECONDS)
