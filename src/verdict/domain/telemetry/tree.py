"""The part of the spans' family trees that one write has in hand."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from verdict.domain.telemetry.nodes import Node
from verdict.domain.telemetry.observations import Kind

_CONVERSATION = ("session_id", "user_id_hash", "release_tag")
_LEARNED = (*_CONVERSATION, "agent", "root", "logged", "trace_id")


class Tree:
    """Nodes are changed in place. `stored` keeps each as the store has it."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.stored: dict[int, Node] = {}
        self._below: dict[int, set[int]] = defaultdict(set)

    def recall(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.span not in self.nodes:
                self.stored[node.span] = node
                self._place(replace(node))

    def add(self, node: Node) -> bool:
        """A span seen again keeps what was learned of it. Returns False for one from before its known end."""
        node = replace(node)
        if old := self.nodes.get(node.span):
            if old.ended_at and not node.ended_at:
                return False
            _fill(node, old, _LEARNED)
            if (node.kind, old.kind) in ((Kind.STEP, Kind.AGENT), (Kind.CALL, Kind.WRAPPER)) or old.trace_id:
                node.kind = old.kind
            node.run = node.run or old.run
        self._place(node)
        return True

    def children(self, node: Node) -> list[Node]:
        return [child for child in self._dependants(node) if child.parent == node.span]

    def inside(self, call: Node) -> list[Node]:
        """The spans below a call that only plain steps separate from it. A tool's or an agent's are their own."""
        found = self.children(call)
        for node in found:
            if node.kind is Kind.STEP:
                found += self.children(node)
        return found

    def steps_inside_calls(self) -> set[int]:
        inside = (node for call in self.of_kind(Kind.CALL) for node in self.inside(call))
        return {node.span for node in inside if node.kind is Kind.STEP}

    def unknown_parents(self) -> set[int]:
        """The parents, not yet in the tree, through which a call may be inside another."""
        nodes = (node for node in self.nodes.values() if node.kind in (Kind.STEP, Kind.CALL))
        return {node.parent for node in nodes if node.parent is not None} - self.nodes.keys()

    def parent(self, node: Node) -> Node | None:
        return None if node.parent is None else self.nodes.get(node.parent)

    def of_kind(self, kind: Kind) -> list[Node]:
        return [node for node in self.nodes.values() if node.kind is kind]

    def changed(self) -> list[Node]:
        return [node for span, node in self.nodes.items() if node != self.stored.get(span)]

    def hand_down(self) -> set[int]:
        """Gives each node what its ancestors know and it does not. Returns the spans that learned something."""
        learned = set()
        # Earliest first, so that a node usually hears from its parent before it tells its children.
        pending = sorted(self.nodes.values(), key=lambda node: node.started_at, reverse=True)
        while pending:
            node = pending.pop()
            if self._inherit(node):
                learned.add(node.span)
                pending += self._dependants(node)
        return learned

    def roots_of_loose_tools(self) -> set[int]:
        """Sources without agent spans wrap an agent's work in a plain one, which then stands for it."""
        return {tool.root for tool in self.of_kind(Kind.TOOL) if tool.agent is None and tool.root is not None}

    def promote(self, roots: Iterable[int]) -> set[int]:
        promoted = {span for span in roots if (node := self.nodes.get(span)) and node.kind is Kind.STEP}
        for span in promoted:
            self.nodes[span].kind = Kind.AGENT
        return promoted

    def _place(self, node: Node) -> None:
        self.nodes[node.span] = node
        for above in (node.parent, node.head):
            if above is not None:
                self._below[above].add(node.span)

    def _dependants(self, node: Node) -> Iterator[Node]:
        return (self.nodes[span] for span in self._below.get(node.span, ()))

    def _inherit(self, node: Node) -> bool:
        learned = False
        if parent := self.parent(node):
            learned = _fill(node, parent, _CONVERSATION)
            agent = parent.span if parent.kind is Kind.AGENT else parent.agent
            root = parent.span if parent.run and parent.parent is None else parent.root
            if node.agent is None and agent not in (None, node.span):
                node.agent, learned = agent, True
            if node.root is None and root is not None:
                node.root, learned = root, True
        if node.head is not None and (head := self.nodes.get(node.head)):
            learned |= _fill(node, head, _CONVERSATION)
        return learned


def _fill(node: Node, source: Node, fields: Iterable[str]) -> bool:
    filled = False
    for name in fields:
        if getattr(node, name) is None and (value := getattr(source, name)) is not None:
            setattr(node, name, value)
            filled = True
    return filled
