"""The report, on a page and as files."""

from litestar import Response, get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.aggregates import DEFAULT_DAYS, Report
from verdict.entrypoints.web.charts import report_chart
from verdict.entrypoints.web.context import InjectedPage, PageContext
from verdict.entrypoints.web.links import days_of
from verdict.entrypoints.web.report_files import report_csv, report_html

_DEFAULT = str(DEFAULT_DAYS)


@get("/report")
async def page(context: InjectedPage, period: FromQuery[str] = _DEFAULT) -> Template:
    report = await _report(context, period)
    chart = report_chart(report, context.traces) if report.daily else None
    return context.render("report.html", report=report, chart=chart)


@get("/report/csv")
async def as_csv(context: InjectedPage, period: FromQuery[str] = _DEFAULT) -> Response[bytes]:
    report = await _report(context, period)
    return _download(report, report_csv(report), "csv")


@get("/report/html")
async def as_html(context: InjectedPage, period: FromQuery[str] = _DEFAULT) -> Response[bytes]:
    report = await _report(context, period)
    return _download(report, report_html(report, synthetic=context.synthetic), "html")


async def _report(context: PageContext, period: str) -> Report:
    return await context.services.reports.report(context.tenant_id, days_of(period))


def _download(report: Report, text: str, kind: str) -> Response[bytes]:
    dates = f"-{report.period.first}-to-{report.period.last}" if report.period else ""
    disposition = f'attachment; filename="verdict-report{dates}.{kind}"'
    return Response(text.encode(), media_type=f"text/{kind}", headers={"content-disposition": disposition})


HANDLERS = [page, as_csv, as_html]
