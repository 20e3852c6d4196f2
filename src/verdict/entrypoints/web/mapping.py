"""Choosing a table's columns on a page: the choices that are offered, and reading them back."""

from msgspec import Struct

from verdict.adapters.importers.table.sketch import Sketch
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.entrypoints.web.forms import Form

_USUAL = {
    "started_at": "Start time",
    "prompt_redacted": "Prompt",
    "response_redacted": "Response",
    "request_model": "Model",
    "latency_ms": "Latency in ms",
    "latency_s": "Latency in seconds",
    "cost_usd": "Cost in dollars",
    "error": "Error message",
}
# These are folded away until they have a column.
_FURTHER = {
    "http_status": "HTTP status",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "tags.release": "Release",
    "prompt_version": "Prompt version",
    "session_id": "Session ID",
    "user_id": "User ID",
    "trace_id": "Call ID",
    "request_id": "Request ID",
    "step": "Step",
    "service_name": "Service",
    "environment": "Environment",
    "provider": "Provider",
    "response_model": "Model that answered",
    "operation": "Operation",
    "time_of_day": "Time of day",
    "ended_at": "End time",
    "time_to_first_token_ms": "Time to first token in ms",
    "finish_reason": "Finish reason",
    "cached_input_tokens": "Cached input tokens",
    "cache_write_input_tokens": "Tokens written to the cache",
    "reasoning_output_tokens": "Reasoning tokens",
    "temperature": "Temperature",
    "max_tokens": "Limit on tokens",
    "cluster_id": "Cluster",
    "raw_messages": "Messages, as JSON",
    "tool_calls": "Tool calls, as JSON",
    "tool_definitions": "Tools offered, as JSON",
    "usage": "Token usage, as JSON",
    "tags": "Tags, as JSON",
}
_LABELS = _USUAL | _FURTHER


class Select(Struct, frozen=True):
    """One select of the page. `options` are (value, text), and `name` is that of a tag or a score."""

    label: str
    options: list[tuple[str, str]]
    chosen: str
    samples: list[str]
    is_folded: bool = False
    name: str = ""


def field_choices(sketch: Sketch, options: TableOptions) -> list[Select]:
    """A choice of column for each field. One that is left alone sends nothing, and is detected as a command would."""
    kept = _kept(options)
    rare = [
        field
        for field, column in (sketch.fields | options.columns).items()
        if field not in _LABELS and column not in kept and "=" not in field
    ]
    choices = []
    for field, label in (_LABELS | {field: _rare_label(field) for field in rare}).items():
        column, given = sketch.fields.get(field), options.columns.get(field)
        detected = "Detect it" if given is not None else f"{column} (detected)" if column else "None"
        offered = [
            ("", detected),
            *([(f"{field}=", "Leave out")] if column or given == "" else []),
            *((f"{field}={each}", each) for each in sketch.samples),
        ]
        chosen = "" if given is None else f"{field}={given}"
        is_folded = field not in _USUAL and not (column or chosen)
        choices.append(Select(label, offered, chosen, sketch.samples.get(column or "", []), is_folded))
    return choices


def column_choices(sketch: Sketch, options: TableOptions) -> list[Select]:
    """What to do with each column that no field takes."""
    kept, choices = _kept(options), []
    for column, samples in sketch.samples.items():
        if column in kept or column in sketch.unused:
            use, name = kept.get(column, ("", column))
            offered = [
                ("", "Leave out"),
                (f"tag={column}", "Keep as a tag"),
                (f"score={column}", "Keep as a score"),
            ]
            choices.append(Select(column, offered, use and f"{use}={column}", samples, name=name))
    return choices


def chosen_columns(form: Form) -> dict[str, dict[str, str]]:
    """The `columns` and `scores` of TableOptions, from the page's selects."""
    found: dict[str, dict[str, str]] = {"columns": {}, "scores": {}}
    for control, value in form.items():
        kind, _, number = control.partition("-")
        if kind not in ("field", "other") or not value:
            continue
        name, _, column = value.partition("=")
        part = "scores" if kind == "other" and name == "score" else "columns"
        if kind == "other":
            name = TAG_PREFIX * (part == "columns") + (form[f"name-{number}"] or column)
        if name in found[part]:
            raise InputError(f"Two columns have the name {name.removeprefix(TAG_PREFIX)!r}. Rename one")
        found[part][name] = column
    return found


def _kept(options: TableOptions) -> dict[str, tuple[str, str]]:
    """Whether a column was made a tag or a score, and under which name."""
    tags = {
        column: ("tag", field.removeprefix(TAG_PREFIX))
        for field, column in options.columns.items()
        if column and field.startswith(TAG_PREFIX) and field not in _LABELS
    }
    return tags | {column: ("score", name) for name, column in options.scores.items()}


def _rare_label(field: str) -> str:
    is_tag = field.startswith(TAG_PREFIX)
    return f"Tag {field.removeprefix(TAG_PREFIX)}" if is_tag else field.replace("_", " ").capitalize()
