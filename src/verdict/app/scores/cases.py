"""Reading the text that a judge, and a person who labels, is shown."""

import asyncio
from collections.abc import Sequence

from verdict.domain.ports.runs import RunRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.ports.traces import TraceRepository
from verdict.domain.scores.judging import Case, case_of
from verdict.domain.scores.model import JudgedUnit
from verdict.domain.scores.transcripts import (
    FIRST_CALLS,
    LAST_CALLS,
    ReadCalls,
    conversation_case,
    run_case,
    runs_case,
)


class Cases:
    """Builds the cases of calls, of conversations by the ID of their first stored call or run, and of runs."""

    def __init__(self, scores: ScoreRepository, traces: TraceRepository, runs: RunRepository) -> None:
        self._scores = scores
        self._traces = traces
        self._runs = runs

    async def of(self, tenant_id: str, unit: JudgedUnit, ids: Sequence[str]) -> dict[str, Case]:
        """In the order given. Unknown IDs are left out."""
        found: dict[str, Case] = {}
        if unit is not JudgedUnit.CALL:
            found = {each: case for each in ids if (case := await self._whole(tenant_id, unit, each))}
        elif ids:
            found = {key: case_of(each) for key, each in (await self._traces.by_id(tenant_id, ids)).items()}
        return {each: found[each] for each in ids if each in found}

    async def _whole(self, tenant_id: str, unit: JudgedUnit, named: str) -> Case | None:
        ids = await self._scores.call_ids(tenant_id, unit, named)
        read = _ends(ids)
        traces = await self._traces.by_id(tenant_id, read) if read else {}
        calls = ReadCalls([traces[each] for each in read if each in traces], len(ids) - len(read))
        if unit is JudgedUnit.CONVERSATION:
            if calls.traces:
                return await asyncio.to_thread(conversation_case, calls)
            ids = await self._scores.run_ids(tenant_id, named)
            bundles = [found for each in _ends(ids) if (found := await self._runs.bundle(tenant_id, each))]
            return await asyncio.to_thread(runs_case, bundles, len(ids) - len(bundles)) if bundles else None
        bundle = await self._runs.bundle(tenant_id, named)
        return await asyncio.to_thread(run_case, bundle, calls) if bundle else None


def _ends(ids: list[str]) -> list[str]:
    return ids[:FIRST_CALLS] + ids[FIRST_CALLS:][-LAST_CALLS:]
