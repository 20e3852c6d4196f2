"""Explaining alerts. Traits are read only now, and only for a sample of the cohorts."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from verdict.domain.cohorts.evidence import Evidence
from verdict.domain.cohorts.explain import explain
from verdict.domain.cohorts.facts import Facts
from verdict.domain.cohorts.metrics import Metric
from verdict.domain.cohorts.rates import rates_of
from verdict.domain.cohorts.results import Cell
from verdict.domain.ports.facts import FactReads


async def explained(
    facts: FactReads,
    tenant_id: str,
    cells: Sequence[Cell],
    sides: tuple[Facts, Facts],
    metrics: Sequence[Metric],
    group_by: str | None,
) -> list[Cell]:
    """The cells, with an explanation on each that alerts."""
    rates = {rate.name: rate for rate in rates_of(metrics)}
    by_group = defaultdict(list)
    for position, cell in enumerate(cells):
        if cell.alert:
            by_group[cell.group_id].append(position)
    result = list(cells)
    for positions in by_group.values():
        gathered = [
            await asyncio.to_thread(Evidence.of, cells[at], rates[cells[at].metric], sides, group_by)
            for at in positions
        ]
        traits = await facts.traits(tenant_id, np.unique(np.concatenate([each.rows for each in gathered])))
        for at, evidence in zip(positions, gathered, strict=True):
            explanation = await asyncio.to_thread(explain, cells[at], evidence, traits)
            result[at] = replace(cells[at], explanation=explanation)
    return result
