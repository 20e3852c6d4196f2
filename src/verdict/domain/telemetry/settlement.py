"""What a batch of spans and logged text changes in a store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from verdict.domain.agent_run import AgentEvent, AgentRunBundle
from verdict.domain.checks import check_trace
from verdict.domain.ports.records import Prices
from verdict.domain.records import CheckedTrace
from verdict.domain.telemetry import runs
from verdict.domain.telemetry.merging import (
    agent_of,
    merged,
    settled,
    with_logged_text,
    without_wrapper,
)
from verdict.domain.telemetry.nodes import Node, Parcel, Sighting, key_in, run_id_of
from verdict.domain.telemetry.observations import Kind
from verdict.domain.telemetry.tree import Tree
from verdict.domain.telemetry.twins import find_calls
from verdict.domain.trace import AGENT_RUN_TAG, Trace
from verdict.domain.updates import with_best_cost


class Changes(Struct):
    traces: list[CheckedTrace] = []
    runs: list[AgentRunBundle] = []
    # Traces that proved to be twins or wrappers of others, and their events by run.
    dropped_traces: list[str] = []
    dropped_events: dict[str, set[str]] = {}
    nodes: list[Node] = []
    parcels: list[Parcel] = []
    # The spans whose parcels were delivered.
    delivered: list[int] = []
    # Calls that this batch reports first, and calls that an earlier delivery of the same spans stored.
    new_calls: int = 0
    repeated_calls: int = 0


class Settlement:
    """Made from a tree that holds the sightings and their stored relatives. Then call `settle_calls` with
    the traces in `traces_needed`, and `settle_runs` with the runs in `runs_needed`."""

    def __init__(
        self, tree: Tree, sightings: Iterable[Sighting], parcels: Iterable[Parcel], prices: Prices
    ) -> None:
        self.changes = Changes()
        self._prices = prices
        self._tree = tree
        self._sightings: dict[int, list[Sighting]] = defaultdict(list)
        for sighting in sightings:
            self._sightings[sighting.node.span].insert(0, sighting)
        self._parcels: dict[int, list[Parcel]] = defaultdict(list)
        for parcel in parcels:
            self._parcels[parcel.span].append(parcel)
        calls = find_calls(tree)
        self._wrapped = {node.trace_id for node in tree.of_kind(Kind.WRAPPER) if node.trace_id}
        self._touched = {node.span for node in tree.changed()} | self._sightings.keys() | self._parcels.keys()
        self._calls = [members for members in calls if self._needs_writing(members)]
        self._events: dict[str, list[AgentEvent]] = defaultdict(list)
        self._sessions: dict[str, str] = {}

    def traces_needed(self) -> set[str]:
        return {node.trace_id for members in self._calls for node in members if node.trace_id} | self._wrapped

    def settle_calls(self, stored: Mapping[str, Trace]) -> None:
        for members in self._calls:
            self._settle_call(members, stored)
        for wrapper in self._tree.of_kind(Kind.WRAPPER):
            wrapper.trace_id = None
        kept = {each.trace.trace_id for each in self.changes.traces}
        for trace_id in stored.keys() - kept:
            self.changes.dropped_traces.append(trace_id)
            if run_id := stored[trace_id].tags.get(AGENT_RUN_TAG):
                self.changes.dropped_events.setdefault(run_id, set()).add(runs.call_event_id(trace_id))
        self._settle_parcels()
        self.changes.nodes = self._tree.changed()

    def runs_needed(self) -> set[str]:
        unheard_of = {run_id_of(node.span) for node in self._agents() if node.span not in self._tree.stored}
        return self._run_ids() - unheard_of

    def settle_runs(self, stored: Mapping[str, AgentRunBundle]) -> None:
        agents = {run_id_of(node.span): node for node in self._agents()}
        for run_id in sorted(self._run_ids()):
            bundle = stored.get(run_id)
            if agent := agents.get(run_id):
                sighted = next((each.bundle for each in self._sightings.get(agent.span, ())), None)
                bundle = runs.opened(agent, sighted, bundle)
            # Late evidence does not bring back a run that was deleted.
            if bundle and bundle.turns:
                dropped = self.changes.dropped_events.get(run_id, ())
                added = self._events.get(run_id, ())
                self.changes.runs.append(runs.assembled(bundle, added, dropped, self._sessions.get(run_id)))

    def _needs_writing(self, members: list[Node]) -> bool:
        return len({node.trace_id for node in members}) > 1 or any(
            node.span in self._touched or node.trace_id in self._wrapped for node in members
        )

    def _settle_call(self, members: list[Node], stored: Mapping[str, Trace]) -> None:
        sighted = [each.call for node in members for each in self._sightings.get(node.span, ()) if each.call]
        accounts = self._accounts(members, stored)
        trace = merged(accounts)
        if len(accounts) > 1:
            trace = with_best_cost(trace, accounts, self._prices)
        for node in members:
            trace = with_logged_text(trace, node, self._parcels.get(node.span, ()))
        # The outermost span names a new call. A stored call keeps its name, which judgments refer to.
        trace_id = next((node.trace_id for node in reversed(members) if node.trace_id), None)
        if trace_id is None:
            trace_id = sighted[-1].trace.trace_id
            self.changes.new_calls += 1
        elif key_in(trace_id) in self._sightings:
            self.changes.repeated_calls += 1
        trace = settled(trace, trace_id, members)
        is_plain = len(members) == len(sighted) == 1 and not (stored or self._parcels)
        checks = sighted[0].checks if is_plain else check_trace(trace)
        self.changes.traces.append(CheckedTrace(trace, checks, replaces=trace_id in stored))
        for node in members:
            node.trace_id = trace_id
        if (agent := agent_of(members)) is not None:
            self._events[run_id_of(agent)].append(runs.call_event(trace))
            if trace.session_id:
                self._sessions.setdefault(run_id_of(agent), trace.session_id)

    def _accounts(self, members: Sequence[Node], stored: Mapping[str, Trace]) -> list[Trace]:
        """A stored trace speaks for those of its spans that are not in this batch, and last for the rest."""
        accounts: list[Trace] = []
        earlier: list[Trace] = []
        for node in members:
            sighted = [each.call.trace for each in self._sightings.get(node.span, ()) if each.call]
            accounts += sighted
            if node.trace_id:
                trace = stored[node.trace_id]
                lent = node.trace_id in self._wrapped
                (earlier if sighted else accounts).append(without_wrapper(trace, members) if lent else trace)
        return accounts + earlier

    def _settle_parcels(self) -> None:
        for span, sightings in self._sightings.items():
            if sightings[0].events:
                self._parcels[span] = [Parcel(span, mark=0, events=sightings[0].events)]
        for span, parcels in self._parcels.items():
            node = self._tree.nodes.get(span)
            if node is None or (node.kind is Kind.TOOL and node.agent is None):
                self.changes.parcels += parcels
                continue
            self.changes.delivered.append(span)
            if node.kind is Kind.TOOL and node.agent is not None:
                self._events[run_id_of(node.agent)] += [event for each in parcels for event in each.events]

    def _agents(self) -> list[Node]:
        return [node for node in self._tree.of_kind(Kind.AGENT) if node.span in self._touched]

    def _run_ids(self) -> set[str]:
        return {run_id_of(node.span) for node in self._agents()} | {
            *self._events,
            *self.changes.dropped_events,
        }
