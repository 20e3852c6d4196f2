"""The template engine, and the filters that put values into words. Unknown is a dash, never a zero."""

import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from verdict.app.drift.sources import metric_named
from verdict.domain.aggregates import top_rows
from verdict.domain.drift import wording
from verdict.domain.ingest.formats import FILE_FORMATS
from verdict.domain.traces.filters import term_text
from verdict.domain.traces.messages import transcript
from verdict.domain.values import amount, count, percent, utc_now
from verdict.entrypoints.web.links import PERIODS
from verdict.entrypoints.web.messages import for_page
from verdict.entrypoints.web.readers import for_reader
from verdict.entrypoints.web.settings import HTMX_INTEGRITY

UNKNOWN = "–"


def _or_unknown(show: Callable[..., str]) -> Callable[..., str]:
    return lambda value, *args: UNKNOWN if value is None else show(value, *args)


def _duration(value: timedelta) -> str:
    minutes, seconds = divmod(round(value.total_seconds()), 60)
    if minutes < 1:
        return amount(1000 * value.total_seconds(), "ms")
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def _compact(value: int) -> str:
    size, suffix = next(((n, s) for n, s in ((1e9, "B"), (1e6, "M")) if value >= n), (1, ""))
    return f"{value / size:,.2f}{suffix}" if suffix else f"{value:,}"


def _as_json(value: Any) -> str:
    if isinstance(value, str):
        return value
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


_FILTERS: dict[str, Callable[..., str]] = {
    "known": str,
    "number": "{:,}".format,
    "percent": percent,
    "amount": amount,
    "counted": count,
    "moment": "{:%Y-%m-%d %H:%M:%S}".format,
    "minute": "{0.day} {0:%b %Y %H:%M} UTC".format,
    "day": "{0.day} {0:%b %Y}".format,
    "duration": _duration,
    "compact": _compact,
    "words": lambda name: str(name).replace("_", " "),
    "points": lambda difference: f"{100 * difference:+.1f}".replace("-", "−"),
    "as_json": _as_json,
    "metric": lambda name: re.sub(r"^score\.", "Score ", metric_named(name).label),
    "for_page": for_page,
}


class _Page(Template):
    def render(self, *args: Any, **values: Any) -> str:
        html, context = super().render(*args, **values), dict(*args, **values).get("context")
        return html if context is None or context.may_change else for_reader(html, context.url())


environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.template_class = _Page
environment.filters.update({name: _or_unknown(show) for name, show in _FILTERS.items()})
environment.globals.update(
    wording=wording,
    term=term_text,
    transcript=transcript,
    zip=zip,
    now=utc_now,
    unknown=UNKNOWN,
    file_formats=FILE_FORMATS,
    periods=PERIODS,
    top_rows=top_rows,
    htmx_integrity=HTMX_INTEGRITY,
)
