"""A thread is the files of one conversation. This is what is found, read and remembered of one."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from verdict.domain.histories.transcript import Response, Source, Standing, Transcript
from verdict.domain.ids import stable_id, unit_key
from verdict.domain.records import Skip


class Scope(Struct, frozen=True):
    """Makes the IDs and hashes of one `--source-scope`, which keeps two histories apart."""

    name: str = ""

    def run_id(self, source_id: str) -> str:
        return stable_id(self.name, source_id) if self.name else source_id

    def record_id(self, key: str) -> str:
        return stable_id(self.name, key)

    def number(self, *parts: str) -> int:
        return unit_key("\x1f".join((self.name, *parts)))

    def thread(self, thread: "Thread") -> int:
        return self.number(thread.source, thread.name, *filter(None, [thread.session]))


class TranscriptFile(Struct, frozen=True):
    path: Path
    size: int
    modified_ns: int


class Thread(Struct, frozen=True):
    """`name` comes from the file names alone, so a thread stays the same when it is moved or compressed."""

    source: Source
    name: str
    files: tuple[TranscriptFile, ...]
    # The session in whose folder a subagent's file lies.
    session: str = ""

    @property
    def fingerprint(self) -> str:
        return stable_id(*sorted((file.path.name, file.size, file.modified_ns) for file in self.files))


class Listing(Struct, frozen=True):
    """What was found under one root, without opening a file."""

    source: Source
    root: Path
    exists: bool
    threads: list[Thread]
    problems: list[Skip] = []


class Reading(Struct, frozen=True):
    """`until` is the time of the latest record."""

    transcripts: list[Transcript]
    standing: Standing
    until: datetime
    skips: list[Skip] = []

    def responses(self) -> Iterator[Response]:
        return (step for each in self.transcripts for step in each.steps if isinstance(step, Response))


class ThreadState(Struct, frozen=True):
    thread: int
    # None: it must be read again, because of what another thread turned out to hold.
    fingerprint: str | None
    with_content: bool
    standing: int
    # Fixed at the first import, so that credit for copies does not change hands when a file grows.
    first_seen_until: datetime
    seen_until: datetime
    # The run it was started from, while too little of that is known to tell what was inherited.
    awaits: int | None = None
    # Threads whose copy of one of its responses differs, and may hold more of it.
    completed_by: tuple[int, ...] = ()

    def is_current(self, thread: Thread, with_content: bool) -> bool:
        return self.fingerprint == thread.fingerprint and (self.with_content or not with_content)


class Claim(Struct, frozen=True):
    """A record is counted in `run`. Without a run, this only notes that the thread holds a mark."""

    record: int
    thread: int
    run: int | None = None
    digest: int | None = None
