"""A request's spans and calls as a tree in order of time. Sources lose parents, and can name them in a circle."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

from verdict.domain.values import plus

CALL = "call"
# Of a larger request, the waterfall holds the earliest so many spans and as many calls.
MAX_ROWS = 100_000


class WorkItem(Struct, frozen=True, gc=False):
    """A span or a call, without its text. `kind` is a span's, or CALL, and `start` is in microseconds."""

    id: str
    parent_span_id: str | None
    kind: str
    name: str | None
    start: int
    duration_ms: float | None
    failed: bool | None
    cost_usd: float | None = None
    step: str | None = None


class Bar(Struct, gc=False):
    """One row of a waterfall. Calls, cost and errors include those of everything within it.

    `is_detached` says that its parent is not stored, or lies within it.
    """

    work: WorkItem
    depth: int
    offset_ms: float
    is_detached: bool
    errors: int
    calls: int
    cost_known_calls: int
    cost_usd: float | None


class StepTotal(Struct):
    """The spans of one name, with the calls made directly in them. Where no span is stored, time is the calls'."""

    name: str | None
    spans: int = 0
    calls: int = 0
    errors: int = 0
    duration_ms: float | None = None
    cost_usd: float | None = None
    cost_known_calls: int = 0


class Waterfall(Struct, frozen=True):
    """A request's timeline.

    `bars` are in reading order, each after its parent. `steps` are dearest first, then slowest.
    """

    bars: list[Bar]
    steps: list[StepTotal]
    length_ms: float

    @classmethod
    def of(cls, works: Sequence[WorkItem]) -> "Waterfall":
        bars = _bars(sorted(works, key=attrgetter("start")))
        length = max((bar.offset_ms + (bar.work.duration_ms or 0) for bar in bars), default=0)
        return cls(bars, _steps(works), length)


def _bars(works: list[WorkItem]) -> list[Bar]:
    spans = {work.id: at for at, work in enumerate(works) if work.kind != CALL}
    parents = [spans.get(work.parent_span_id or "") for work in works]
    children: dict[int | None, list[int]] = defaultdict(list)
    for at, parent in enumerate(parents):
        children[parent].append(at)
    bars: dict[int, Bar] = {}

    def walk(root: int) -> None:
        waiting = [(root, 0)]
        while waiting:
            at, depth = waiting.pop()
            work = works[at]
            offset = (work.start - works[0].start) / 1000
            is_detached = not depth and bool(work.parent_span_id)
            counts = 1 if work.failed else 0, int(work.kind == CALL), int(work.cost_usd is not None)
            bars[at] = Bar(work, depth, offset, is_detached, *counts, work.cost_usd)
            if at in children:
                waiting += [(child, depth + 1) for child in reversed(children[at]) if child != root]

    for root in children[None]:
        walk(root)
    for at in range(len(works)):
        if at not in bars:
            walk(_earliest_in_circle(at, parents))
    for at in reversed(bars):
        if (bar := bars[at]).depth:
            above = bars[parents[at] or 0]
            above.errors += bar.errors
            above.calls += bar.calls
            above.cost_known_calls += bar.cost_known_calls
            above.cost_usd = plus(above.cost_usd, bar.cost_usd)
    return list(bars.values())


def _earliest_in_circle(at: int, parents: list[int | None]) -> int:
    passed: dict[int, int] = {}
    while at not in passed:
        passed[at] = len(passed)
        at = parents[at] or 0
    return min(list(passed)[passed[at] :])


def _steps(works: Sequence[WorkItem]) -> list[StepTotal]:
    steps: dict[str | None, StepTotal] = {}
    for work in sorted(works, key=lambda work: work.kind == CALL):
        is_call = work.kind == CALL
        name = (work.step if is_call else work.name) or None
        step = steps.get(name) or steps.setdefault(name, StepTotal(name))
        step.errors += bool(work.failed)
        if is_call:
            step.calls += 1
            step.cost_known_calls += work.cost_usd is not None
            step.cost_usd = plus(step.cost_usd, work.cost_usd)
        else:
            step.spans += 1
        if not (is_call and step.spans):
            step.duration_ms = plus(step.duration_ms, work.duration_ms)
    return sorted(steps.values(), key=lambda step: (-(step.cost_usd or 0), -(step.duration_ms or 0)))
