"""What holds for any input. A second pass uses a new redactor, so that memory cannot answer for it."""

import json
import random

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.planted import SECRETS, SELF_EVIDENT, plant, templates
from verdict.domain.redaction import RedactionPolicy, Redactor

POLICIES = st.sampled_from([RedactionPolicy(), RedactionPolicy("hash", "pepper")])
RANDOM = st.integers(0, 10**6).map(random.Random)
CASES = st.builds(plant, st.sampled_from(templates("secrets.txt") + templates("innocent.txt")), RANDOM)
FRAGMENTS = st.sampled_from(
    [
        "password",
        "token",
        "Bearer ",
        "<SECRET>",
        "<EMAIL:0123456789ab>",
        "\x00",
        "\ud800",
        *"=: \n\"'\\[{@.-1",
    ]
)
TEXTS = st.lists(FRAGMENTS | st.text(max_size=4) | CASES.map(lambda case: case[0]), max_size=5).map("".join)


def nested(leaves, keys=TEXTS):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    )


VALUES = nested(TEXTS | st.integers() | st.floats() | st.booleans() | st.none())
ODD = (
    st.binary() | st.sets(st.integers()) | st.builds(object) | st.decimals() | st.just(5000).map((10).__pow__)
)
ANYTHING = nested(VALUES | ODD, keys=TEXTS | st.integers() | st.floats() | st.none() | st.tuples(st.none()))


def containers(value):
    if isinstance(value, dict | list):
        yield id(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@settings(max_examples=500)
@given(TEXTS, POLICIES)
def test_redacting_a_text_twice_equals_once(text, policy):
    once = Redactor(policy).text(text)
    assert Redactor(policy).text(once) == once


@given(VALUES, POLICIES)
def test_redacting_a_value_twice_equals_once(value, policy):
    once = Redactor(policy).message(value)
    assert Redactor(policy).message(once) == once


@given(VALUES)
def test_the_copy_shares_nothing_and_the_original_is_untouched(value):
    before = repr(value)
    copy = Redactor().value(value)
    assert set(containers(copy)).isdisjoint(containers(value))
    assert repr(value) == before


@given(ANYTHING, POLICIES)
def test_anything_gives_a_value_that_survives_json(value, policy):
    copy = Redactor(policy).message(value)
    encoded = msgspec.json.encode(copy)
    assert msgspec.json.decode(encoded) == copy
    assert b"\\u0000" not in encoded.replace(b"\\\\", b"")


WRAPPERS = st.sampled_from(
    [
        lambda inner, _: [0, inner],
        lambda inner, _: (inner,),
        lambda inner, text: {text: inner},
        lambda inner, _: {json.dumps(inner): None},
        lambda inner, _: json.dumps(inner),
        lambda inner, _: repr(inner),
        lambda inner, text: f"{text}\n{json.dumps(inner)}\n{text}",
    ]
)


def buried(value, wrappers, text):
    for wrap in wrappers:
        value = wrap(value, text)
    return json.dumps(Redactor().value(value))


@settings(max_examples=300)
@given(st.sampled_from(sorted(SELF_EVIDENT)), RANDOM, st.lists(WRAPPERS, max_size=4), TEXTS)
def test_a_planted_secret_never_survives(kind, rng, wrappers, text):
    secret = SELF_EVIDENT[kind](rng)
    telling_part = secret[50:62] if kind.startswith("pem") else secret[-12:]
    assert telling_part not in buried(f"{text}\n{secret}\n{text}", wrappers, text)


@settings(max_examples=300)
@given(
    st.sampled_from(["password", "apiKey", "client_secret"]),
    RANDOM,
    st.lists(WRAPPERS, max_size=4),
    st.text(),
)
def test_a_named_secret_never_survives(name, rng, wrappers, text):
    secret = SECRETS["word"](rng)
    assert secret not in buried({name: secret}, wrappers, text)
