"""Which spans report the same call. The rules are in docs/telemetry.md, surest first."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import timedelta

from verdict.domain.ingest.spans.model import Half, SpanKind, SpanNode, SpanTree

# Duplicates that share a response ID, and the halves of a stream, start within this of each other.
REACH = timedelta(hours=1)
# Duplicates that share no ID start within this of each other.
_NEARNESS = timedelta(minutes=1)
# A span is compared with this many later ones, so that a burst costs no more than linear time.
_NEIGHBOURS = 200

SpanPair = tuple[SpanNode, SpanNode]


def find_calls(tree: SpanTree) -> list[list[SpanNode]]:
    """The spans of each call, innermost first. Wrappers are marked in the tree, and are part of none."""
    nested = _nested_calls(tree)
    _mark_wrappers(nested)
    spans = tree.of_kind(SpanKind.CALL)
    calls = _SpanGroups(spans)
    for same in _grouped(spans, lambda node: node.trace_id):
        for other in same[1:]:
            calls.join(same[0], other)
    for first, second in _neighbours(spans, lambda node: node.response, REACH):
        if _overlap(first, second) and not (first.producer == second.producer and _disagree(first, second)):
            calls.join(first, second)
    for outer, inner in nested:
        if outer.kind is SpanKind.CALL and _is_same_request(outer, inner):
            calls.join(outer, inner)
    for first, second in (*_stream_halves(spans), *_lookalikes(spans)):
        if calls.have_no_producer_in_common(first, second):
            calls.join(first, second)
    outers = {outer.span for outer, _ in nested}
    return [_innermost_first(members, outers) for members in calls.all()]


def slot(node: SpanNode) -> int | None:
    """The index key by which lookalikes find a call: its likeness, its minute, and whether it has a response ID."""
    return None if node.likeness is None else _slot(node, 0, node.response is not None)


def slots_of_lookalikes(node: SpanNode) -> Iterator[int]:
    # Two spans that both have a response ID are compared by it.
    kinds = (False, True) if node.response is None else (False,)
    return (_slot(node, shift, identified) for shift in (-1, 0, 1) for identified in kinds)


class _SpanGroups:
    """Spans in groups, each of which is one call. Every span starts alone."""

    def __init__(self, spans: Iterable[SpanNode]) -> None:
        self._members = {node.span: [node] for node in spans}

    def join(self, first: SpanNode, second: SpanNode) -> None:
        """Does nothing if that would put two response IDs in one call."""
        ours, theirs = self._members[first.span], self._members[second.span]
        if ours is not theirs and len({node.response for node in ours + theirs} - {None}) <= 1:
            ours += theirs
            self._members.update((node.span, ours) for node in theirs)

    def have_no_producer_in_common(self, first: SpanNode, second: SpanNode) -> bool:
        producers = {node.producer for node in self._members[first.span]}
        return all(node.producer not in producers for node in self._members[second.span])

    def all(self) -> Iterable[list[SpanNode]]:
        return {id(members): members for members in self._members.values()}.values()


def _slot(node: SpanNode, shift: int, identified: bool) -> int:
    period = int(node.started_at.timestamp() // _NEARNESS.total_seconds()) + shift
    return (node.likeness or 0) + 2 * period + identified


def _nested_calls(tree: SpanTree) -> list[SpanPair]:
    """Each call with the nearest one above it, at any depth."""
    return [
        (outer, inner)
        for outer in tree.of_kind(SpanKind.CALL)
        for inner in tree.inside(outer)
        if inner.kind in (SpanKind.CALL, SpanKind.WRAPPER) and not _is_lookup(outer, inner)
    ]


def _is_lookup(outer: SpanNode, inner: SpanNode) -> bool:
    """Whether a call that answers had another model embed some text, as retrieval does."""
    is_embedding = inner.input_tokens and not (inner.answered or inner.output_tokens or inner.failed)
    return bool(is_embedding and (outer.answered or outer.output_tokens)) and outer.likeness != inner.likeness


def _mark_wrappers(nested: list[SpanPair]) -> None:
    requests = defaultdict(set)
    outers = {inner.span: outer for outer, inner in nested}
    for outer, inner in nested:
        if inner.half is not Half.RESPONSE:
            requests[outer.span].add(inner.response or inner.span)
    for outer, inner in nested:
        if len(requests[outer.span]) > 1 or inner.kind is SpanKind.WRAPPER:
            above: SpanNode | None = outer
            while above and above.kind is SpanKind.CALL:
                above.kind = SpanKind.WRAPPER
                above = outers.get(above.span)


def _is_same_request(outer: SpanNode, inner: SpanNode) -> bool:
    """Whether nested calls are one request. A step between them may reword it, but not also change its size."""
    pairs = (outer.question, inner.question), (outer.input_tokens, inner.input_tokens)
    return inner.parent == outer.span or any(None in pair or pair[0] == pair[1] for pair in pairs)


def _stream_halves(spans: list[SpanNode]) -> list[SpanPair]:
    pairs = [
        (first, second) if first.half is Half.REQUEST else (second, first)
        for first, second in _neighbours(spans, lambda node: node.stream, REACH)
        if first.half != second.half
    ]
    in_order = (pair for pair in pairs if pair[0].last_seen_at <= pair[1].last_seen_at)
    # A stream starts to be read when its request returns.
    return sorted(in_order, key=lambda pair: abs(pair[1].started_at - pair[0].last_seen_at))


def _lookalikes(spans: list[SpanNode]) -> list[SpanPair]:
    """Pairs of spans from different producers that share no ID, but agree on times, model and tokens."""
    if len({node.producer for node in spans}) < 2:
        return []
    pairs = [
        (outer, inner)
        for outer, inner in _neighbours(spans, lambda node: node.likeness, _NEARNESS)
        if outer.producer != inner.producer
        and None in (outer.response, inner.response)
        and inner.ended_at
        and inner.ended_at <= outer.last_seen_at
        and not _disagree(outer, inner)
        # One instrumentation has counted a token too many in a stream.
        and (
            not outer.output_tokens
            or not inner.output_tokens
            or abs(outer.output_tokens - inner.output_tokens) <= 1
        )
    ]
    return sorted(pairs, key=lambda pair: _length(pair[0]) - _length(pair[1]))


def _neighbours(
    spans: list[SpanNode], key: Callable[[SpanNode], Hashable], within: timedelta
) -> Iterator[SpanPair]:
    """Pairs with the same key. The first starts earlier, or at the same time and lasts longer."""
    for same in _grouped(spans, key):
        same.sort(key=lambda node: (node.started_at, -_length(node), node.span))
        for at, first in enumerate(same, 1):
            for second in same[at : at + _NEIGHBOURS]:
                if second.started_at - first.started_at > within:
                    break
                yield first, second


def _grouped(spans: list[SpanNode], key: Callable[[SpanNode], Hashable]) -> Iterator[list[SpanNode]]:
    groups = defaultdict(list)
    for node in spans:
        groups[key(node)].append(node)
    return (same for value, same in groups.items() if value is not None and len(same) > 1)


def _overlap(first: SpanNode, second: SpanNode) -> bool:
    return second.started_at < first.last_seen_at or second.started_at == first.started_at


def _disagree(first: SpanNode, second: SpanNode) -> bool:
    return any(
        ours is not None and theirs is not None and ours != theirs
        for ours, theirs in (
            (first.question, second.question),
            (first.input_tokens, second.input_tokens),
            (first.session_id, second.session_id),
        )
    )


def _length(node: SpanNode) -> timedelta:
    return node.last_seen_at - node.started_at


def _innermost_first(members: list[SpanNode], outers: set[int]) -> list[SpanNode]:
    if len(members) == 1:
        return members
    by_length = sorted(members, key=lambda node: (_length(node), node.span))
    by_start = sorted(by_length, key=lambda node: node.started_at, reverse=True)
    return sorted(by_start, key=lambda node: node.span in outers)
