"""Naming Codex's steps, which mostly have no IDs."""

from collections import Counter
from typing import Any, TypeVar

from verdict.adapters.importers.histories.clock import Clock
from verdict.domain.histories.transcript import Step
from verdict.domain.ids import stable_id

S = TypeVar("S", bound=Step)


class Steps:
    """A step is known by its content and by how often that has occurred: a repeated prompt is a new one."""

    def __init__(self, thread: str, clock: Clock) -> None:
        self.all: list[Step] = []
        # The file says that the records now being read were copied from its parent.
        self.inheriting = False
        self._thread = thread
        self._clock = clock
        self._occurred: Counter[str] = Counter()

    def add(self, kind: type[S], identity: object, *fields: Any, marked: bool = False) -> S:
        """A replay keeps a `marked` step's identity, though not its time."""
        content = stable_id(kind.__name__, identity)
        step = kind(
            *fields,
            key=self._numbered(f"{self._thread} {content} {self._clock.now.isoformat()}"),
            at=self._clock.now,
            counted=not self.inheriting,
            mark=self._numbered(content) if marked else None,
        )
        self.all.append(step)
        return step

    def _numbered(self, name: str) -> str:
        self._occurred[name] += 1
        return f"{name} {self._occurred[name]}"
