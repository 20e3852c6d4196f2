"""The calls and runs that an explanation gives as examples, from before and after the change."""

from msgspec import Struct

from verdict.domain.cohorts.results import Explanation
from verdict.domain.ports.traces import TraceRow
from verdict.domain.run_views import RunRow
from verdict.entrypoints.wiring.explore import build_explore
from verdict.entrypoints.wiring.runs import build_runs
from verdict.entrypoints.workspace import Workspace


class Examples(Struct, frozen=True):
    """Those that have since been deleted are left out."""

    traces: list[TraceRow]
    runs: list[RunRow]


async def examples_of(workspace: Workspace, why: Explanation) -> tuple[Examples, Examples]:
    return (
        await _found(workspace, why.before_trace_ids, why.before_run_ids),
        await _found(workspace, why.example_trace_ids, why.example_run_ids),
    )


async def _found(workspace: Workspace, trace_ids: list[str], run_ids: list[str]) -> Examples:
    explore, runs = build_explore(workspace.store), build_runs(workspace.store)
    rows = await explore.rows(workspace.tenant_id, trace_ids)
    details = [await runs.run(workspace.tenant_id, run_id) for run_id in run_ids]
    return Examples(rows, [detail.row for detail in details if detail])
