"""Counting once what forks, resumes and subagents copy, within one scan and across many."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from verdict.domain.histories.threads import Claim, Scope
from verdict.domain.histories.transcript import (
    CountedCall,
    Origin,
    Prompt,
    Response,
    Source,
    Step,
    Transcript,
    TurnId,
)

# Every thread holds this mark, which tells its children that it has been imported.
_IMPORTED = "imported"


def records_of(transcripts: Sequence[Transcript], scope: Scope) -> set[int]:
    """Every record whose claim bears on these transcripts."""
    records: set[int] = set()
    for each in transcripts:
        if each.source is Source.CLAUDE_CODE:
            records.update(scope.number(step.key) for step in each.steps)
        records.update(_marks(each, each.run_id, scope))
        if each.origin:
            records.update(_marks(each, each.origin.run_id, scope))
    return records


class Credit:
    """Strikes out the steps of one thread that are counted elsewhere, and claims the rest.

    Claude Code's copies keep their IDs, so each step is claimed, and a thread that `outranks` the holder
    takes it over. Codex replays a parent without IDs, so a thread is compared with its origin's marks.
    """

    def __init__(
        self, thread: int, scope: Scope, claims: Mapping[int, Claim], outranks: Callable[[int], bool]
    ) -> None:
        self._thread = thread
        self._scope = scope
        self._claims = claims
        self._outranks = outranks
        self.claimed: dict[int, Claim] = {}
        # Other threads that must be read again: they lost a step, or this one may complete a response.
        self.dispossessed: set[int] = set()
        self.completes: set[int] = set()

    def settle(self, transcript: Transcript) -> None:
        if transcript.source is Source.CLAUDE_CODE:
            run = self._scope.number(transcript.run_id)
            transcript.steps = [step for step in transcript.steps if self._settle_step(step, run)]
        if transcript.origin:
            self._strike_inherited(transcript, transcript.origin)
        for record in _marks(transcript, transcript.run_id, self._scope):
            held = self._claims.get(record)
            if held is None or (held.run is not None and held.thread != self._thread):
                self._claim(Claim(record, self._thread), held)

    def origin_thread(self, origin: Origin) -> int | None:
        held = self._claims.get(self._scope.number(origin.run_id, _IMPORTED))
        return held.thread if held else None

    def _settle_step(self, step: Step, run: int) -> bool:
        """False for a step that another thread has put in this very run, where it must be left alone."""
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

    def _digest(self, step: Step) -> int | None:
        if not isinstance(step, Response):
            return None
        return self._scope.number(str((step.usage, step.stop_reason, len(step.tool_calls))), *step.texts)

    def _strike_inherited(self, transcript: Transcript, origin: Origin) -> None:
        def inherited(step: Step) -> bool:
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


def _prefix_length(steps: Sequence[Step], inherited: Callable[[Step], bool]) -> int:
    """Up to the first turn ID that the origin lacks or, without turn IDs, the first marked step that it lacks."""
    by_turn = any(isinstance(step, TurnId) for step in steps)
    telling = [
        position
        for position, step in enumerate(steps)
        if (isinstance(step, TurnId) if by_turn else step.mark and step.counted)
    ]
    end = next((position for position in telling if not inherited(steps[position])), len(steps))
    # A turn's prompt can be written just before its ID.
    while end and isinstance(steps[end - 1], Prompt) and not inherited(steps[end - 1]):
        end -= 1
    return end


def _marks(transcript: Transcript, run_id: str, scope: Scope) -> Iterator[int]:
    """The transcript's marks as the run `run_id` would hold them."""
    marks = (step.mark for step in transcript.steps if step.mark)
    if transcript.source is Source.CLAUDE_CODE:
        # A mark there is the key of a copy of a copy, whichever run holds it.
        yield from map(scope.number, marks)
    else:
        yield from (scope.number(run_id, mark) for mark in (_IMPORTED, *marks))
