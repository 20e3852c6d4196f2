"""Which column holds which field."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.traces.filters import TAG_PREFIX
from verdict.domain.traces.model import Trace

_SHORT_NAMES = {"prompt": "prompt_redacted", "response": "response_redacted", "model": "request_model"}
FIELDS = (
    *(name for name in Trace.__struct_fields__ if name != "registry_label"),
    *("latency_s", "time_of_day", "user_id", "http_status", "usage"),
)

# Tried in order after the field's own name. `id` and `latency` are absent: neither says what it is.
_OBVIOUS = {
    "started_at": "timestamp start_time datetime date_time created_at created date day time",
    "ended_at": "end_time finished_at completed_at",
    "request_model": "model model_name model_id",
    "prompt_redacted": "prompt input question query user_message user_input request request_body",
    "response_redacted": "response output completion answer reply response_body",
    "raw_messages": "messages",
    "input_tokens": "prompt_tokens tokens_in",
    "output_tokens": "completion_tokens tokens_out",
    "cached_input_tokens": "cached_tokens cache_read_input_tokens cache_read_tokens",
    "cache_write_input_tokens": "cache_creation_input_tokens cache_creation_tokens cache_write_tokens",
    "reasoning_output_tokens": "reasoning_tokens",
    "latency_ms": "duration_ms response_time_ms",
    "latency_s": "latency_sec latency_seconds duration_s duration_sec duration_seconds",
    "cost_usd": "cost total_cost",
    "finish_reason": "stop_reason",
    "error": "error_message",
    "http_status": "status_code http_status_code http_code",
    "user_id": "end_user_id",
    "session_id": "conversation_id thread_id session",
    "service_name": "service",
    "environment": "env",
    "tags.release": "release",
}
# Only tracing tools write these, and most of their rows are not calls.
_OF_SPANS = ("contextspanid", "spankind", "spantype", "parentobservationid", "parentrunid")


class NotATableError(InputError):
    """The file has no header, or none that a table of calls could have."""


class Layout(Struct, frozen=True):
    """The names, as the header writes them, of the columns for each field and each score."""

    fields: dict[str, str]
    scores: dict[str, str]
    unused: list[str]

    @property
    def excludes_cache(self) -> bool:
        """Whether the counts have Anthropic's names, under which the input leaves the cache out."""
        names = {plain(column) for column in self.fields.values()}
        return "inputtokens" in names and bool(names & {"cachereadinputtokens", "cachecreationinputtokens"})


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """One spelling for `Latency (ms)`, `latency_ms` and `latencyMs`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _names(field: str) -> list[str]:
    return [plain(name) for name in (field, *_OBVIOUS.get(field, "").split())]


_KNOWN = {name for field in (*FIELDS, *_OBVIOUS) for name in _names(field)} | {"runid"}


def recognised(cells: Sequence[str], options: TableOptions) -> int:
    """How much a row looks like the header."""
    named = {plain(column) for column in (*options.columns.values(), *options.scores.values()) if column}
    return len({plain(cell) for cell in cells if len(cell) < 200} & (_KNOWN | named))


def refuse_spans(header: Sequence[str]) -> None:
    if column := next((column for column in header if plain(column) in _OF_SPANS), None):
        raise NotATableError(
            f"The column {column} is a tracing tool's, but the others are not as it exports them. Import "
            "the file as it was exported, or add --format table if every row is a model call"
        )


def lay_out(header: Sequence[str], options: TableOptions) -> Layout:
    given = {field_named(field): column for field, column in options.columns.items()}
    fields = {field: _column(header, column) for field, column in given.items() if column}
    scores = {name: _column(header, column) for name, column in options.scores.items()}
    if given.keys() & {"latency_ms", "latency_s"}:
        given = {"latency_ms": "", "latency_s": "", **given}
    mapped = {*fields.values(), *scores.values()}
    free = {plain(column): column for column in header if column not in mapped}
    tags = [
        TAG_PREFIX + column[len(TAG_PREFIX) :] for column in header if column.lower().startswith(TAG_PREFIX)
    ]
    for field in (*FIELDS, *_OBVIOUS, *tags):
        found = next((name for name in _names(field) if name in free), None)
        if found and field not in given and field not in fields:
            fields[field] = only_column([each for each in header if each not in mapped], free.pop(found))
    has_only_a_date = plain(fields.get("started_at", "")) in ("date", "day")
    if has_only_a_date and "time" in free and "time_of_day" not in given:
        fields["time_of_day"] = free["time"]
    used = {*fields.values(), *scores.values()}
    return Layout(fields, scores, [column for column in header if plain(column) and column not in used])


def require_time(header: Sequence[str], layout: Layout, options: TableOptions) -> None:
    if "started_at" not in layout.fields and not options.started_at:
        hint = " A table of only scores needs no time, but an ID and none of a call's other fields."
        if not options.scores:
            hint = " If the rows are scores, name their columns with --score NAME=COLUMN."
        raise NotATableError(
            f"No column says when each call was made. Name it with --map started_at=COLUMN, or date all "
            f"rows with --started-at TIME.{hint} The columns are: {listed_columns(header)}"
        )


def field_named(written: str) -> str:
    field = _SHORT_NAMES.get(written, written)
    if field in FIELDS or (field.startswith(TAG_PREFIX) and field != TAG_PREFIX):
        return field
    near = difflib.get_close_matches(written, [*_SHORT_NAMES, *FIELDS], n=3)
    raise InputError(
        f"--map cannot set {written!r}. Did you mean {' or '.join([*near, TAG_PREFIX + written])}?"
    )


def _column(header: Sequence[str], wanted: str) -> str:
    return wanted if header.count(wanted) == 1 else only_column(header, wanted)


def only_column(header: Sequence[str], wanted: str) -> str:
    """The one column that has this name in any spelling."""
    matches = [column for column in header if plain(column) == plain(wanted)]
    if not matches:
        raise InputError(f"There is no column {wanted!r}. The columns are: {listed_columns(header)}")
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are named {wanted!r}. Rename all but one")
    return matches[0]


def listed_columns(header: Sequence[str]) -> str:
    return ", ".join(column[:40] for column in header[:50] if column)
