"""The private spool in which an application's records wait while their store is failing."""

import os
import shutil
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from verdict.adapters.importers.json_lines import UNFINISHED
from verdict.adapters.spool import files
from verdict.adapters.spool.writer import SpoolWriter
from verdict.domain.errors import InputError, StoreUnavailableError
from verdict.domain.ingest.records import CheckedTrace, Entry, Prepared, Record
from verdict.domain.ingest.spool import (
    SpoolFile,
    SpoolFileState,
    SpoolFullError,
    SpoolWriteError,
    in_shipping_order,
)
from verdict.domain.scores.model import Judgment
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.messages import prompt_text
from verdict.domain.traces.model import Trace
from verdict.domain.values import stable_id

MAX_OVERFLOW_BYTES = 2**30
# The overflow leaves this much of the disk free, since the application needs it more.
_LEFT_FREE_BYTES = 128 * 2**20
_MEASURE_BYTES = 8 * 2**20
# A whole file of small records could outlast a commit's time limit at every attempt.
_RECORDS_PER_COMMIT = 100

Commit = Callable[[Sequence[Prepared]], Awaitable[object]]


def overflow_folder(store_identity: str) -> Path:
    """A store's overflow folder: in the user's state folder, or among temporary files for a user who has none."""
    return files.state_folders("overflow")[0] / stable_id(store_identity)[:16]


class Overflow:
    """One store's folder, which processes share. Its records are redacted, and each names its tenant."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer = SpoolWriter(folder, MAX_OVERFLOW_BYTES, _MEASURE_BYTES)

    async def append(self, records: Sequence[Prepared]) -> None:
        """Adds records to the overflow. Raises VerdictError if they cannot wait here."""
        if any(
            isinstance(each, Judgment) or (isinstance(each, CheckedTrace) and each.replaces)
            for each in records
        ):
            raise InputError("A spool's lines cannot hold a judgment, or a trace that replaces another")
        try:
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            files.check_owner(self.folder.parent)
            if shutil.disk_usage(self.folder.parent).free < _LEFT_FREE_BYTES:
                raise SpoolWriteError(f"The disk of {self.folder} is nearly full")
            await self._writer.append([_packed(record) for record in records])
        except OSError as error:
            raise SpoolWriteError(f"Cannot write to {self.folder}: {error.strerror}") from error
        except SpoolFullError:
            raise SpoolFullError(f"{self.folder} has reached {MAX_OVERFLOW_BYTES:,} bytes") from None

    async def seal(self) -> None:
        await self._writer.close()

    def holds_own(self, sealed: bool = False) -> bool:
        """Whether any record that this object appended still waits."""
        return any(
            each.producer_id == self._writer.producer_id
            and (not sealed or each.state is SpoolFileState.SEALED)
            for each in self._waiting()
        )

    async def deliver(self, commit: Commit) -> int:
        """Commits and deletes each file that no process is writing or delivering. Returns how many."""
        delivered, held_up = 0, set()
        for spool_file in in_shipping_order(self._waiting()):
            if spool_file.producer_id not in held_up and await self._deliver(spool_file, commit):
                delivered += 1
            else:
                held_up.add(spool_file.producer_id)
        return delivered

    async def _deliver(self, spool_file: SpoolFile, commit: Commit) -> bool:
        path = files.path_of(self.folder, spool_file)
        try:
            file = path.open("rb")
        except FileNotFoundError:  # sealed or delivered meanwhile
            return False
        with file:
            if not (files.try_lock(file.fileno()) and path.exists()):
                return False
            records, is_whole = _read(file)
            for first in range(0, len(records), _RECORDS_PER_COMMIT):
                is_whole &= await _commit_each(records[first : first + _RECORDS_PER_COMMIT], commit)
            if os.name == "nt":  # on Windows, an open file cannot be removed
                file.close()
            with suppress(FileNotFoundError):
                if is_whole:
                    path.unlink()
                else:
                    path.rename(files.path_of(self.folder, spool_file, SpoolFileState.REJECTED))
        if not is_whole:
            raise SpoolWriteError(f"Some records could not be stored, and stay in {self.folder} as .rejected")
        return True

    def _waiting(self) -> list[SpoolFile]:
        try:
            files.check_owner(self.folder.parent)
            spool_files = files.list_spool_files(self.folder)
        except (OSError, SpoolWriteError):
            return []
        # An empty one may be a moment away from its writer's lock.
        return [each for each in spool_files if each.size and each.state is not SpoolFileState.REJECTED]


def _read(file: BinaryIO) -> tuple[list[Prepared], bool]:
    """The records, and whether every line gave one. Half a last line was never acknowledged, and is left out."""
    lines = files.decode_lines(file, growing=True)
    items = [item for item in lines if isinstance(item, Entry) or item.reason != UNFINISHED]
    entries = [item for item in items if isinstance(item, Entry)]
    return [_unpacked(record) for entry in entries for record in entry.records], len(entries) == len(items)


async def _commit_each(records: Sequence[Prepared], commit: Commit) -> bool:
    """Commits the records so that a bad one takes no other with it. Returns whether all were stored."""
    try:
        await commit(records)
    except StoreUnavailableError:
        raise
    except Exception:
        return len(records) > 1 and all([await _commit_each([record], commit) for record in records])
    return True


def _packed(record: Prepared) -> Prepared:
    """A record without its prompt where that only repeats the messages' text, and would double the line."""
    if isinstance(record, CheckedTrace):
        trace = record.trace
        if trace.raw_messages and trace.prompt_redacted == prompt_text(trace.raw_messages):
            return replace(record, trace=replace(trace, prompt_redacted=None))
    return record


def _unpacked(record: Record) -> Prepared:
    """Undoes `_packed`. Nothing is redacted again, since this process may have other rules than the writer had."""
    if not isinstance(record, Trace):
        return record
    if record.raw_messages and record.prompt_redacted is None:
        record = replace(record, prompt_redacted=prompt_text(record.raw_messages))
    return CheckedTrace(record, check_trace(record))
