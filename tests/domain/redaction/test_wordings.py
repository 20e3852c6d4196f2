"""Secrets go and everything else stays, in many wordings."""

import json
import random
import runpy

import pytest

from tests.support.planted import PLACEHOLDER, plant, templates
from verdict.domain.redaction import Redactor
from verdict.redaction import redact, redact_value


def marked(text):
    return PLACEHOLDER.sub("§", text)


@pytest.mark.parametrize("template", templates("secrets.txt"))
def test_exactly_the_secret_is_replaced(template):
    rng = random.Random(template)
    for _ in range(5):
        text, expected = plant(template, rng)
        assert marked(redact(text)) == expected


@pytest.mark.parametrize("text", templates("innocent.txt"))
def test_innocent_text_is_kept(text):
    assert redact(text) == text


def test_every_wording_holds_inside_a_json_string():
    rng = random.Random(1)
    for template in templates("secrets.txt") + templates("innocent.txt"):
        text, expected = plant(template, rng)
        redacted = json.loads(redact(json.dumps({"output": text, "next": "kept"}, ensure_ascii=False)))
        assert (marked(redacted["output"]), redacted["next"]) == (expected, "kept")


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.parametrize(
    "template",
    [
        'password = "«marks»"\nnext = 1',
        "db:\n  password: «password»\n  pool: 5",
        "api_keys:\n  - «opaque»\nnext: 1",
        '{"pin": 0, "api_keys": ["«opaque»", "«opaque»"], "plan": "pro"}',
        "found\n«github»\t«email»\r\n«card»",
        "curl -H 'Authorization: Bearer «opaque»' example.com",
        "«pem»\ndone",
    ],
)
def test_text_inside_nested_json_strings_is_redacted_and_still_parses(template, depth):
    text, expected = plant(template, random.Random(depth))
    for _ in range(depth):
        text = json.dumps({"output": text})
    text = redact(text)
    for _ in range(depth):
        text = json.loads(text)["output"]
    assert marked(text) == expected


def test_a_number_in_embedded_json_becomes_a_string():
    redacted = redact('{"passcode": 482913, "pan": 4111111111111111, "n": 3}')
    assert json.loads(redacted) == {"passcode": "<SECRET>", "pan": "<CREDIT_CARD>", "n": 3}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("«email» «ssn» «card» «ip» «ipv6»", "<EMAIL> <SSN> <CREDIT_CARD> <IP> <IPV6>"),
        (
            "«openai» «aws_id» «github» «slack»",
            "<PROVIDER_KEY> <PROVIDER_KEY> <GITHUB_TOKEN> <SERVICE_TOKEN>",
        ),
        ("«jwt» «pem» «=415-555-0132» «=GB82WEST12345698765432»", "<JWT> <PRIVATE_KEY> <PHONE> <IBAN>"),
        ("Authorization: Bearer «opaque»", "Authorization: Bearer <BEARER_TOKEN>"),
        ("Authorization: Basic «basic»", "Authorization: Basic <BASIC_AUTH>"),
        ("api_key=«openai» token=«opaque»", "api_key=<PROVIDER_KEY> token=<SECRET>"),
    ],
)
def test_each_kind_has_its_placeholder(template, expected):
    assert redact(plant(template, random.Random(1))[0]) == expected


@pytest.mark.parametrize("template", ["token={} ok", 'token="{}" ok', "x_key: {} ok"])
def test_a_long_value_goes_whole(template):
    assert redact(template.format(random.Random(1).randbytes(5000).hex())) == template.format("<SECRET>")


def test_the_reference_corpus(shared):
    corpus = runpy.run_path(str(shared / "redaction" / "corpus.py"))
    recall, context, innocent = [], [], []
    second_reader = Redactor()
    for case in corpus["generate"](1, 5500):
        redacted = redact_value(case["value"])
        assert second_reader.value(redacted) == redacted
        text, kept = "\n".join(corpus["leaves"](redacted)), "\n".join(case["keep"])
        (context if case["remove"] else innocent).append(all(label in text for label in case["keep"]))
        if pieces := {s[i : i + 8] for s in case["remove"] for i in range(max(len(s) - 7, 1))}:
            recall.append(not any(piece in text and piece not in kept for piece in pieces))
    assert min(sum(outcomes) / len(outcomes) for outcomes in (recall, context, innocent)) >= 0.999
