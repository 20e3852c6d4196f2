"""What a running dashboard remembers between requests."""

from verdict.app.jobs import Jobs
from verdict.domain.errors import VerdictError
from verdict.entrypoints.wiring.jobs import build_jobs
from verdict.entrypoints.wiring.store import Store, store_at


class Desk:
    """`home` is the store that it was started on. One that it leaves stays open, for the jobs still at work."""

    def __init__(self, storage: str) -> None:
        self.home = self.store = store_at(storage)
        self._stores = {storage: self.home}
        self._jobs: dict[Store, Jobs] = {}

    def jobs(self, store: Store) -> Jobs:
        if store not in self._jobs:
            self._jobs[store] = build_jobs(store)
        return self._jobs[store]

    def other_jobs(self, store: Store) -> list[Jobs]:
        """The jobs of the other open stores, since a job can outlast a change of store, or make it."""
        return [self.jobs(each) for each in self._stores.values() if each is not store]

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
        for jobs in self._jobs.values():
            await jobs.aclose()
        for store in self._stores.values():
            await store.close()
