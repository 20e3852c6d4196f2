from typing import Protocol

from verdict.domain.drift.rollups import ALL_TIME, Rollups
from verdict.domain.filters import Filter


class RollupReads(Protocol):
    async def rollups(
        self,
        tenant_id: str,
        where: Filter,
        slots: range = ALL_TIME,
        group_by: str | None = None,
        *,
        with_pruned: bool = True,
        save: bool = True,
    ) -> Rollups:
        """The sums of the matching calls in these slots, by the strata found in the data and by `group_by`.

        They come from the stored sums if those can answer, and else from a scan of the calls. Only stored sums
        still count pruned calls, and without `with_pruned` they do not. With `save`, the hours that had to be
        added up are stored for the next reader.
        """
