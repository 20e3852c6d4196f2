"""Numbers as spreadsheets and locales write them."""

import re
import unicodedata
from collections import Counter

from verdict.domain.errors import InputError
from verdict.domain.table_options import Decimal


def _number(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+"
    return re.compile(rf"[+-]?(?=.*\d)(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?", re.ASCII)


_SPELLINGS: dict[Decimal, re.Pattern[str]] = {"point": _number(".", ","), "comma": _number(",", ".")}
_TO_PLAIN = {"point": str.maketrans("", "", ", '’"), "comma": str.maketrans(",", ".", ". '’")}
_UNITS = {
    "latency_ms": re.compile(r" ?ms$"),
    "time_to_first_token_ms": re.compile(r" ?ms$"),
    "latency_s": re.compile(r" ?(s|secs?|seconds?)$"),
    "cost_usd": re.compile(r"(?i)^((US)?\$|USD) ?| ?(\$( ?US)?|USD)$"),
}
_SHORTENED = re.compile(r"\d([.,]\d{1,5})?E\+\d{2,3}")
ROUNDED = "was rounded by a spreadsheet; import the original file, or format the column as text"


def is_rounded(cell: object) -> bool:
    """Whether it is a long ID or a Unix time of which a spreadsheet saved six digits."""
    return isinstance(cell, str) and _SHORTENED.fullmatch(cell.strip()) is not None


def bare(field: str, cell: str) -> str:
    """The cell without the unit that its field has anyway."""
    text = unicodedata.normalize("NFKC", cell).strip()
    return _UNITS[field].sub("", text) if field in _UNITS else text


def parse_number(text: str, decimal: Decimal) -> float:
    if not _SPELLINGS[decimal].fullmatch(text):
        raise ValueError(f"is not a number with a decimal {decimal}")
    return float(text.translate(_TO_PLAIN[decimal]))


class DecimalSurvey:
    """Learns a file's decimal mark from the cells that can be read in only one way."""

    def __init__(self) -> None:
        self._votes: Counter[Decimal] = Counter()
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

    def settled(self, may_group_with_dots: bool) -> Decimal:
        """Programs write 1.234 for a fraction, so it is in doubt only in a file that hints at another locale."""
        doubt = self._doubt or (self._dotted if may_group_with_dots else None)
        if doubt and len(self._votes) != 1:
            raise InputError(
                f"{doubt} could have a decimal mark or a thousands mark. "
                "Say which decimal mark the file uses with --decimal point or --decimal comma"
            )
        return "comma" if self._votes["comma"] > self._votes["point"] else "point"
