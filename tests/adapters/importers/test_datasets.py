"""Reading a dataset's file."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verdict.domain.errors import InputError
from verdict.entrypoints.replays import read_upload


def prompts(content):
    return [each.raw_messages[-1]["content"] for each in read_upload(content.encode(), "set")]


@pytest.mark.parametrize(
    "content",
    [
        "prompt,expected,max_tokens\nRain?,no,10\nTotal,,10\n",
        "prompt;max_tokens;cost\r\n;tokens;$\r\nRain?;10;0,5\r\nGrand total:;10;0,5 USD\r\n",
        "prompt,points\n(text),-\nRain?,1\nAverage,1.0\n",
        "case,prompt,points\n1,Rain?,1\nTotal,,1\n",
        "prompt\nRain?\nTotal\n",
    ],
)
def test_totals_and_units_are_not_prompts(content):
    assert prompts(content) == ["Rain?"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("prompt,expected\nAverage,A definition\n", ["Average"]),
        ("kind,prompt,expected\nSum,2+2,4\n", ["2+2"]),
        ("prompt\ntokens\nTotal of 2 and 3?\n", ["tokens", "Total of 2 and 3?"]),
        ('{"prompt": "Total"}\n', ["Total"]),
    ],
)
def test_a_prompt_may_be_such_a_word(content, expected):
    assert prompts(content) == expected


def test_a_key_added_to_a_later_line_of_an_export_is_kept():
    asked = {
        "raw_messages": [{"role": "user", "content": "Rain?"}],
        "response_format": {"type": "json_object"},
    }
    line = {"started_at": "2026-03-01T00:00:00Z", "request_model": "gpt-4o", "tags": {"team": "a"}, **asked}
    lines = [line | {"trace_id": "a"}, line | {"trace_id": "b", "expected": "no"}]
    first, second = read_upload("\n".join(map(json.dumps, lines)).encode(), "set")
    assert (first.tags.get("expected"), second.tags["expected"], second.tags["team"]) == (None, "no", "a")
    assert {name: getattr(second, name) for name in asked} == asked


NAMES = st.sampled_from(
    [
        *("prompt", "messages", "system", "tools", "model", "temperature", "max_tokens", "response", "tags"),
        *("response_format", "role", "content", "trace_id", "started_at", "raw_messages", "expected"),
    ]
)
WORDS = st.sampled_from(["", "user", "assistant", "Total", "1,5", "[]", "[1]", "{}", '"']) | st.text(
    max_size=8
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
ROWS = st.builds(dict.__or__, st.just({"prompt": "Rain?"}), st.dictionaries(NAMES, VALUES, max_size=3))
JSON_LINES = st.lists(ROWS, max_size=3).map(lambda rows: "\n".join(map(json.dumps, rows)))
SHEETS = st.builds(
    lambda name, rows: "\n".join(map(",".join, [("prompt", name), *rows])),
    NAMES,
    st.lists(st.tuples(WORDS, WORDS), max_size=3),
)


@settings(max_examples=150)
@given(st.binary(max_size=40) | (JSON_LINES | SHEETS).map(str.encode))
def test_any_file_gives_calls_or_an_error_that_names_it(content):
    try:
        outcome = read_upload(content, "my.set")
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith("my.set") if isinstance(outcome, str) else len(outcome) > 0
