"""The template engine, and the filters that put values into words. Unknown is a dash, never a zero."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from litestar.plugins.jinja import JinjaTemplateEngine

from verdict.domain.cohorts import wording
from verdict.domain.filters import term_text
from verdict.entrypoints.web.settings import HTMX_INTEGRITY

UNKNOWN = "–"


def template_engine() -> JinjaTemplateEngine:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({name: _or_unknown(show) for name, show in _FILTERS.items()})
    environment.globals.update(wording=wording, term=term_text, htmx_integrity=HTMX_INTEGRITY)
    return JinjaTemplateEngine.from_environment(environment)


def _or_unknown(show: Callable[..., str]) -> Callable[..., str]:
    return lambda value, *args: UNKNOWN if value is None else show(value, *args)


def _moment(value: datetime) -> str:
    return f"{value:%Y-%m-%d %H:%M:%S}"


def _as_json(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value)).decode()


_FILTERS: dict[str, Callable[..., str]] = {
    "known": str,
    "number": "{:,}".format,
    "percent": wording.percent,
    "amount": wording.amount,
    "counted": wording.count,
    "moment": _moment,
    "as_json": _as_json,
}
