"""A template is the text that some prompts share, with a slot wherever they differ.

A slot is one private-use character, which also records the size of the largest value that it was seen to hold.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import msgspec

from verdict.domain.traces.messages import is_system_message, prompt_text
from verdict.domain.traces.model import Trace

SHOWN_SLOT = "{…}"
# What follows this in a prompt's text is the call's tools and settings, one to a line.
SETTINGS = "\n\x1e\n"
TOOL = "tool: "
_BASIC_SETTINGS = re.compile(r"\A(?:\n?(?:max_tokens|temperature): .*)*")
# Of a longer system prompt, the two ends are read.
MAX_CHARACTERS = 200_000

_FIRST_SLOT = 0x100000
SLOT = chr(_FIRST_SLOT)
ANY_SLOT = re.compile("[\U00100000-\U00100fff]")
_NEIGHBOURS = re.compile(rf"{SLOT}(?:[^\w\n{SLOT}]*+{SLOT})+")
_SHOWN_AS_ONE = re.compile(rf"{SLOT}(?:\.?\n[-* ]*{SLOT})*")

# Sizes ascend through a few words, then sentences, then lines.
SENTENCES, LINES, _LARGEST = 6, 0x100, 0xFFF
_STOPS = (". ", "? ", "! ", "。")

_SENTENCE_BREAK = re.compile(r"\n\s*|(?<=[.!?]) +|(?<=[。！？])")
# Chinese and Japanese have no spaces, so each character counts as a word.
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_LETTER = re.compile(rf"[^\W{_IDEOGRAPHS}]")
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W\d_{_IDEOGRAPHS}]+")
_TOKEN = re.compile(rf"[{_IDEOGRAPHS}]|[^\W{_IDEOGRAPHS}]+")
_MOST_ANCHORS_TRIED = 400
_DEEPEST = 60
_SHORT_GAP = 80

_MONTH = r"(?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\b\.?"
_WEEKDAY = (
    r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|(?:Mon|Diens|Donners|Frei|Sams|Sonn)tag"
    r"|Mittwoch|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche|lunes|martes|miércoles|jueves|viernes|sábado|domingo)\b"
)
_DAY = r"\d\d?(?:st|nd|rd|th|er)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{1,3}T\b| UTC)?"
_DATE = re.compile(
    rf"(?<![\d.A-Za-z-])(?:{_WEEKDAY},? )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|{_MONTH} (?:{_DAY}\b(?:,? \d{{4}})?|\d{{4}})|{_DAY}(?: of |[ -]){_MONTH}(?:[, -]+\d{{4}})?"
    rf"|{_DAY}\.? (?:de )?[^\W\d]{{3,10}} (?:de )?20\d\d|\d{{4}}年\d\d?月\d\d?日)(?:(?:T|,? |,? at ){_TIME})?(?<!\.)"
)
# On its own, a weekday or an hour may well be a rule, such as the opening hours.
_NOW = re.compile(
    r"((?i:\b(?:today|now|current(?:ly)?|it is|it's|good|(?:date|time|day|month)(?: is|:)))[^\n.\d]{0,20}?)"
    rf"\b(?:{_WEEKDAY}(?:,? {_TIME})?|{_TIME}|{_MONTH}(?<!\.)|morning|afternoon|evening|20\d\d(?:-\d\d)?\b)"
)


def text_of(trace: Trace) -> str | None:
    """All that a version covers: the system prompt, and then the tools and settings."""
    system = prompt_text(filter(is_system_message, trace.raw_messages or ()))
    if not system:
        return None
    if len(system) > MAX_CHARACTERS:
        system = system[: MAX_CHARACTERS // 2] + system[-MAX_CHARACTERS // 2 :]
    system = system.replace("\x1e", "")
    named = [
        ("max_tokens", trace.max_tokens),
        ("temperature", trace.temperature),
        ("response_format", trace.response_format),
        *sorted((trace.model_settings or {}).items()),
    ]
    lines = [f"{name}: {_json(value)}" for name, value in named if value is not None]
    # Tools come from sets and from servers, in no dependable order.
    lines += sorted(TOOL + _json(each) for each in trace.tool_definitions or ())
    # Even with no lines, so that a slot at the end of the system prompt cannot take in later ones.
    return system + SETTINGS + "\n".join(lines)


def details(text: str) -> str:
    """The end of a text that older SDKs and many sources leave out: its format, further settings and tools."""
    return _BASIC_SETTINGS.sub("", text.partition(SETTINGS)[2])


def shown(template: str) -> tuple[str, str]:
    """The system prompt and the settings, as people read them."""
    system, _, settings = _SHOWN_AS_ONE.sub(SHOWN_SLOT, ANY_SLOT.sub(SLOT, template)).partition(SETTINGS)
    return system, settings


def undated(text: str) -> str:
    """The text with a slot for each date. A date is the same in every call for a day, and is still no edit."""
    return _NOW.sub(rf"\1{SLOT}", _DATE.sub(SLOT, ANY_SLOT.sub(SLOT, text)))


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def sentences(text: str) -> list[str]:
    """The lines of a text, or their sentences where they have several."""
    return [each for each in _SENTENCE_BREAK.split(text) if _TOKEN.search(each) or SLOT in each]


@lru_cache(maxsize=512)
def pieces(template: str) -> tuple[list[str], list[int]]:
    """The fixed texts, and the size of each slot between them."""
    return ANY_SLOT.split(template), [ord(each) - _FIRST_SLOT for each in ANY_SLOT.findall(template)]


def slot_values(fixed: Sequence[str], text: str) -> list[str] | None:
    """What the text has between a template's fixed texts, or None if it lacks one of them."""
    if len(fixed) == 1:
        return [] if text == fixed[0] else None
    at, end = len(fixed[0]), len(text) - len(fixed[-1])
    if at > end or not (text.startswith(fixed[0]) and text.endswith(fixed[-1])):
        return None
    values = []
    for piece in fixed[1:-1]:
        if (found := text.find(piece, at, end)) < 0:
            return None
        values.append(text[at:found])
        at = found + len(piece)
    return [*values, text[at:end]]


def size_of(value: str) -> int:
    if lines := value.count("\n"):
        return min(LINES + lines, _LARGEST)
    if stops := sum(map(value.count, _STOPS)):
        return min(SENTENCES + stops, LINES)
    return min(value.count(" "), SENTENCES)


def example_of(template: str) -> str:
    """A prompt that fills each slot to its size with more slots, to stand for the template's calls."""

    def filled(slot: re.Match[str]) -> str:
        size = ord(slot[0]) - _FIRST_SLOT
        if size > LINES:
            return "\n".join(SLOT * (size - LINES + 1))
        return ". ".join(SLOT * (size - SENTENCES + 1)) if size > SENTENCES else " ".join(SLOT * (size + 1))

    return ANY_SLOT.sub(filled, template)


def sized(template: str, texts: Iterable[str]) -> str:
    """The template with slots that are just large enough for these texts."""
    fixed, sizes = pieces(template)
    for text in texts:
        if values := slot_values(fixed, text):
            sizes = list(map(max, sizes, map(size_of, values)))
    return fixed[0] + "".join(
        chr(_FIRST_SLOT + size) + piece for size, piece in zip(sizes, fixed[1:], strict=True)
    )


def shared_text(texts: Iterable[str]) -> str:
    """The template of some undated texts."""
    systems, marks, settings = zip(*(each.partition(SETTINGS) for each in set(texts)), strict=True)
    system, setting = (_aligned(sorted(set(part)), _DEEPEST) for part in (systems, settings))
    return _NEIGHBOURS.sub(SLOT, system + min(marks) + setting)


def _aligned(texts: list[str], depth: int) -> str:
    """As a patience diff does: takes the common ends, parts the rest at a text that each has once, and repeats."""
    if len(set(texts)) == 1:
        return texts[0]
    head = _common_start(texts)
    texts = [each[len(head) :] for each in texts]
    tail = _common_start([each[::-1] for each in texts])[::-1]
    texts = [each[: len(each) - len(tail)] for each in texts]
    for anchor in _anchors(texts) if depth else ():
        if all(each.count(anchor) == 1 for each in texts):
            before, _, after = zip(*(each.partition(anchor) for each in texts), strict=True)
            return head + _aligned(list(before), depth - 1) + anchor + _aligned(list(after), depth - 1) + tail
    return head + SLOT + tail


def _common_start(texts: list[str]) -> str:
    """The start that all the texts share, cut back so that it does not end inside a word or a number."""
    start = os.path.commonprefix(texts)  # noqa: RUF071
    end = len(start)
    if any(_LETTER.match(each, end) for each in texts):
        while end and _LETTER.match(start, end - 1):
            end -= 1
    return start[:end]


def _anchors(texts: list[str]) -> Iterator[str]:
    """Parts of the shortest text, the surest first: sentences, then pairs of words, then words."""
    text = min(texts, key=len)
    lines = {each.strip(SLOT) for each in sentences(text)}
    sure = (each for each in lines if len(words(each)) > 1 or (words(each) and each.endswith(":")))
    yield from _some(sorted(sure, key=lambda each: (-len(each), each)))
    # With the characters on either side, so that a word is not found inside another.
    tokens = [each.span() for each in _TOKEN.finditer(text)]
    inner = [(start - 1, end + 1) for start, end in tokens if start and end < len(text)]
    yield from _some([text[start:end] for (start, _), (_, end) in pairwise(inner)])
    is_short = max(map(len, texts)) <= _SHORT_GAP
    labels = (text[start:end] for start, end in inner)
    yield from _some([each for each in labels if is_short or each[0] == "\n" or each[-1] in ":>"])
    yield "\n"


def _some(anchors: list[str]) -> list[str]:
    half = _MOST_ANCHORS_TRIED // 2
    return anchors[:half] + anchors[half:][-half:]


def _json(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()
