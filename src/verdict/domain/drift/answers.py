"""What can be told of an answer without a model: its phrases, its form, its language and its tools."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct

from verdict.domain.drift.frame import Ints, Mask, distinct
from verdict.domain.traces.languages import language_of
from verdict.domain.traces.messages import latest_user_message, message_text
from verdict.domain.traces.model import Trace, unit_of

Aspect = Literal["language", "tool", "length", "form", "key", "whole", "opening", "ending", "phrase"]

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han have no spaces, so each of their characters is a token.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# `\w` leaves out accents and the vowel signs of Hebrew, Arabic and the Indic scripts.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = rf"(?:[^\W{_UNSPACED}]+|[{_MARKS}]+)+"
_TOKEN = re.compile(rf"<[A-Z_]+>|\d+(?:[.,]\d+)+|{_WORD}(?:['’]{_WORD})?|\S")
# Dates and times differ between any two periods. Looking at the first character alone makes the search far quicker.
_MOMENT = re.compile(
    r"(?=[\dADFJMNOSTW])"
    r"(?:\d{1,4}[-/年]\d\d?[-/月]\d{1,4}(?:T[\d:.]+Z?)?|\d\d?:\d\d(?::\d\d)?|\d\d?月\d\d?日"
    r"|(?:\d\d?(?:st|nd|rd|th)? )?\b(?:January|February|March|April|May(?= \d)|June|July|August|September|October"
    r"|November|December|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)\b(?: \d\d?(?:st|nd|rd|th)?\b)?)"
)
# No phrase holds these, but for the first two at its edges.
_START, _END, _GAP = "\x02", "\x03", "\x00"
_CONTROL = str.maketrans(dict.fromkeys((_START, _END, _GAP), " "))
# Of a long answer, the start and the end are read.
_HEAD, _TAIL = 600, 200
_CHARACTERS_A_TOKEN = 8
_BITS = 21
# In characters.
_LONGEST_PHRASE = 90
_MOST_PLACES = 8
# A phrase is lengthened while this share of its answers go on in the same way.
_GO_ON_ALIKE = 0.85

_FORMS = {
    "use bullet points": re.compile(r"^ *[-*•] +\S", re.MULTILINE),
    "use numbered lists": re.compile(r"^ *\d\d?[.)] +\S", re.MULTILINE),
    "use headings": re.compile(r"^#{1,6} +\S", re.MULTILINE),
    "use tables": re.compile(r"^ *\|? *:?-{3,}:? *\|", re.MULTILINE),
    "use bold text": re.compile(r"\*\*[^*\n]+\*\*"),
    "use code blocks": re.compile(r"^ {0,3}(?:```|~~~)", re.MULTILINE),
    "use emoji": re.compile("[\U0001f300-\U0001faff\u2600-\u27bf]"),
    "have links": re.compile(r"https?://"),
}
_LENGTHS = (20, 100, 300, 1000, 3000)
_FENCED = re.compile(r"```[\w+-]*(.*)```", re.DOTALL)
_DEEPEST_KEY = 3
_MOST_KEYS = 200


class AnswerText(Struct, frozen=True):
    """Answers of one `unit` are related. Only those of the same `step` are compared.

    Where steps have no names, `prompt` tells them apart. It is anything that names the system prompt.
    """

    trace_id: str
    question: str
    text: str
    tools: tuple[str, ...] = ()
    unit: str = ""
    step: tuple[str | None, ...] = ()
    prompt: str | None = None

    @classmethod
    def of(cls, trace: Trace) -> Self:
        messages = trace.raw_messages or []
        asked = latest_user_message(messages)
        step = trace.step or trace.tags.get("step")
        return cls(
            trace.trace_id,
            (trace.prompt_redacted or "") if asked is None else message_text(messages[asked]),
            trace.response_redacted or "",
            tuple(call.name for call in trace.tool_calls),
            unit_of(trace),
            (trace.service_name, step),
            None if step else trace.prompt_version or trace.system_prompt_fingerprint,
        )


class Trait(NamedTuple):
    """Something that an answer has or lacks. Its wording has `tokens`, and `text` as answers write them."""

    aspect: Aspect
    text: str
    tokens: tuple[str, ...] = ()


def tokens_of(text: str) -> list[str]:
    """Words and signs in lower case, between marks for the start and the end."""
    reach = _HEAD * _CHARACTERS_A_TOKEN, _TAIL * _CHARACTERS_A_TOKEN
    if len(text) > sum(reach):
        text = f"{text[: reach[0]]} 0:00 {text[-reach[1] :]}"
    found = _TOKEN.findall(_MOMENT.sub(_GAP, text.translate(_CONTROL)).lower())
    if len(found) > _HEAD + _TAIL:
        found[_HEAD:-_TAIL] = [_GAP]
    return [_START, *found, _END]


def bare(phrase: Sequence[str]) -> tuple[str, ...]:
    return tuple(token for token in phrase if token not in (_START, _END))


def written(phrase: Sequence[str]) -> re.Pattern[str]:
    """Finds the phrase in an answer's own text."""
    words = r"\s*".join(map(re.escape, bare(phrase)))
    edge = r"(?<![a-z0-9])" if bare(phrase)[0].isalnum() and bare(phrase)[0].isascii() else ""
    return re.compile(edge + words + (r"\s*\Z" if phrase[-1] == _END else ""), re.IGNORECASE)


class Traits:
    """The traits of many answers, numbered: the answer `rows[i]` has the trait `columns[i]`.

    They include every run of up to three tokens. Those are millions, so each is packed into one number.
    """

    def __init__(self, answers: Sequence[AnswerText]) -> None:
        self._texts = [each.text for each in answers]
        # Each answer's tokens, with a space on both sides of each.
        self._spaced: list[str] = []
        numbers: dict[str | Trait, int] = {_GAP: 0}
        keys = []
        for answer in answers:
            tokens, traits = _read(answer)
            self._spaced.append(_spaced(tokens))
            one, own = (
                np.array([numbers.setdefault(each, len(numbers)) for each in part], np.int64)
                for part in (tokens, traits)
            )
            two = np.where((one[:-1] > 0) & (one[1:] > 0), one[:-1] << _BITS | one[1:], 0)
            three = np.where((two[:-1] > 0) & (one[2:] > 0), two[:-1] << _BITS | one[2:], 0)
            keys.append(distinct(np.concatenate((own, one, two, three))))
        self._names = list(numbers)
        self._keys, self.columns = np.unique(np.concatenate(keys), return_inverse=True)
        self.rows: Ints = np.repeat(np.arange(len(answers)), list(map(len, keys)))
        self.is_wording = np.array([isinstance(each, str) for each in self._names])[self._keys % 2**_BITS]

    def holders(self, column: int) -> Mask:
        return np.bincount(self.rows[self.columns == column], minlength=len(self._texts)) > 0

    def trait(self, column: int, among: Mask) -> tuple[Trait, Mask] | None:
        """The trait and the answers that have it, or None if it is only punctuation.

        A phrase is lengthened by the words that nearly all of the answers `among` them have beside it.
        """
        key, held = int(self._keys[column]), self.holders(column)
        parts = [self._names[at] for shift in (2, 1, 0) if (at := (key >> shift * _BITS) % 2**_BITS)]
        if parts and isinstance(parts[0], Trait):
            return parts[0], held
        rows = np.flatnonzero(held & among).tolist()
        phrase = _grown(tuple(map(str, parts)), [self._spaced[row] for row in rows[:100]]) if parts else ()
        if not any(map(str.isalnum, "".join(phrase))):
            return None
        wanted = _spaced(phrase)
        held[held] = [wanted in self._spaced[row] for row in np.flatnonzero(held)]
        found = (written(phrase).search(self._texts[row]) for row in rows[:20])
        spellings = Counter(" ".join(match[0].split()) for match in found if match)
        edges = phrase[0] == _START, phrase[-1] == _END
        aspect: Aspect = (
            "whole" if all(edges) else "opening" if edges[0] else "ending" if edges[1] else "phrase"
        )
        text = max(spellings, key=spellings.__getitem__, default=" ".join(bare(phrase)))
        return Trait(aspect, text, phrase), held


def _spaced(tokens: Sequence[str]) -> str:
    return f" {' '.join(tokens)} "


def _grown(phrase: tuple[str, ...], answers: list[str]) -> tuple[str, ...]:
    for leftward in (True, False):
        while answers and phrase[0 if leftward else -1] not in (_START, _END):
            counts: Counter[str] = Counter()
            wanted = _spaced(phrase)
            for answer in answers:
                pieces = answer.split(wanted, _MOST_PLACES)
                ends = [each.rpartition(" ")[2] for each in pieces[:-1]]
                counts.update(
                    dict.fromkeys(ends if leftward else (each.partition(" ")[0] for each in pieces[1:]), 1)
                )
            token, times = counts.most_common(1)[0]
            if token in ("", _GAP) or times < _GO_ON_ALIKE * len(answers) or len(wanted) > _LONGEST_PHRASE:
                break
            phrase = (token, *phrase) if leftward else (*phrase, token)
    # The full stop of the sentence before is no part of it.
    while phrase and phrase[0] in ".,;:!?。，、！？":
        phrase = phrase[1:]
    return phrase


def _read(answer: AnswerText) -> tuple[list[str], list[Trait]]:
    text = answer.text.strip()
    traits = [Trait("tool", name) for name in answer.tools]
    if not text:
        return [], traits
    traits += [
        Trait("length", f"are under {most:,} characters long") for most in _LENGTHS if len(text) < most
    ]
    traits += [Trait("length", f"are over {most:,} characters long") for most in _LENGTHS if len(text) > most]
    traits += [Trait("form", name) for name, form in _FORMS.items() if form.search(text)]
    if (value := _json(text)) is None:
        tokens = tokens_of(text)
    else:
        fields = list(islice(_fields(value, ()), _MOST_KEYS))
        traits += [Trait("form", "are JSON"), *(Trait("key", ".".join(path)) for path, _ in fields if path)]
        # Its keys are traits already, so only its values are wording.
        text = " 0:00 ".join(["", *(each for _, each in fields if isinstance(each, str)), ""])
        tokens = tokens_of(text)
    if language := language_of(text):
        traits.append(Trait("language", language))
    return tokens, traits


def _json(text: str) -> Any:
    body = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
    try:
        return msgspec.json.decode(body) if body.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _fields(value: Any, path: tuple[str, ...], depth: int = 0) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield path, value
    if isinstance(value, dict) and len(path) < _DEEPEST_KEY:
        for key, each in value.items():
            yield from _fields(each, (*path, key[:80]), depth + 1)
    elif isinstance(value, list) and depth < 2 * _DEEPEST_KEY:
        for each in value[:10]:
            yield from _fields(each, path, depth + 1)
