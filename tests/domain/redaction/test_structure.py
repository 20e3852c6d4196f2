import base64
import enum

import pytest

from verdict.domain.redaction import Redactor
from verdict.redaction import redact_value

BLOB = base64.b64encode(bytes(range(60))).decode()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"userPassword": "plain words", "n": 1}, {"userPassword": "<SECRET>", "n": 1}),
        ({"passcode": 482913}, {"passcode": "<SECRET>"}),
        ({"api_keys": {"a": ["x"]}}, {"api_keys": {"a": ["<SECRET>"]}}),
        ({"secret": {"type": "basic", "value": "x"}}, {"secret": {"type": "basic", "value": "<SECRET>"}}),
        ({"name": "DB_PASSWORD", "value": "x"}, {"name": "DB_PASSWORD", "value": "<SECRET>"}),
        ([["x-api-key", "a-1"]], [["x-api-key", "<SECRET>"]]),
        (["psql", "--password", "plain", "db"], ["psql", "--password", "<SECRET>", "db"]),
        (["curl", "-u", "ana:two words", "-v"], ["curl", "-u", "ana:<SECRET>", "-v"]),
        (("mysql", "-P", 3306, "-ptulip"), ["mysql", "-P", 3306, "-p<SECRET>"]),
        (["redis-cli", "AUTH", "tulip"], ["redis-cli", "AUTH", "<SECRET>"]),
        ("user\tpassword\r\nana\tTulip2041\r\n", "user\tpassword\r\nana\t<SECRET>\r\n"),
        ({"phone": "4155550132", "ssn": "123456789"}, {"phone": "<PHONE>", "ssn": "<SSN>"}),
        ({"number": 4111111111111111}, {"number": "<CREDIT_CARD>"}),
        (
            {"a@example.com": 1, "b@example.com": 2, "<EMAIL>": 3},
            {"<EMAIL>": 1, "<EMAIL>#2": 2, "<EMAIL>#3": 3},
        ),
        ({1: "a", "1": "b", None: "c"}, {"1": "a", "1#2": "b", "null": "c"}),
        ([float("inf"), 2**70, "a\x00\ud800"], ["<OMITTED:non_finite>", str(2**70), "a\ufffd\ufffd"]),
        ([object(), b"bytes", {1}], ["<REDACTED>"] * 3),
    ],
)
def test_values_are_redacted_by_their_field(value, expected):
    assert redact_value(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        {"tokens": 15, "max_tokens": 1024, "token": None, "has_password": True, "api_key": ""},
        {"password": {"type": "string", "description": "The account's password"}},
        {"required": ["password", "email"], "key": "PROJ-1", "version": "4.9.1.12"},
        {"token": "Hello", "logprob": -0.1},
        ["docker", "run", "-u", "app:app", "-p", "8080:80"],
        ["curl", "-u", "ana:$PASSWORD"],
        {"order_id": "4000000000000002"},
    ],
)
def test_look_alike_fields_are_kept(value):
    assert redact_value(value) == value


def test_a_repeated_container_fails_closed_at_every_occurrence():
    twice, cycle = ["x"], []
    cycle.append(cycle)
    redacted = redact_value({"a": twice, "b": [twice], "c": cycle, "d": ((), ())})
    assert redacted == {"a": "<REDACTED>", "b": ["<REDACTED>"], "c": "<REDACTED>", "d": [[], []]}


def test_a_container_that_raises_fails_closed():
    class Broken(dict):
        def items(self):
            raise RuntimeError

    assert redact_value({"a": Broken(x=1), "b": 2}) == {"a": "<REDACTED>", "b": 2}


def test_subclasses_become_plain_values():
    copy = redact_value([enum.StrEnum("Role", "user").user, enum.IntEnum("Level", "low").low])
    assert [(type(item), item) for item in copy] == [(str, "user"), (int, 1)]


def test_nesting_stops_at_64_levels():
    value = "bottom"
    for _ in range(5000):
        value = [value]
    copy, depth = redact_value(value), 0
    while isinstance(copy, list):
        copy, depth = copy[0], depth + 1
    assert (copy, depth) == ("<REDACTED>", 64)


def test_an_oversized_part_is_cut_and_the_rest_is_kept():
    message = {"content": ["word " * 300_000, list(range(30_000)), {"text": "why?"}], "role": "user"}
    copy = Redactor().message(message)
    text, numbers, question = copy["content"]
    assert len(text) == 1_000_000
    assert text.endswith("<OMITTED:oversize>")
    assert numbers == [*range(10_000), "<REDACTED>"]
    assert (question, copy["role"]) == ({"text": "why?"}, "user")
    assert Redactor().message(copy) == copy


def test_many_large_parts_are_bounded_together():
    assert sum(map(len, redact_value([f"{n} " + "word " * 150_000 for n in range(8)]))) < 4_001_000
    assert sum(map(len, redact_value([list(range(12_000)) for _ in range(20)]))) < 51_000


def test_a_4_mb_conversation_is_kept():
    redactor = Redactor()
    conversation = [{"role": "user", "content": f"{n} " + "some words " * 10_000} for n in range(40)]
    assert [redactor.message(message) for message in conversation] == conversation


@pytest.mark.parametrize(
    ("part", "family"),
    [
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BLOB}"}}, "image"),
        ({"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": BLOB}}, "image"),
        ({"type": "input_audio", "input_audio": {"data": BLOB, "format": "wav"}}, "audio"),
        ({"inline_data": {"mime_type": "video/mp4", "data": b"\x00\x01"}}, "video"),
        ({"type": "file", "file": {"file_data": f"data:application/pdf;base64,{BLOB}"}}, "file"),
        ({"data": BLOB * 100}, "file"),
    ],
)
def test_inline_media_become_a_marker(part, family):
    copy = str(Redactor().message({"role": "user", "content": [part]}))
    assert f"<OMITTED:{family}>" in copy
    assert BLOB not in copy


@pytest.mark.parametrize(
    "part", [{"type": "image_caption", "content": "cat"}, {"type": "application", "result": "ok"}]
)
def test_a_short_word_is_not_taken_for_media(part):
    assert Redactor().message(part) == part
