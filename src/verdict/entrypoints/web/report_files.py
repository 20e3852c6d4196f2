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

_STATIC = Path(__file__).with_name("static")


def report_csv(report: Report) -> str:
    """One row for each group, or else for each service and environment. What is unknown is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(_group_rows(report) if report.by else _service_rows(report))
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


def _group_rows(report: Report) -> Iterator[list[object]]:
    columns = [*_figures(report.total, report, "calls"), "cost_estimated_calls"]
    # A field such as cost_usd can be both a group's key and one of its figures.
    keys = [spreadsheet_text(f"by_{name}" if name in columns else name) for name in report.by]
    yield [*keys, *columns, *_score_columns(report)]
    for group in report.groups:
        labels = (
            spreadsheet_text(name or "") if isinstance(label, str) else name
            for label, name in zip(group.key.values(), group.names, strict=True)
        )
        figures = _figures(group, report, "calls").values()
        yield [*labels, *figures, group.cost_estimated_calls, *_scores(group, report)]


def _service_rows(report: Report) -> Iterator[list[object]]:
    columns = [*_figures(report.total, report, "requests"), "models", "cost_estimated_calls"]
    yield ["application", "environment", "attributed", *columns, *_score_columns(report)]
    for row in report.services:
        names = spreadsheet_text(row.application), spreadsheet_text(row.environment or "")
        attributed = "true" if row.service_name else "false"
        figures = _figures(row.usage, report, "requests").values()
        yield [
            *names,
            attributed,
            *figures,
            _models(row),
            row.usage.cost_estimated_calls,
            *_scores(row, report),
        ]


def _figures(usage: Usage, report: Report, noun: str) -> dict[str, object]:
    """The cells that every row has, by their columns."""
    return {
        noun: usage.calls,
        f"successful_{noun}": usage.successful_calls if usage.ended_calls else None,
        f"failed_{noun}": usage.failed_calls if usage.ended_calls else None,
        "success_rate_pct": _decimal(usage.success_rate and 100 * usage.success_rate, 4),
        "input_tokens": usage.input_tokens,
        "uncached_input_tokens": usage.uncached_input_tokens,
        "cached_input_tokens": usage.cached_input_tokens,
        "input_breakdown_known_calls": usage.input_breakdown_known_calls,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "token_complete_calls": usage.token_complete_calls,
        "average_latency_ms": _decimal(usage.average_latency_ms, 3),
        "latency_known_calls": usage.latency_known_calls,
        "cost_usd": _decimal(usage.cost_usd, 10),
        "cost_known_calls": usage.cost_known_calls,
        "period_start": report.period and report.period.first,
        "period_end": report.period and report.period.last,
    }


def _score_columns(report: Report) -> list[str]:
    return [name for each in report.scores for name in (f"score_{each.key}", f"score_{each.key}_count")]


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
