"""The report as CSV and HTML files to share. They hold only aggregates."""

import csv
import io
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from verdict.domain.aggregates import Group, Report, ServiceUsage, Usage
from verdict.domain.scores.summaries import ScoreTotals
from verdict.domain.values import spreadsheet_text
from verdict.entrypoints.web.charts import report_charts
from verdict.entrypoints.web.templating import environment

_FIGURES = (
    *("success_rate_pct", "input_tokens", "uncached_input_tokens", "cached_input_tokens"),
    *("input_breakdown_known_calls", "output_tokens", "total_tokens", "token_complete_calls"),
    *(
        "average_latency_ms",
        "latency_known_calls",
        "cost_usd",
        "cost_known_calls",
        "period_start",
        "period_end",
    ),
)
_SERVICE_COLUMNS = (
    *("application", "environment", "attributed", "requests", "successful_requests", "failed_requests"),
    *(*_FIGURES, "models", "cost_estimated_calls"),
)
_GROUP_COLUMNS = ("calls", "successful_calls", "failed_calls", *_FIGURES, "cost_estimated_calls")
_STATIC = Path(__file__).with_name("static")


def report_csv(report: Report) -> str:
    """One row for each group, or else for each service and environment. What is unknown is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    scores = [name for each in report.scores for name in (f"score_{each.key}", f"score_{each.key}_count")]
    # A field such as cost_usd can be both a group's key and one of its figures.
    keys = [spreadsheet_text(f"by_{name}" if name in _GROUP_COLUMNS else name) for name in report.by]
    writer.writerow([*keys, *(_GROUP_COLUMNS if keys else _SERVICE_COLUMNS), *scores])
    for group in report.groups:
        labels = (
            spreadsheet_text(name or "") if isinstance(label, str) else name
            for label, name in zip(group.key.values(), group.names, strict=True)
        )
        writer.writerow(
            [*labels, *_cells(group, report), group.cost_estimated_calls, *_scores(group, report)]
        )
    for row in () if keys else report.services:
        writer.writerow(
            [
                *(spreadsheet_text(row.application), spreadsheet_text(row.environment or "")),
                "true" if row.service_name else "false",
                *(*_cells(row.usage, report), _models(row), row.usage.cost_estimated_calls),
                *_scores(row, report),
            ]
        )
    return text.getvalue()


def report_html(report: Report, *, synthetic: bool) -> str:
    """A page that needs no server, no script and no other file."""
    return environment.get_template("report_file.html").render(
        report=report,
        charts=report_charts(report, _no_link),
        groups=report.groups,
        traces=_no_link,
        synthetic=synthetic,
        styles="".join((_STATIC / name).read_text("utf-8") for name in ("base.css", "parts.css")),
    )


def _cells(usage: Usage, report: Report) -> list[object]:
    return [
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
        report.period and report.period.first,
        report.period and report.period.last,
    ]


def _scores(row: Group | ServiceUsage, report: Report) -> Iterator[object]:
    """Each score's mean, share of true or commonest categories, and how many there are."""
    for series in report.scores:
        totals = (row.scores or {}).get(series.key) or ScoreTotals.of(())
        named = "; ".join(f"{each.category} ({each.count})" for each in totals.categories)
        yield from (_decimal(totals.mean, 6) or spreadsheet_text(named), totals.count)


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
