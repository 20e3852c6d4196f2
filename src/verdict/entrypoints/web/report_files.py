"""The report as CSV and HTML files to share. They hold only aggregates."""

import csv
import io
from decimal import Decimal
from pathlib import Path

from verdict.domain.aggregates import Report, ServiceUsage
from verdict.domain.values import spreadsheet_text
from verdict.entrypoints.web.charts import report_chart
from verdict.entrypoints.web.templating import environment

_CSV_COLUMNS = (
    *("application", "environment", "attributed", "requests", "successful_requests", "failed_requests"),
    *("success_rate_pct", "input_tokens", "uncached_input_tokens", "cached_input_tokens"),
    *("input_breakdown_known_calls", "output_tokens", "total_tokens", "token_complete_calls"),
    *("average_latency_ms", "latency_known_calls", "cost_usd", "cost_known_calls"),
    *("period_start", "period_end", "models", "cost_estimated_calls"),
)
_STATIC = Path(__file__).with_name("static")


def report_csv(report: Report) -> str:
    """One row for each service and environment. What is unknown is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_CSV_COLUMNS)
    if period := report.period:
        writer.writerows(
            [*_cells(row), period.first, period.last, _models(row), row.usage.cost_estimated_calls]
            for row in report.services
        )
    return text.getvalue()


def report_html(report: Report, *, synthetic: bool) -> str:
    """A page that needs no server, no script and no other file."""
    return environment.get_template("report_file.html").render(
        report=report,
        chart=report_chart(report, _no_link) if report.daily else None,
        traces=_no_link,
        synthetic=synthetic,
        styles="".join((_STATIC / name).read_text("utf-8") for name in ("base.css", "parts.css")),
    )


def _cells(row: ServiceUsage) -> list[object]:
    usage = row.usage
    return [
        spreadsheet_text(row.application),
        spreadsheet_text(row.environment or ""),
        "true" if row.service_name else "false",
        usage.calls,
        usage.successful_calls if usage.ended_calls else None,
        usage.failed_calls if usage.ended_calls else None,
        _decimal(usage.success_rate and 100 * usage.success_rate, 4),
        usage.input_tokens,
        usage.uncached_input_tokens,
        usage.cached_input_tokens,
        usage.input_breakdown_known_calls,
        usage.output_tokens,
        usage.total_tokens,
        usage.token_complete_calls,
        _decimal(usage.average_latency_ms, 3),
        usage.latency_known_calls,
        _decimal(usage.cost_usd, 10),
        usage.cost_known_calls,
    ]


def _models(row: ServiceUsage) -> str:
    named = (
        name if cost is None else f"{name} (${_decimal(cost, 10)})" for name, cost in row.model_costs.items()
    )
    return spreadsheet_text("; ".join(named))


def _decimal(value: float | None, places: int) -> str:
    """Writes a number without an exponent."""
    return "" if value is None else f"{Decimal(repr(round(value, places))):f}"


def _no_link(*terms: str) -> None:
    return None
