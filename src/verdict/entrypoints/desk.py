"""What a running dashboard remembers between requests."""

from verdict.app.approvals import Approvals
from verdict.app.jobs import Jobs
from verdict.domain.errors import VerdictError
from verdict.entrypoints.wiring.store import Store, store_at


class Desk:
    """`home` is the store that it was started on. One that it leaves stays open, for the jobs still at work."""

    def __init__(self, storage: str) -> None:
        self.home = self.store = store_at(storage)
        self.jobs = Jobs()
        self.approvals = Approvals()
        self._stores = {storage: self.home}

    async def opened(self, storage: str, *, create: bool) -> Store:
        if storage not in self._stores:
            store = store_at(storage, create=create)
            try:
                await store.open()
            except VerdictError:
                await store.close()
                raise
            self._stores[storage] = store
        return self._stores[storage]

    async def aclose(self) -> None:
        await self.jobs.aclose()
        for store in self._stores.values():
            await store.close()
