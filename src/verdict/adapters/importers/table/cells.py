"""From the cells of a row to the values of its fields."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, tzinfo
from decimal import Decimal as ExactNumber
from typing import Any

from msgspec import Struct

from verdict.adapters.importers.table.columns import Layout, listed_columns, plain
from verdict.adapters.importers.table.dates import DateOrderSurvey, parse_time
from verdict.adapters.importers.table.numbers import ROUNDED, DecimalSurvey, bare, is_rounded, parse_number
from verdict.adapters.importers.table.rows import Row
from verdict.adapters.importers.telemetry.python_cells import structure
from verdict.adapters.values import as_user_hash, user_hash
from verdict.domain.errors import InputError
from verdict.domain.filters import NUMBER_FIELDS, TAG_PREFIX, TIME_FIELDS
from verdict.domain.judgment import Verdict
from verdict.domain.records import Skip
from verdict.domain.table_options import DateOrder, Decimal, TableOptions
from verdict.domain.text import json_text

_NUMBERS = (*NUMBER_FIELDS, "latency_s")
_NESTED = ("raw_messages", "tags", "tool_calls")
_TEXTS = ("prompt_redacted", "response_redacted")
_UNKNOWN = {"", "-", "–", "—", "na", "n/a", "nan", "nat", "<na>", "null", "none", "\\n"}
# Spreadsheets save TRUE and FALSE in their own language.
_TRUE = "true yes 1 wahr vrai verdadero verdadeiro vero waar sant sann sand tosi prawda pravda igaz истина"
_FALSE = "false no 0 falsch faux falso onwaar falskt usann falsk epätosi fałsz nepravda hamis ложь"
_SUCCESSES = "ok success successful succeeded complete completed done unset {} []"
_NO_ERROR = {*_FALSE.split(), *_SUCCESSES.split(), "no error"}
_HTTP_STATUS = re.compile(r"(?:http\S* )?([1-5]\d\d)(?:\W.*)?")
# As #DIV/0!, #¡VALOR!, #NAME? and #N/A, in any language. LibreOffice writes Err:502.
_SPREADSHEET_ERROR = re.compile(
    r"#(?:[¡¿]?[^\W\d][\w/. ]{1,15}[!?]|\w[/.]\w\.?|nv|yok|puuttuu|saknas|hiányzik|getting_data|#+)|err:\d{3}"
)
# These place a call, and say nothing about it.
_PLACING = ("started_at", "time_of_day", "trace_id", "tenant_id")
_VERDICTS = {
    **dict.fromkeys(f"{_TRUE} pass passed y t correct ✓ ✔ ✅".split(), Verdict.PASS),
    **dict.fromkeys(f"{_FALSE} fail failed n f incorrect ✗ ✘ ❌".split(), Verdict.FAIL),
    "unclear": Verdict.UNCLEAR,
}


class Spelling(Struct, frozen=True):
    """How one file writes its numbers and dates."""

    decimal: Decimal
    date_order: DateOrder
    zone: tzinfo

    def time(self, cell: Any) -> datetime:
        return parse_time(bare("", str(cell)), self.date_order, self.zone)

    def value(self, field: str, cell: Any) -> Any:
        """None for an unknown value. Raises ValueError, with the end of a sentence about the cell."""
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return None
        if isinstance(cell, bytes):
            raise ValueError("is binary; save the column as text")
        if (field in TIME_FIELDS or field.endswith("_id")) and is_rounded(cell):
            raise ValueError(ROUNDED)
        if field in _TEXTS:
            return json_text(cell).strip(" ")
        if field in _NUMBERS:
            return None if _is_unknown(cell) else self._number(field, cell)
        if field in TIME_FIELDS:
            return None if _is_unknown(cell) else self.time(cell)
        return _label(field, cell)

    def _number(self, field: str, cell: Any) -> float:
        if type(cell) in (int, float, ExactNumber):
            number = float(str(cell))  # by way of text, so that a huge integer is infinite and no error
        else:
            number = parse_number(bare(field, str(cell)), self.decimal)
        if math.isinf(number):
            raise ValueError("is not a finite number")
        if _is_count(field) and number % 1 != 0:
            raise ValueError("is not a whole number")
        return int(number) if _is_count(field) else number


def survey(
    rows: Iterable[Row | Skip], layout: Layout, delimiter: str | None, options: TableOptions, zone: tzinfo
) -> Spelling:
    """Reads the whole file first, so that an ambiguity stops the import before anything is stored."""
    decimals, dates = DecimalSurvey(), DateOrderSurvey()
    columns = [(field, column) for field, column in layout.fields.items() if field in _NUMBERS + TIME_FIELDS]
    dates.see(options.started_at or "", "--started-at")
    telling = [column for field, column in layout.fields.items() if field not in _PLACING]
    telling += layout.scores.values()
    has_rows = has_values = False
    for location, cells in (row for row in rows if not isinstance(row, Skip)):
        has_rows = True
        has_values = has_values or any(cells.get(column) not in (None, "") for column in telling)
        for field, column in columns:
            if isinstance(cell := cells.get(column), str):
                if field in TIME_FIELDS:
                    dates.see(bare(field, cell), f"{location}, {column}")
                else:
                    decimals.see(bare(field, cell), _is_count(field), f"{location}, {column}")
    decimal = options.decimal or decimals.settled(may_group_with_dots=delimiter == ";" or dates.is_dotted)
    date_order = options.date_order or dates.settled()
    if has_rows and not has_values:
        unread = (
            f" These columns were not recognised: {listed_columns(layout.unused)}" if layout.unused else ""
        )
        raise InputError(
            "its calls would hold nothing but a time. Name its columns with --map prompt=COLUMN, "
            f"--map response=COLUMN or any other --map FIELD=COLUMN.{unread}"
        )
    return Spelling(decimal, date_order, zone)


def verdict(cell: Any) -> Verdict | None:
    word = _answer(cell)
    if word not in _VERDICTS and word not in _UNKNOWN and not _is_unknown(cell):
        raise ValueError("is not pass or fail, true or false, yes or no, or 1 or 0")
    return _VERDICTS.get(word)


def content(cells: dict[str, Any], spelling: Spelling, times: Iterable[str]) -> str:
    """A row apart from how it was saved: column order, header case, and the spelling of dates and numbers."""
    values = {
        plain(column): _unspelled(json_text(cell).strip())
        for column, cell in cells.items()
        if cell is not None
    }
    for column in times:
        values[plain(column)] = str(spelling.value("started_at", cells.get(column)))
    return json.dumps(sorted(item for item in values.items() if item[1]))


def _unspelled(text: str) -> str:
    if len(text) > 40:
        return text
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"(?<=\d),(?=\d+$)", ".", text)


def _label(field: str, cell: Any) -> Any:
    """The value of a field that is no text, number or time, and so is spelled alike in every file."""
    if field == "http_status":
        return status if (status := _http_status(cell)) >= 400 else None
    if field == "error":
        return _error(cell)
    if field == "usage":
        return structure(cell)
    if field in _NESTED:
        return _nested(cell)
    # A tag may well be "NA" or "none". A session of that name would join unrelated calls.
    if not field.startswith(TAG_PREFIX) and _is_unknown(cell):
        return None
    if field in ("user_id", "user_id_hash"):
        # A column of whole numbers that has a gap is saved as floats.
        user = re.sub(r"^(\d+)\.0$", r"\1", json_text(cell).strip())
        return user_hash(user) if field == "user_id" else as_user_hash(user)
    return _word(cell) if field == "operation" else json_text(cell).strip() or None


def _is_count(field: str) -> bool:
    return field.endswith("_tokens")


def _word(cell: Any) -> str:
    return str(cell).strip().lower()


def _is_unknown(cell: Any) -> bool:
    word = _word(cell)
    return word in _UNKNOWN or _SPREADSHEET_ERROR.fullmatch(word) is not None


def _http_status(cell: Any) -> int:
    """0 for a cell that is none."""
    return int(match[1]) if (match := _HTTP_STATUS.fullmatch(_answer(cell))) else 0


def _error(cell: Any) -> str | None:
    """The column may hold a message, a flag, a word for the outcome or an HTTP status."""
    word = _answer(cell)
    is_unknown = word in _UNKNOWN or (_is_unknown(cell) and not word.startswith("err:"))
    is_success = word in _NO_ERROR or re.fullmatch(
        r"(http\S* )?2\d\d( (ok|created|accepted|no content))?", word
    )
    return None if is_unknown or is_success else json_text(cell).strip()


def _answer(cell: Any) -> str:
    """A typed word without its full stop, quotation marks or emoji style, and 1.0 as 1."""
    word = unicodedata.normalize("NFKC", _word(cell))
    return re.sub(r"[.,]0+$", "", word.strip(".!'\"‘’“”\ufe0f") or word)


def _nested(cell: Any) -> Any:
    if not isinstance(cell := structure(cell), str):
        return cell
    try:
        return None if _is_unknown(cell) else json.loads(cell)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON; leave the column out with --map FIELD=") from None
