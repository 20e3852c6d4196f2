"""Seeded text from real writing, with numbers, links, code and JSON. No two texts are alike, so no cache helps."""

import csv
import json
import os
import random
import re
import textwrap
from functools import cache
from pathlib import Path

# Names a file that `collect` wrote, so that every process of a run draws on the same writing.
VARIABLE = "VERDICT_BENCH_TEXT"

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {
                "type": "object",
                "properties": {"order": {"type": "integer", "description": "The number of the order"}},
                "required": ["order"],
            },
        },
    }
    for name, description in (
        ("find_order", "Looks up an order's status, date and total."),
        ("refund_order", "Returns an order's total to the customer."),
    )
]

_SENTENCE_END = re.compile(r"(?<=[a-z][.?!])\s+|\n+")
_NUMBER = re.compile(r"\d{3,6}")
_SHARE_WITH_AN_ADDRESS = 0.1
_SHARE_OF_ADDITIONS = 0.15


def collect(paths, into):
    """Gathers the sentences of CSV, JSON and JSON Lines files. Each path, a file or a folder, is drawn on equally."""
    sources = []
    for path in paths:
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        if not (sentences := _sentences(text for file in files for text in _texts_in(file))):
            raise SystemExit(f"{path} holds no sentences in CSV, JSON or JSON Lines")
        sources.append(sentences)
    into.write_text(json.dumps(sources))
    os.environ[VARIABLE] = str(into)


class Text:
    """One text in ten holds an email address."""

    def __init__(self, seed):
        self._random = random.Random(seed)

    def __call__(self, characters):
        draw, pieces, size = self._random, [], 0
        source = draw.choice(_sources())
        if draw.random() < _SHARE_WITH_AN_ADDRESS:
            pieces.append(f"Write to pat{draw.randrange(10**4)}@example.com.")
        pieces.append(f"Case {draw.randrange(36**4):x}.")
        while size < characters:
            if draw.random() < _SHARE_OF_ADDITIONS:
                piece = draw.choice((self._figures, self._link, self._code, self.json))()
            else:
                first = draw.randrange(len(source))
                piece = _NUMBER.sub(self._other_number, " ".join(source[first : first + draw.randint(1, 3)]))
            pieces.append(piece + draw.choice(("", "", "\n\n")))
            size += len(piece)
        return " ".join(pieces)[:characters]

    def json(self):
        draw = self._random
        order = {"order": draw.randrange(10**7), "status": draw.choice(("paid", "shipped", "refunded"))}
        return json.dumps(order | {"total": round(draw.uniform(1, 900), 2), "placed": self._date()})

    def _figures(self):
        draw = self._random
        return (
            f"Order {draw.randrange(10**7)} of {self._date()} came to ${draw.uniform(1, 5000):,.2f}, "
            f"which is {draw.uniform(0, 40):.1f}% more."
        )

    def _link(self):
        draw = self._random
        return (
            f"See https://example.com/help/articles/{draw.randrange(10**6)}?ref=chat&page={draw.randrange(9)}"
        )

    def _code(self):
        first = self._random.randrange(len(_code_lines()))
        return "\n```python\n" + "\n".join(_code_lines()[first : first + 6]) + "\n```\n"

    def _date(self):
        return f"2026-{self._random.randint(1, 12):02}-{self._random.randint(1, 28):02}"

    def _other_number(self, found):
        return str(self._random.randrange(10 ** (len(found[0]) - 1), 10 ** len(found[0])))


@cache
def _sources():
    """Without files of one's own, the English of Python's reference manual."""
    if path := os.environ.get(VARIABLE):
        return json.loads(Path(path).read_text())
    from pydoc_data.topics import topics

    return [_sentences(" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))]


@cache
def _code_lines():
    return [
        line for module in (csv, random, textwrap) for line in Path(module.__file__).read_text().split("\n")
    ]


def _sentences(texts):
    pieces = (piece.strip() for text in texts for piece in _SENTENCE_END.split(text))
    return [piece for piece in pieces if piece.count(" ") >= 3 and len(piece) < 600]


def _texts_in(file):
    if file.suffix == ".csv":
        with file.open(newline="") as lines:
            return [cell for row in csv.reader(lines) for cell in row]
    if file.suffix == ".jsonl":
        return _strings([json.loads(line) for line in file.read_text().split("\n") if line.strip()])
    return _strings(json.loads(file.read_text())) if file.suffix == ".json" else []


def _strings(value):
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return [text for each in members for text in _strings(each)]
    return [value] if isinstance(value, str) else []
