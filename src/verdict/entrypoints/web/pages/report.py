"""The report, on a page and as files."""

import asyncio
from typing import Any

from litestar import Response, get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.app.reports import ReportRequest
from verdict.domain.aggregates import Report
from verdict.domain.errors import InputError
from verdict.domain.traces.filters import FIELDS, SCORE_PREFIX, TAG_PREFIX, term_text
from verdict.entrypoints.web.charts import report_charts
from verdict.entrypoints.web.context import InjectedPage, PageContext
from verdict.entrypoints.web.links import report_days
from verdict.entrypoints.web.report_files import report_csv, report_html

_GROUPS_A_PAGE = 50
_MOST_TAGS = 50
_FIELD_NAMES = {
    "step": "Step",
    "model": "Model",
    "provider": "Provider",
    "service_name": "Service",
    "environment": "Environment",
    "prompt_version": "Prompt version",
    "cluster_id": "Cluster",
    "user_id_hash": "User",
    "session_id": "Session",
    "request_id": "Request",
    "agent_run_id": "Agent run",
    "operation": "Operation",
    "finish_reason": "Finish reason",
}
_CALENDAR_NAMES = {"day": "Day", "week": "Week", "month": "Month"}


@get("/report")
async def page(context: InjectedPage, start: FromQuery[int] = 0) -> Template:
    chosen, start = _chosen(context), max(start, 0)
    tags = await context.services.reports.tag_names(context.tenant_id)
    names = {
        **{
            _field(TAG_PREFIX + tag): f"Tag: {tag}"
            for tag in tags[:_MOST_TAGS]
            if not tag.startswith("verdict.")
        },
        **{field: name for field, name in _FIELD_NAMES.items() if field in FIELDS},
        **_CALENDAR_NAMES,
    }
    try:
        report = await _report(context)
    except InputError as error:
        return context.render("report.html", 400, chosen=chosen, names=names, report=None, problem=str(error))
    names |= {
        _field(SCORE_PREFIX + each.key): f"Score: {each.name}" for each in report.scores if not each.given_by
    }
    return context.render(
        "report.html",
        chosen=chosen | {"by": ",".join(report.by)},
        names=names | {name: name for name in report.by if name not in names},
        problem=None,
        report=report,
        charts=report_charts(report, context.traces),
        groups=report.groups[start : start + _GROUPS_A_PAGE],
        start=start,
        step=_GROUPS_A_PAGE,
    )


@get("/report/csv")
async def as_csv(context: InjectedPage) -> Response[bytes]:
    report = await _report(context, with_row_scores=True)
    return _download(report, await asyncio.to_thread(report_csv, report), "csv")


@get("/report/html")
async def as_html(context: InjectedPage) -> Response[bytes]:
    report = await _report(context)
    return _download(
        report, await asyncio.to_thread(report_html, report, synthetic=context.synthetic), "html"
    )


def _chosen(context: PageContext) -> dict[str, Any]:
    given = context.request.query_params
    chosen = {name: given.get(name, "") for name in ("period", "since", "until", "q")}
    return chosen | {"by": ",".join(filter(None, given.getall("by", [])))}


def _field(name: str) -> str:
    return term_text(name, None).removesuffix("=null") if "," in name or '"' in name else name


async def _report(context: PageContext, with_row_scores: bool = False) -> Report:
    chosen = _chosen(context)
    asked = ReportRequest(chosen["since"], chosen["until"], chosen["q"], [chosen["by"]], with_row_scores)
    days = report_days(chosen["period"], chosen["q"])
    return await context.services.reports.report(context.tenant_id, days, asked)


def _download(report: Report, text: str, kind: str) -> Response[bytes]:
    dates = f"-{report.period.first}-to-{report.period.last}" if report.period else ""
    disposition = f'attachment; filename="verdict-report{dates}.{kind}"'
    return Response(text.encode(), media_type=f"text/{kind}", headers={"content-disposition": disposition})


HANDLERS = [page, as_csv, as_html]
