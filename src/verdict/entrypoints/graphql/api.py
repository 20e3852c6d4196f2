"""What the schema's parts share: the root types, the costs of fields and the context."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from strawberry.dataloader import DataLoader

from verdict.domain.access import Caller
from verdict.domain.paging import MAX_PAGE_SIZE
from verdict.domain.ports.traces import TraceRow
from verdict.domain.traces.model import Trace
from verdict.domain.values import is_id
from verdict.entrypoints.context import OpenStores, RequestContext
from verdict.entrypoints.graphql.mirror import Mirror

T = TypeVar("T")

# What a field costs of a request's allowance, where a plain value costs 1.
RECORD = 25  # A whole prompt or response, or an agent run, read along with the rest of its page.
READ = 100  # A look-up of its own.
SCAN = 2_000  # A pass over many rows.
ANALYSIS = 20_000  # Statistics over a store, or work that changes it.


class Query:
    """The root of all queries."""


class Mutation:
    """The root of all mutations."""


api = Mirror()
api.output(Query, "Query")
api.output(Mutation, "Mutation")
query = partial(api.field, Query)
mutation = partial(api.field, Mutation)


class ApiContext(RequestContext):
    """What a resolver gets as `context`, with loaders that batch one request's reads.

    With `host_changes_clusters`, only the host application may change clusters.
    """

    def __init__(
        self, stores: OpenStores, caller: Caller, *, is_local: bool, host_changes_clusters: bool
    ) -> None:
        super().__init__(stores, caller, is_local=is_local)
        self.host_changes_clusters = host_changes_clusters
        self.explore = self.services.explore
        self.rows = self._loader(self._rows)
        self._traces = self._loader(self.explore.traces)
        self.judgments = self._loader(self.explore.judgments)
        self.labels = self._loader(lambda *asked: self.services.labelling.of_traces(*asked))
        self.runs = self._loader(self.services.runs.rows)

    async def whole(self, row: TraceRow) -> Trace:
        """The row's trace with its text, or without it if the trace has just been deleted."""
        return await self._traces.load(row.trace.trace_id) or row.trace

    async def _rows(self, tenant_id: str, trace_ids: Sequence[str]) -> list[TraceRow | None]:
        rows = await self.explore.rows(tenant_id, list(filter(is_id, trace_ids)))
        return list(map({row.trace.trace_id: row for row in rows}.get, trace_ids))

    def _loader(self, read: Callable[[str, Sequence[str]], Awaitable[list[T]]]) -> DataLoader[str, T]:
        async def load(ids: list[str]) -> list[T]:
            return await read(self.tenant_id, ids)

        return DataLoader(load, max_batch_size=MAX_PAGE_SIZE)
