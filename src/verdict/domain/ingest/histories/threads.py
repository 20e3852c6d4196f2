"""Threads, and counting once the steps that forks, resumes and subagents copy between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from verdict.domain.ingest.histories.transcript import (
    Activity,
    CountedCall,
    FileRank,
    Origin,
    Response,
    Source,
    Transcript,
    TranscriptStep,
    TurnId,
    UserMessage,
)
from verdict.domain.ingest.records import Skip
from verdict.domain.values import stable_id, unit_key

# Every thread holds this mark, which tells its children that it has been imported.
_IMPORTED = "imported"


class HistoryScope(Struct, frozen=True):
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
    """A transcript's file, with what shows whether it has changed."""

    path: Path
    size: int
    modified_ns: int


class Thread(Struct, frozen=True):
    """The files of one conversation. `name` comes from their names alone, so it survives moving and compressing."""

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


class ThreadReading(Struct, frozen=True):
    """The transcripts that were read from a thread. `until` is the time of the latest record."""

    transcripts: list[Transcript]
    standing: FileRank
    until: datetime
    skips: list[Skip] = []

    def responses(self) -> Iterator[Response]:
        return (step for each in self.transcripts for step in each.steps if isinstance(step, Response))


class ThreadState(Struct, frozen=True):
    """What is remembered of a thread between scans."""

    thread: int
    # None if another thread's contents mean that it must be read again.
    fingerprint: str | None
    with_content: bool
    standing: int
    # Fixed at the first import, so that copies are not moved to another thread when a file grows.
    first_seen_until: datetime
    seen_until: datetime
    # The run it was started from, while too little of that is known to tell what was inherited.
    awaits: int | None = None
    # Threads whose copy of one of its responses differs, and may hold more of it.
    completed_by: tuple[int, ...] = ()

    def is_current(self, thread: Thread, with_content: bool) -> bool:
        return self.fingerprint == thread.fingerprint and (self.with_content or not with_content)


class Claim(Struct, frozen=True):
    """Says which thread and run a step is counted in. Without a run, it only notes that the thread holds a mark."""

    record: int
    thread: int
    run: int | None = None
    digest: int | None = None


class SubagentIds:
    """Keeps apart subagents of different sessions whose short IDs are the same.

    The first to be imported keeps the plain ID for good. The others add their session to it.
    """

    def __init__(self, threads: Mapping[int, Thread], scope: HistoryScope) -> None:
        self._scope = scope
        self._threads = {
            number: each for number, each in threads.items() if each.source is Source.CLAUDE_CODE
        }
        self._first = {each.name: number for number, each in reversed(self._threads.items())}

    def records(self, number: int, reading: ThreadReading) -> set[int]:
        """The records whose claims `rename` needs."""
        return {self._record(thread) for thread, _ in self._subagents(number, reading)}

    def rename(self, number: int, reading: ThreadReading, claims: Mapping[int, Claim]) -> list[Claim]:
        """Gives a subagent, and each event that starts one, its run's ID. Returns the claim to make."""
        for thread, start in self._subagents(number, reading):
            if self.owns_name(thread, claims):
                if start is None and self._record(thread) not in claims:
                    return [Claim(self._record(thread), number)]
            elif start is None:
                reading.transcripts[0].run_id = f"{thread.name}@{thread.session}"
            else:
                start.facts["child_run_id"] = f"{thread.name}@{thread.session}"
        return []

    def owns_name(self, thread: Thread, claims: Mapping[int, Claim]) -> bool:
        held = claims.get(self._record(thread))
        return self._scope.thread(thread) == (held.thread if held else self._first[thread.name])

    def _subagents(self, number: int, reading: ThreadReading) -> Iterator[tuple[Thread, Activity | None]]:
        """The subagents that the thread starts, each with its event, then the thread itself if it is one."""
        if (own := self._threads.get(number)) is None:
            return
        main = reading.transcripts[0]
        for step in main.steps:
            if isinstance(step, Activity) and (name := step.facts.get("child_run_id")):
                named = Thread(own.source, name, (), own.session or own.name)
                if child := self._threads.get(self._scope.thread(named)):
                    yield child, step
        if main.is_child:
            yield own, None

    def _record(self, thread: Thread) -> int:
        return self._scope.number("subagent's name", thread.name)


def claims_needed(transcripts: Sequence[Transcript], scope: HistoryScope) -> set[int]:
    """The records whose claims decide which steps of these transcripts are copies."""
    records: set[int] = set()
    for each in transcripts:
        if each.source is Source.CLAUDE_CODE:
            records.update(scope.number(step.key) for step in each.steps)
        records.update(_marks(each, each.run_id, scope))
        if each.origin:
            records.update(_marks(each, each.origin.run_id, scope))
    return records


class Deduplicator:
    """Strikes out the steps of one thread that are counted elsewhere, and claims the rest.

    Claude Code's copies keep their IDs, so each step is claimed, and a thread that `outranks` the holder
    takes it over. Codex replays a parent without IDs, so a thread is compared with its origin's marks.
    """

    def __init__(
        self, thread: int, scope: HistoryScope, claims: Mapping[int, Claim], outranks: Callable[[int], bool]
    ) -> None:
        self._thread = thread
        self._scope = scope
        self._claims = claims
        self._outranks = outranks
        self.claimed: dict[int, Claim] = {}
        # Other threads that must be read again: they lost a step, or this one may complete a response.
        self.dispossessed: set[int] = set()
        self.completes: set[int] = set()

    def deduplicate(self, transcript: Transcript) -> None:
        if transcript.source is Source.CLAUDE_CODE:
            run = self._scope.number(transcript.run_id)
            transcript.steps = [step for step in transcript.steps if self._keeps_step(step, run)]
        if transcript.origin:
            self._strike_inherited(transcript, transcript.origin)
        for record in _marks(transcript, transcript.run_id, self._scope):
            held = self._claims.get(record)
            if held is None or (held.run is not None and held.thread != self._thread):
                self._claim(Claim(record, self._thread), held)

    def origin_thread(self, origin: Origin) -> int | None:
        held = self._claims.get(self._scope.number(origin.run_id, _IMPORTED))
        return held.thread if held else None

    def _keeps_step(self, step: TranscriptStep, run: int) -> bool:
        """Claims or strikes out a step. Returns False if another thread has put it in this very run."""
        if not step.counted:
            return True
        mine = Claim(self._scope.number(step.key), self._thread, run, self._digest(step))
        held = self.claimed.get(mine.record) or self._claims.get(mine.record)
        if held is None or (held.thread, held.run) == (self._thread, run) or self._may_take(held):
            self._claim(mine, held)
            return True
        step.counted = False
        if held.thread != self._thread and held.digest not in (None, mine.digest):
            self.completes.add(held.thread)
        return held.run != run

    def _may_take(self, held: Claim) -> bool:
        return held.run is not None and held.thread != self._thread and self._outranks(held.thread)

    def _claim(self, claim: Claim, held: Claim | None) -> None:
        if claim != held:
            self.claimed[claim.record] = claim
        if held and held.thread != self._thread:
            self.dispossessed.add(held.thread)

    def _digest(self, step: TranscriptStep) -> int | None:
        if not isinstance(step, Response):
            return None
        return self._scope.number(str((step.usage, step.stop_reason, len(step.tool_calls))), *step.texts)

    def _strike_inherited(self, transcript: Transcript, origin: Origin) -> None:
        def inherited(step: TranscriptStep) -> bool:
            return self._scope.number(origin.run_id, step.mark or "") in self._claims

        for step in transcript.steps:
            if isinstance(step, CountedCall) and step.may_repeat and inherited(step):
                step.counted = False
        if not origin.may_be_copied:
            return
        if self.origin_thread(origin) is None:
            transcript.uncertain = True
            return
        for step in transcript.steps[: _prefix_length(transcript.steps, inherited)]:
            step.counted = False


def _prefix_length(steps: Sequence[TranscriptStep], inherited: Callable[[TranscriptStep], bool]) -> int:
    """How many leading steps were copied from the origin.

    The copy ends at the first turn ID that the origin lacks or, without turn IDs, at the first such marked step.
    """
    by_turn = any(isinstance(step, TurnId) for step in steps)
    telling = [
        position
        for position, step in enumerate(steps)
        if (isinstance(step, TurnId) if by_turn else step.mark and step.counted)
    ]
    end = next((position for position in telling if not inherited(steps[position])), len(steps))
    # A turn's prompt can be written just before its ID.
    while end and isinstance(steps[end - 1], UserMessage) and not inherited(steps[end - 1]):
        end -= 1
    return end


def _marks(transcript: Transcript, run_id: str, scope: HistoryScope) -> Iterator[int]:
    """The transcript's marks as the run `run_id` would hold them."""
    marks = (step.mark for step in transcript.steps if step.mark)
    if transcript.source is Source.CLAUDE_CODE:
        # A mark there is the key of a copy of a copy, whichever run holds it.
        yield from map(scope.number, marks)
    else:
        yield from (scope.number(run_id, mark) for mark in (_IMPORTED, *marks))
