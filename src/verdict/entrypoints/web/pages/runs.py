"""Agent runs: the list, and one run's findings, children and timeline."""

from datetime import UTC, date, datetime, time, timedelta

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.errors import InputError
from verdict.domain.runs.findings import SEVERITIES
from verdict.domain.runs.model import ExecutionStatus
from verdict.domain.runs.views import RunDetail, RunFilter, RunRow, RunTree
from verdict.domain.scores.score import Target
from verdict.entrypoints.web.context import CursorHistory, InjectedPage, PageContext

_FILTERS = ("agent", "status", "finding", "since", "until", "session", "parent")
_TURNS_A_PAGE = 10
_EVENTS_A_TURN = 25


@get("/explore/runs")
async def run_list(context: InjectedPage, after: FromQuery[str] = "") -> Template:
    tenant_id, runs, history = context.tenant_id, context.services.runs, CursorHistory(after)
    chosen = {name: context.request.query_params.get(name) or None for name in _FILTERS}
    where = RunFilter(
        agent_name=chosen["agent"],
        status=chosen["status"],
        finding=chosen["finding"],
        session_id=chosen["session"],
        parent_run_id=chosen["parent"],
        since=_midnight(chosen["since"], 0),
        until=_midnight(chosen["until"], 1),
    )
    page = await runs.page(tenant_id, where, after=history.cursor)
    return context.render(
        "runs.html",
        chosen=chosen,
        history=history,
        page=page,
        trees=await _trees(context, page.items),
        totals=await runs.totals(tenant_id, where),
        agents=await runs.agent_names(tenant_id),
        statuses=list(ExecutionStatus),
        codes=list(SEVERITIES),
    )


@get("/explore/runs/run")
async def one_run(
    context: InjectedPage, id: FromQuery[str], after: FromQuery[str] = "", finding: FromQuery[str] = ""
) -> Template:
    """Shows one run. With a `finding`, the events that show it are listed too."""
    tenant_id, runs, history = context.tenant_id, context.services.runs, CursorHistory(after)
    detail = await _run(context, id)
    findings = detail.row.analysis.findings if detail.row.analysis else ()
    event_ids = [
        event_id for each in findings if each.code == finding for event_id in each.evidence_event_ids
    ]
    turns = await runs.turns(tenant_id, id, _TURNS_A_PAGE, history.cursor)
    return context.render(
        "run.html",
        row=detail.row,
        children=detail.children,
        tree=detail.tree,
        trees=await _trees(context, detail.children.items),
        scores=await context.services.scores.of_targets(tenant_id, Target.RUN, [id]),
        history=history,
        turns=turns,
        events=[await runs.events(tenant_id, id, each.turn.turn_id, _EVENTS_A_TURN) for each in turns.items],
        finding=finding,
        evidence=await runs.evidence(tenant_id, id, event_ids),
    )


@get("/explore/runs/events")
async def more_events(
    context: InjectedPage, id: FromQuery[str], turn: FromQuery[str], after: FromQuery[str] = ""
) -> Template:
    await _run(context, id)
    events = await context.services.runs.events(context.tenant_id, id, turn, after=after)
    return context.render("events.html", run_id=id, turn_id=turn, events=events)


async def _run(context: PageContext, run_id: str) -> RunDetail:
    detail = await context.services.runs.run(context.tenant_id, run_id)
    if detail is None:
        raise NotFoundException("There is no such agent run. It may have been deleted or pruned")
    return detail


async def _trees(context: PageContext, rows: list[RunRow]) -> dict[str, RunTree]:
    parents = [row.run.run_id for row in rows if row.children]
    return {run_id: await context.services.runs.tree(context.tenant_id, run_id) for run_id in parents}


def _midnight(day: str | None, days_later: int) -> datetime | None:
    try:
        return datetime.combine(date.fromisoformat(day) + timedelta(days_later), time(), UTC) if day else None
    except (ValueError, OverflowError):
        raise InputError(f"A day is written like 2026-12-01, not {day!r}") from None


HANDLERS = [run_list, one_run, more_events]
