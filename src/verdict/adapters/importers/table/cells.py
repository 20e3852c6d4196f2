"""Reading a table's cells: times and numbers as spreadsheets, programs and locales write them."""

import ast
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any

from dateutil import parser
from msgspec import Struct

from verdict.adapters.importers.table.columns import Layout, listed_columns, plain
from verdict.adapters.importers.table.rows import TableRow
from verdict.adapters.values import as_user_hash, parsed, user_hash
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import DateOrder, DecimalMark, TableOptions
from verdict.domain.ingest.records import Skip
from verdict.domain.traces.filters import NUMBER_FIELDS, TAG_PREFIX, TIME_FIELDS
from verdict.domain.values import Verdict, as_utc, from_micros, json_text

_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)")
_DAY_MONTH_YEAR = {"day-first": (1, 3, 4), "month-first": (3, 1, 4), "year-first": (4, 3, 1)}
_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d{1,2})?")
# A later year is of another calendar, as 2569 is in Thailand.
_YEARS = range(1970, 2200)
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
# Two defaults that differ in every part show whether the text gave a whole date.
_DEFAULTS = datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02")
_TO_PLAIN = {"point": str.maketrans("", "", ", '’"), "comma": str.maketrans(",", ".", ". '’")}
_UNITS = {
    "latency_ms": re.compile(r" ?ms$"),
    "time_to_first_token_ms": re.compile(r" ?ms$"),
    "latency_s": re.compile(r" ?(s|secs?|seconds?)$"),
    "cost_usd": re.compile(r"(?i)^((US)?\$|USD) ?| ?(\$( ?US)?|USD)$"),
}
_SHORTENED = re.compile(r"\d([.,]\d{1,5})?E\+\d{2,3}")
ROUNDED = "was rounded by a spreadsheet; import the original file, or format the column as text"

QUOTED_CHARACTERS = 32
_NUMBERS = (*NUMBER_FIELDS, "latency_s")
_NESTED = ("raw_messages", "tags", "tool_calls", "tool_definitions", "model_settings")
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
# These say when and whose a call is, and nothing about its content.
_PLACING = ("started_at", "time_of_day", "trace_id", "tenant_id")
_VERDICTS = {
    **dict.fromkeys(f"{_TRUE} pass passed y t correct ✓ ✔ ✅ 👍".split(), Verdict.PASS),
    **dict.fromkeys(f"{_FALSE} fail failed n f incorrect ✗ ✘ ❌ 👎".split(), Verdict.FAIL),
    "unclear": Verdict.UNCLEAR,
}


def structure(cell: Any) -> Any:
    """The list or object in a cell, or else the cell itself. Python source is parsed, and never run."""
    if not isinstance(cell, str) or not cell.startswith(("[{'", "{'", "['")):
        return cell
    try:
        return _literal(ast.parse(cell, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, MemoryError):
        return parsed(cell)


def _literal(node: ast.expr) -> Any:
    """As `ast.literal_eval`, but a value that is no literal, such as a time, costs only itself."""
    if isinstance(node, ast.List):
        return [_literal(each) for each in node.elts]
    if isinstance(node, ast.Dict):
        return {
            str(_literal(key)): _literal(value)
            for key, value in zip(node.keys, node.values, strict=True)
            if key
        }
    return None if isinstance(node, ast.Call | ast.Name) else ast.literal_eval(node)


@lru_cache(maxsize=1024)
def parse_time(text: str, order: DateOrder, zone: tzinfo) -> datetime:
    """Reads a time. `zone` applies to one that names none."""
    try:
        moment = (
            _counted(text) if _NUMBER.fullmatch(text) and not _is_compact(text) else _spelled(text, order)
        )
        if moment.year not in _YEARS:
            raise ValueError(text)
        return as_utc(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    except (ValueError, ArithmeticError):
        raise ValueError("is not a date that can be read; 2026-01-31 09:15:00+01:00 always can") from None


def _is_compact(text: str) -> bool:
    return text.isdigit() and len(text) in (8, 14)


def _counted(text: str) -> datetime:
    """Reads a number as spreadsheet days, or as Unix time in any unit. Their plausible ranges do not overlap."""
    number = Decimal(text.replace(",", "."))
    if 30_000 < number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for per_second in (1, 10**3, 10**6, 10**9):
        if 5 * 10**8 < number / per_second < 5 * 10**9:
            return from_micros(int(number * 10**6 / per_second))
    raise ValueError(text)


def _spelled(text: str, order: DateOrder) -> datetime:
    with suppress(ValueError):
        if not text.isdigit():
            return datetime.fromisoformat(text)
    if match := _YEAR_LAST.match(text):
        day, month, year = (match[group] for group in _DAY_MONTH_YEAR[order])
        year = year if len(year) == 4 else f"20{year}"
        datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}")
        text = f"{year}-{month}-{day}{text[match.end() :]}"
    # dateutil reads GMT+2 as two hours behind, which is not what people mean.
    text = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)$", "", text[:100])
    first, second = (parser.parse(text, default=default, tzinfos=_offset) for default in _DEFAULTS)
    if first != second:
        raise ValueError(text)
    return first


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} names more than one zone")
    return offset


class DateOrderSurvey:
    """Learns whether 01/02/2026 starts with the day from the dates that can be read in only one way."""

    def __init__(self) -> None:
        self._proofs: dict[DateOrder, str] = {}
        self._doubt: str | None = None
        self.is_dotted = False
        self._short_ends: set[tuple[int, int]] = set()

    def see(self, text: str, where: str) -> None:
        if not (match := _YEAR_LAST.match(text)):
            return
        first, second, example = int(match[1]), int(match[3]), f"{match[0]} ({where})"
        self.is_dotted |= match[2] == "."
        if len(match[4]) == 2:
            self._short_ends.add((first, int(match[4])))
        if 31 >= first > 12 >= second:
            self._proofs.setdefault("day-first", example)
        elif 31 >= second > 12 >= first:
            self._proofs.setdefault("month-first", example)
        elif first != second and first <= 12 and match[2] != "." and not self._doubt:
            self._doubt = example  # no locale writes month.day.year

    def settled(self) -> DateOrder:
        remedy = "Say which with --date-order day-first or --date-order month-first"
        if len(self._proofs) > 1:
            raise InputError(
                f"{' and '.join(self._proofs.values())} put day and month in opposite orders. {remedy}"
            )
        if self._may_start_with_year():
            raise InputError(
                f"{self._proofs['day-first']} could start with the day or with the year. "
                "Say which with --date-order day-first or --date-order year-first"
            )
        if not self._proofs and self._doubt:
            raise InputError(f"{self._doubt} could start with the day or with the month. {remedy}")
        return next(iter(self._proofs), "day-first")

    def _may_start_with_year(self) -> bool:
        """Whether dates may start with the year.

        26/12/01 does, unless the calls are from 2001. So do those of a file whose first numbers vary the least.
        """
        firsts, lasts = ({ends[at] for ends in self._short_ends} for at in (0, 1))
        could = "day-first" in self._proofs and min(firsts, default=0) >= 20 and max(lasts) <= 31
        return could and (min(lasts) < 20 or len(firsts) < len(lasts))


def _number(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+"
    return re.compile(rf"[+-]?(?=.*\d)(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?", re.ASCII)


_SPELLINGS: dict[DecimalMark, re.Pattern[str]] = {"point": _number(".", ","), "comma": _number(",", ".")}


def is_rounded(cell: object) -> bool:
    """Whether it is a long ID or a Unix time of which a spreadsheet saved six digits."""
    return isinstance(cell, str) and _SHORTENED.fullmatch(cell.strip()) is not None


def bare(field: str, cell: str) -> str:
    """The cell without the unit that its field has anyway."""
    text = unicodedata.normalize("NFKC", cell).strip()
    return _UNITS[field].sub("", text) if field in _UNITS else text


def parse_number(text: str, decimal: DecimalMark) -> float:
    if not _SPELLINGS[decimal].fullmatch(text):
        raise ValueError(f"is not a number with a decimal {decimal}")
    return float(text.translate(_TO_PLAIN[decimal]))


class DecimalSurvey:
    """Learns a file's decimal mark from the cells that can be read in only one way."""

    def __init__(self) -> None:
        self._votes: Counter[DecimalMark] = Counter()
        self._doubt: str | None = None
        self._dotted: str | None = None

    def see(self, text: str, whole: bool, where: str) -> None:
        if "." not in text and "," not in text:
            return
        readings = [decimal for decimal, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]
        if whole:
            readings = [decimal for decimal in readings if parse_number(text, decimal).is_integer()]
        if len(readings) == 1:
            self._votes[readings[0]] += 1
        elif readings and ("," in text or whole):
            self._doubt = self._doubt or f"{text} ({where})"
        elif readings:
            self._dotted = self._dotted or f"{text} ({where})"

    def settled(self, may_group_with_dots: bool) -> DecimalMark:
        """The file's decimal mark. 1.234 is taken for a fraction unless something hints at another locale."""
        doubt = self._doubt or (self._dotted if may_group_with_dots else None)
        if doubt and len(self._votes) != 1:
            raise InputError(
                f"{doubt} could have a decimal mark or a thousands mark. "
                "Say which decimal mark the file uses with --decimal point or --decimal comma"
            )
        return "comma" if self._votes["comma"] > self._votes["point"] else "point"


class Spelling(Struct, frozen=True):
    """How one file writes its numbers and dates."""

    decimal: DecimalMark
    date_order: DateOrder
    zone: tzinfo

    def time(self, cell: Any) -> datetime:
        return parse_time(bare("", str(cell)), self.date_order, self.zone)

    def value(self, field: str, cell: Any) -> Any:
        """Reads a cell, or gives None if unknown. Raises ValueError, with the end of a sentence about the cell."""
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
        if type(cell) in (int, float, Decimal) or (type(cell) is str and cell.isdecimal()):
            number = float(str(cell))  # by way of text, so that a huge integer is infinite and no error
        else:
            number = parse_number(bare(field, str(cell)), self.decimal)
        if math.isinf(number):
            raise ValueError("is not a finite number")
        if _is_count(field) and number % 1 != 0:
            raise ValueError("is not a whole number")
        return int(number) if _is_count(field) else number


def survey(
    rows: Iterable[TableRow | Skip],
    layout: Layout,
    delimiter: str | None,
    options: TableOptions,
    zone: tzinfo,
) -> Spelling:
    """Learns a file's spelling from all its rows, so that an ambiguity stops the import before anything is stored."""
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
            f"--map response=COLUMN or any other --map FIELD=COLUMN, and scores with --score NAME=COLUMN.{unread}"
        )
    return Spelling(decimal, date_order, zone)


def about_cell(column: str, cell: Any, error: ValueError) -> str:
    """What is wrong with a cell, which is quoted if it is too short to be conversation."""
    quoted = f" ({str(cell)!r})" if len(str(cell)) <= QUOTED_CHARACTERS else ""
    return f"{column}{quoted} {error}"


def verdict(cell: Any) -> Verdict | None:
    word = _answer(cell)
    if word not in _VERDICTS and word not in _UNKNOWN and not _is_unknown(cell):
        raise ValueError("is not pass or fail, true or false, yes or no, or 1 or 0")
    return _VERDICTS.get(word)


def content(cells: dict[str, Any], spelling: Spelling, times: Iterable[str]) -> str:
    """A row's content, whatever its column order, header case, and spelling of dates and numbers."""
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
    if "," in text:
        return re.sub(r"(?<=\d),(?=\d+$)", ".", text)
    return text.lower() if text.lower() in ("true", "false") else text


def _label(field: str, cell: Any) -> Any:
    """The value of a field that is no text, number or time, and so is spelled alike in every file."""
    if field == "http_status":
        return status if (status := _http_status(cell)) >= 400 else None
    if field == "error":
        return _error(cell)
    if field == "usage":
        return structure(cell)
    if field == "response_format":
        return None if _is_unknown(cell) else parsed(structure(cell))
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
    """The HTTP status in a cell, or 0."""
    return int(match[1]) if (match := _HTTP_STATUS.fullmatch(_answer(cell))) else 0


def _error(cell: Any) -> str | None:
    """Reads an error column, which may hold a message, a flag, a word for the outcome or an HTTP status."""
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
