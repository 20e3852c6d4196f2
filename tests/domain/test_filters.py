from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verdict.domain.errors import InputError
from verdict.domain.filters import Filter, Term, parse_filter, term_text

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


@given(text, text)
def test_a_written_term_parses_back(key, value):
    assert parse_filter(term_text(f"tags.{key}", value)).terms == (Term(f"tags.{key}", "=", (value,)),)


@given(
    st.lists(
        st.sampled_from(["model", "started_at", "tags.", "judge.", "null", *'=!<>|"\\ 1é\0', "2026-12-01"])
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
        ("a " * 51, "at most 50"),
        ("a" * 9000, "at most 8,192"),
    ],
)
def test_a_bad_filter_says_what_is_wrong(written, message):
    with pytest.raises(InputError, match=message):
        parse_filter(written)
