"""Previewing and importing the histories of coding agents."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.ingest.records import Ingest
from verdict.domain.errors import InputError
from verdict.domain.ingest.histories.records import Retraction, StoredTurn, ThreadRecords
from verdict.domain.ingest.histories.threads import (
    Claim,
    Deduplicator,
    HistoryScope,
    Listing,
    SubagentIds,
    Thread,
    ThreadReading,
    ThreadState,
    claims_needed,
)
from verdict.domain.ingest.histories.transcript import Source, excerpt
from verdict.domain.ingest.records import ImportSummary, Outcome, Prepared, Skip
from verdict.domain.ports.ingest import HistoryUpdate, IngestRepository
from verdict.domain.ports.io import HistoryFiles
from verdict.domain.redaction import Redactor
from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.values import clean_text, from_micros, quietly

# The sources to read. None stands for the folder that the tool itself writes to.
Roots = Mapping[Source, Path | None]


class RootPreview(Struct, frozen=True):
    """The transcript files under one folder. The dates are those on which they were last written."""

    source: Source
    root: str
    exists: bool
    files: int
    bytes: int
    oldest: datetime | None
    newest: datetime | None
    paths: list[str]
    problems: list[str]


def preview_roots(files: HistoryFiles, roots: Roots) -> list[RootPreview]:
    """Lists what an import would read. It opens no file and needs no store, but blocks on the folders."""
    return [_preview(files.find(source, root)) for source, root in roots.items()]


class ScanOptions(Struct, frozen=True):
    """How to import histories. `scope` keeps the IDs of two histories apart."""

    capture_content: bool = True
    scope: str = ""
    # Reads unchanged files too, which brings back runs that were deleted from the store.
    reread: bool = False


class Scan:
    """One pass over the threads that changed, each in its own transaction.

    What one thread holds can change what another counts. That other is then marked as unread in the same transaction
    and queued, so neither the order of reading nor an interruption changes the result.
    """

    def __init__(
        self,
        tenant_id: str,
        options: ScanOptions,
        files: HistoryFiles,
        repository: IngestRepository,
        ingest: Ingest,
        redactor: Redactor,
    ) -> None:
        self._tenant_id = tenant_id
        self._options = options
        self._scope = HistoryScope(options.scope)
        self._files = files
        self._repository = repository
        self._ingest = ingest
        self._excerpt = partial(excerpt, redactor) if options.capture_content else lambda text: ""
        self._threads: dict[int, Thread] = {}
        self._subagent_ids = SubagentIds({}, self._scope)
        self._states: dict[int, ThreadState] = {}
        self._waiting: dict[int, set[int]] = defaultdict(set)
        # Pairs of a thread and one that it offered a fuller response to. Once a pass is enough.
        self._offered: set[tuple[int, int]] = set()
        self.queue: dict[int, Thread] = {}
        self.read: dict[int, Thread] = {}
        self.stored_runs: set[str] = set()
        self.unchanged_runs: set[str] = set()
        self.skips: list[Skip] = []
        self.has_committed = False

    async def plan(self, threads: Sequence[Thread]) -> None:
        self._remember(await self._repository.thread_states(self._tenant_id))
        self._threads = {self._scope.thread(each): each for each in threads}
        self._subagent_ids = SubagentIds(self._threads, self._scope)
        self.queue = {
            number: thread
            for number, thread in self._threads.items()
            if self._options.reread
            or number not in self._states
            or not self._states[number].is_current(thread, self._options.capture_content)
        }

    async def step(self) -> None:
        number = next(iter(self.queue))
        thread = self.queue.pop(number)
        location = str(thread.files[0].path)
        try:
            reading = await asyncio.to_thread(self._read, number)
            has_run = await self._store(number, reading)
            skips = reading.skips if has_run else [*reading.skips, Skip(location, "no_run")]
        except InputError as error:
            skips = [Skip(location, "unreadable_file", str(error))]
        if number not in self.read:
            self.skips += skips
        self.read[number] = thread

    def _read(self, number: int) -> ThreadReading:
        reading = self._files.read(self._threads[number], self._excerpt)
        responses = {response.key: response for response in reading.responses()}
        for other in self._states[number].completed_by if number in self._states else ():
            if other in self._threads:
                for copy in self._files.read(self._threads[other], lambda text: "").responses():
                    if copy.key in responses:
                        responses[copy.key].absorb(copy)
        return reading

    async def _store(self, number: int, reading: ThreadReading) -> bool:
        """Stores a thread's records, and returns whether it holds a run."""
        old = self._states.get(number)
        state = ThreadState(
            number,
            self._threads[number].fingerprint,
            self._options.capture_content,
            int(reading.standing),
            first_seen_until=old.first_seen_until if old else reading.until,
            seen_until=reading.until,
            completed_by=old.completed_by if old else (),
        )
        records = await asyncio.to_thread(claims_needed, reading.transcripts, self._scope)
        claims = await self._repository.thread_claims(
            self._tenant_id, records | self._subagent_ids.records(number, reading)
        )
        name_claims = self._subagent_ids.rename(number, reading, claims)
        dedup = Deduplicator(number, self._scope, claims, partial(self._outranks, state, claims))
        for transcript in reading.transcripts:
            await asyncio.to_thread(dedup.deduplicate, transcript)
        run_ids = [self._scope.run_id(each.run_id) for each in reading.transcripts]

        nothing_new = dedup.claimed.keys() <= claims.keys()
        if old and old.fingerprint and reading.until < old.seen_until and nothing_new:
            # An older copy of the file, such as one from a backup, must not undo what is stored.
            await self._commit(number, HistoryUpdate([replace(old, fingerprint=state.fingerprint)]))
            self.unchanged_runs.update(run_ids)
            return True

        stored = await self._repository.stored_turns(self._tenant_id, run_ids)
        prepared, retractions = await asyncio.to_thread(self._prepared, reading, stored)
        state = replace(state, awaits=self._awaited(reading, dedup))
        states = [state, *self._outdated(number, reading, dedup)]
        update = HistoryUpdate(states, [*dedup.claimed.values(), *name_claims], claims, prepared, retractions)
        await self._commit(number, update)
        return bool(prepared)

    def _prepared(
        self, reading: ThreadReading, stored: Mapping[str, Sequence[StoredTurn]]
    ) -> tuple[list[Prepared], list[Retraction]]:
        runs = [
            ThreadRecords(each, stored, self._scope, self._options.capture_content)
            for each in reading.transcripts
        ]
        return (
            [self._ingest.prepare(record, self._tenant_id) for run in runs for record in run.records()],
            [retraction for run in runs if (retraction := run.retraction())],
        )

    async def _commit(self, number: int, update: HistoryUpdate) -> None:
        outcomes = await self._repository.commit_thread(self._tenant_id, update)
        if outcomes is None:
            self._remember(await self._repository.thread_states(self._tenant_id))
            self.queue[number] = self._threads[number]
            return
        self.has_committed = True
        self._remember(update.states)
        for state in update.states:
            if state.fingerprint is None and state.thread in self._threads:
                self.queue[state.thread] = self._threads[state.thread]
                if number in state.completed_by:
                    self._offered.add((number, state.thread))
        runs = dict(_changes(update.records, outcomes))
        for run_id, changed in runs.items():
            (self.stored_runs if changed else self.unchanged_runs).add(run_id)
        self.stored_runs -= {each.run_id for each in update.retractions} - runs.keys()

    def _outranks(self, state: ThreadState, claims: Mapping[int, Claim], holder: int) -> bool:
        # A thread whose file has gone keeps what it has, since its run could not be made again.
        if holder not in self._threads or holder not in self._states:
            return False
        thread, other = self._threads[state.thread], self._threads[holder]
        if thread.name == other.name:  # a subagent that was copied to another session's folder
            return self._subagent_ids.owns_name(thread, claims)
        mine, theirs = (
            (each.standing, each.first_seen_until, self._threads[each.thread].files[0].path)
            for each in (state, self._states[holder])
        )
        return mine < theirs

    def _awaited(self, reading: ThreadReading, dedup: Deduplicator) -> int | None:
        for each in reading.transcripts:
            if each.origin:
                origin = self._states.get(dedup.origin_thread(each.origin) or 0)
                if origin is None or origin.seen_until < each.started_at:
                    return self._scope.number(each.origin.run_id)
        return None

    def _outdated(self, number: int, reading: ThreadReading, dedup: Deduplicator) -> Iterator[ThreadState]:
        """The other threads that this one's contents make out of date."""
        completed = {other for other in dedup.completes if (number, other) not in self._offered}
        runs = (self._scope.number(each.run_id) for each in reading.transcripts if dedup.claimed)
        waiting = {other for run in runs for other in self._waiting[run] if self._states[other].awaits == run}
        for other in (completed | dedup.dispossessed | waiting) - {number}:
            if state := self._states.get(other):
                offers = {*state.completed_by, number} if other in completed else state.completed_by
                yield replace(state, fingerprint=None, completed_by=tuple(offers))

    def _remember(self, states: Iterable[ThreadState]) -> None:
        for state in states:
            self._states[state.thread] = state
            if state.awaits is not None:
                self._waiting[state.awaits].add(state.thread)


_DEFAULTS = ScanOptions()


class HistoryProgress(Struct, frozen=True):
    """How far an import of histories has got."""

    threads_read: int
    threads_left: int


class HistoryImport(Struct, frozen=True):
    """The result of importing histories. The summary's `stored` counts the runs that are new or changed."""

    files: int
    files_read: int
    summary: ImportSummary


class ImportHistories:
    """Finds the threads under some folders, and imports those that changed."""

    def __init__(
        self, files: HistoryFiles, repository: IngestRepository, ingest: Ingest, redactor: Redactor
    ) -> None:
        self._files = files
        self._repository = repository
        self._ingest = ingest
        self._redactor = redactor

    async def run(
        self,
        tenant_id: str,
        roots: Roots,
        options: ScanOptions = _DEFAULTS,
        on_progress: Callable[[HistoryProgress], None] = quietly,
    ) -> HistoryImport:
        listings = [await asyncio.to_thread(self._files.find, source, root) for source, root in roots.items()]
        missing = [each for each in listings if not each.exists and roots[each.source]]
        if missing and not any(each.exists for each in listings):
            raise InputError(f"No such folder: {', '.join(str(each.root) for each in missing)}")
        threads = [thread for each in listings for thread in each.threads]

        scan = Scan(tenant_id, options, self._files, self._repository, self._ingest, self._redactor)
        await scan.plan(threads)
        while scan.queue:
            await scan.step()
            on_progress(HistoryProgress(len(scan.read), len(scan.queue)))

        summary = ImportSummary(notes=[f"No such folder: {each.root}" for each in missing])
        if scan.has_committed:
            summary.import_id = self._ingest.import_id
        if not threads:
            summary.notes.append(
                f"No transcripts are under {' or '.join(str(each.root) for each in listings)}"
            )
        for skip in (*(skip for each in listings for skip in each.problems), *scan.skips):
            summary.count_skip(skip)
        for _ in range(len(threads) - len(scan.read) + len(scan.unchanged_runs - scan.stored_runs)):
            summary.count_skip(Skip("", Outcome.ALREADY_STORED.value))
        for _ in scan.stored_runs:
            summary.count_stored()
        return HistoryImport(
            files=sum(len(thread.files) for thread in threads),
            files_read=sum(len(thread.files) for thread in scan.read.values()),
            summary=summary,
        )


def _preview(listing: Listing) -> RootPreview:
    files = [file for thread in listing.threads for file in thread.files]
    dates = [from_micros(file.modified_ns // 1000) for file in files]
    return RootPreview(
        source=listing.source,
        root=_shown(listing.root),
        exists=listing.exists,
        files=len(files),
        bytes=sum(file.size for file in files),
        oldest=min(dates, default=None),
        newest=max(dates, default=None),
        paths=sorted(_shown(file.path) for file in files),
        problems=[clean_text(f"{skip.location}: {skip.detail}") for skip in listing.problems],
    )


def _shown(path: Path) -> str:
    return clean_text(str(path))


def _changes(records: Sequence[Prepared], outcomes: Sequence[Outcome]) -> Iterator[tuple[str, bool]]:
    """Each run, and whether it or one of the traces that precede it changed."""
    changed = False
    for record, outcome in zip(records, outcomes, strict=True):
        changed |= outcome is Outcome.STORED
        if isinstance(record, AgentRunBundle):
            yield record.run.run_id, changed
            changed = False
