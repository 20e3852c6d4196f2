"""Subagents' IDs are short, so two sessions may each have one of the same name. They are separate runs."""

from collections.abc import Iterator, Mapping

from verdict.domain.histories.threads import Claim, Reading, Scope, Thread
from verdict.domain.histories.transcript import Activity, Source


class Namesakes:
    """The first to be imported claims the plain name for good. The others add their session to it."""

    def __init__(self, threads: Mapping[int, Thread], scope: Scope) -> None:
        self._scope = scope
        self._threads = {
            number: each for number, each in threads.items() if each.source is Source.CLAUDE_CODE
        }
        self._first = {each.name: number for number, each in reversed(self._threads.items())}

    def records(self, number: int, reading: Reading) -> set[int]:
        """Those whose claims `rename` needs."""
        return {self._record(thread) for thread, _ in self._subagents(number, reading)}

    def rename(self, number: int, reading: Reading, claims: Mapping[int, Claim]) -> list[Claim]:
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

    def _subagents(self, number: int, reading: Reading) -> Iterator[tuple[Thread, Activity | None]]:
        """Those that the thread starts, each with its event, and then the thread itself if it is one."""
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
