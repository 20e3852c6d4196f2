from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verdict.domain.errors import InputError
from verdict.domain.traces.filters import (
    Filter,
    Term,
    filter_pieces,
    parse_filter,
    term_text,
    with_operators_quoted,
)

text = st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"]), max_size=20)


def test_terms_and_words():
    assert parse_filter(
        'request_model=openai/gpt-4 latency_ms > 2e3 refund "not yet" tags.a!="x y"|null'
    ) == Filter(
        (
            Term("request_model", "=", ("openai/gpt-4",)),
            Term("latency_ms", ">", (2000,)),
            Term("tags.a", "!=", ("x y", None)),
        ),
        ("refund", "not yet"),
    )


@pytest.mark.parametrize(
    ("written", "plainly"),
    [
        ("NOT refund", "-refund"),
        ("!refund", "-refund"),
        ("–refund −invoice", "-refund -invoice"),
        ("NOT -refund", "refund"),
        ("a AND b && c", "a b c"),
        ("a || b | c", "a OR b OR c"),
        ('a|"b c"', 'a OR "b c"'),
        ("release:r42", "tags.release=r42"),
        ('tags.team:"a b"|c', 'tags.team="a b"|c'),
        ("model:llama3:8b", "model=llama3:8b"),
        ("started_at:>=2026-12-01T10:00Z", "started_at>=2026-12-01T10:00Z"),
        ("-model:a", "model!=a"),
        ("NOT model!=a", "model=a"),
        ("model=a OR model:b", "model=a|b"),
    ],
)
def test_common_spellings_mean_the_same(written, plainly):
    assert parse_filter(written) == parse_filter(plainly)
    assert parse_filter(" ".join(filter_pieces(written))) == parse_filter(plainly)


@pytest.mark.parametrize(
    "word",
    [
        "-5",
        "--force",
        "e-mail",
        "https://a.example/b?c=d",
        "12:30",
        "std::map",
        "C:\\tmp",
        "Error:",
        "f(x)",
        "(or)",
    ],
)
def test_what_only_looks_like_an_operator_is_searched_for(word):
    assert parse_filter(word) == Filter(searches=(word,))


def test_signs_in_values_and_quotes_are_text():
    assert parse_filter('temperature>-1 tags.a:b=-c model=OR "-a OR b:c"') == Filter(
        (Term("temperature", ">", (-1,)), Term("tags.a:b", "=", ("-c",)), Term("model", "=", ("OR",))),
        ("-a OR b:c",),
    )


def test_an_earlier_filter_keeps_its_meaning():
    earlier = 'model = a|b -refund NOT a OR b:c (d* "e OR f" tags.x=-y'
    assert parse_filter(with_operators_quoted(earlier)) == Filter(
        (Term("model", "=", ("a", "b")), Term("tags.x", "=", ("-y",))),
        ("-refund", "NOT", "a", "OR", "b:c", "(d*", "e OR f"),
    )


@given(text, text)
def test_a_written_term_parses_back(key, value):
    assert parse_filter(term_text(f"tags.{key}", value)).terms == (Term(f"tags.{key}", "=", (value,)),)


@given(
    st.lists(
        st.sampled_from(
            [
                "model",
                "started_at",
                "tags.",
                "judge.",
                "null",
                " OR ",
                " NOT ",
                *'=!<>|"\\ 1é\0-:(*',
                "2026-12-01",
            ]
        )
    )
)
def test_any_text_is_a_filter_or_an_input_error(pieces):
    with suppress(InputError):
        assert isinstance(parse_filter("".join(pieces)), Filter)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("modle=x", "Did you mean model"),
        ("region=eu", "tags.region"),
        ("latency_ms>slow", "needs a number"),
        ("latency_ms>nan", "needs a number"),
        ("model>a", "= and != only"),
        ("model=", "needs a value"),
        ("started_at>01/02/2026", "like 2026-12-01"),
        ("truncated=maybe", "true, false"),
        ('"open', "never closed"),
        ("%%", "letters and digits"),
        ("customer:acme", "Did you mean tags.customer=acme"),
        ("model: gpt-4o", "model=VALUE"),
        ("-latency_ms>5", "Write latency_ms<=5"),
        ("refund OR", "after it"),
        ("OR refund", "on each side"),
        ("a AND OR b", "on each side"),
        ("refund OR model=a", "OR joins words"),
        ("a OR -b", "OR joins words"),
        ("NOT (a OR b)", "no brackets"),
        ("-(a b)", "no brackets"),
        ("(model=a)", "no brackets"),
        ("refund*", "no wildcard"),
        ("a OR " * 50 + "a", "at most 50"),
        ("a " * 51, "at most 50"),
        ("a" * 9000, "at most 8,192"),
    ],
)
def test_a_bad_filter_says_what_is_wrong(written, message):
    with pytest.raises(InputError, match=message):
        parse_filter(written)
