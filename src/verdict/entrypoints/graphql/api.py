"""What every part of the schema is declared to, and what its resolvers are given."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from strawberry.dataloader import DataLoader

from verdict.domain.ids import is_id
from verdict.domain.paging import MAX_PAGE_SIZE
from verdict.domain.ports.traces import TraceRow
from verdict.entrypoints.graphql.mirror import Mirror
from verdict.entrypoints.wiring.evaluation import build_labelling
from verdict.entrypoints.wiring.explore import build_explore
from verdict.entrypoints.wiring.runs import build_runs
from verdict.entrypoints.workspace import Workspace

T = TypeVar("T")

# What a field costs of a request's allowance, where a plain value costs 1.
RECORD = 25  # A whole prompt or response, or an agent run, read along with the rest of its page.
READ = 100  # A look-up of its own.
SCAN = 2_000  # A pass over many rows.
ANALYSIS = 20_000  # Statistics over a store, or work that changes it.


class Query: ...


class Mutation: ...


api = Mirror()
api.output(Query, "Query")
api.output(Mutation, "Mutation")
query = partial(api.field, Query)
mutation = partial(api.field, Mutation)


class Context:
    """One request's. `registry_is_hosted`: the host application makes the changes to the cluster registry."""

    def __init__(self, workspace: Workspace, *, registry_is_hosted: bool = False) -> None:
        self.workspace = workspace
        self.store = workspace.store
        self.tenant_id = workspace.tenant_id
        self.registry_is_hosted = registry_is_hosted
        self.explore = build_explore(self.store)
        self.rows = self._loader(self._rows)
        self.traces = self._loader(self.explore.traces)
        self.judgments = self._loader(self.explore.judgments)
        self.labels = self._loader(lambda *asked: build_labelling(self.store).of_traces(*asked))
        self.runs = self._loader(build_runs(self.store).rows)

    async def _rows(self, tenant_id: str, trace_ids: Sequence[str]) -> list[TraceRow | None]:
        rows = await self.explore.rows(tenant_id, list(filter(is_id, trace_ids)))
        return list(map({row.trace.trace_id: row for row in rows}.get, trace_ids))

    def _loader(self, read: Callable[[str, Sequence[str]], Awaitable[list[T]]]) -> DataLoader[str, T]:
        async def load(ids: list[str]) -> list[T]:
            return await read(self.tenant_id, ids)

        return DataLoader(load, max_batch_size=MAX_PAGE_SIZE)
