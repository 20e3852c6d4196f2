import hmac
from concurrent.futures import ThreadPoolExecutor

import pytest

from verdict.domain.errors import InputError
from verdict.domain.redaction import RedactionPolicy, Redactor
from verdict.domain.redaction.redactor import ScanCache, Scanner
from verdict.redaction import RedactionRules, redact, redact_value


@pytest.fixture
def scanned(monkeypatch):
    texts, scan = [], Scanner.redact
    monkeypatch.setattr(Scanner, "redact", lambda self, text: texts.append(text) or scan(self, text))
    return texts


def test_hash_mode_gives_a_keyed_digest_of_the_value():
    digest = hmac.new(b"pepper", b"ana@example.com", "sha256").hexdigest()[:12]
    assert redact("to ana@example.com", "hash", "pepper") == f"to <EMAIL:{digest}>"
    assert redact_value({"password": "ana@example.com"}, "hash", "pepper") == {
        "password": f"<SECRET:{digest}>"
    }


def test_placeholders_of_either_mode_are_terminal():
    text = "password=<SECRET:0123456789ab> token: <PROVIDER_KEY> <URL>"
    assert redact(text) == redact(text, "hash", "pepper") == text


def test_a_placeholder_does_not_shelter_its_neighbour():
    assert redact("password=<SECRET>hunter22") == "password=<SECRET><SECRET>"


@pytest.mark.parametrize("limit", range(20, 50, 3))
def test_a_cut_comes_after_redaction_and_splits_no_placeholder(limit):
    cut = Redactor().text("write to somebody.long@example.com " + "x" * 50, limit)
    kept = cut.removesuffix("<OMITTED:oversize>")
    assert len(kept) < len(cut) <= limit
    assert ("write to <EMAIL> " + "x" * 50).startswith(kept)
    assert kept.count("<") == kept.count(">")


def test_text_is_scanned_once_by_whichever_way_it_returns(scanned):
    redactor, text = Redactor(), "write to ana@example.com"
    first = redactor.message({"content": text})
    assert redactor.message({"content": text}) == redactor.message(first) == first
    assert redactor.text(text) == first["content"]
    assert scanned == ["content", text]


def test_memory_forgets_what_is_not_used():
    memory = ScanCache(characters=10_000)
    for number in range(1000):
        memory.keep(f"text {number}", "redacted")
        assert memory.recall("text 0") == "redacted"
    assert sum(memory.recall(f"text {number}") is not None for number in range(1000)) < 100


def test_threads_share_a_redactor():
    redactor = Redactor()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(redactor.text, [f"{n % 50} user{n % 50}@example.com" for n in range(500)]))
    assert results == [f"{n % 50} <EMAIL>" for n in range(500)]


def test_own_patterns():
    rules = RedactionRules(patterns={"employee": r"EMP-\d{6}", "badge": r"badge (?P<value>\S+)"})
    expected = "<EMPLOYEE> has badge <BADGE>"
    assert redact("EMP-123456 has badge 77x", rules=rules) == expected
    assert Redactor(RedactionPolicy(rules=rules)).text(expected) == expected


def test_own_fields_count_in_structures_and_in_text():
    rules = RedactionRules(fields=["door word", "тайна"])
    value = {"frontDoorWord": "sesame", "note": "DOOR_WORD=sesame, тайна: abc", "word": "hello"}
    expected = {"frontDoorWord": "<SECRET>", "note": "DOOR_WORD=<SECRET>, тайна: <SECRET>", "word": "hello"}
    assert redact_value(value, rules=rules) == expected


def test_a_kind_can_be_switched_off():
    value = {"password": "plain", "note": "8.8.8.8 ana@example.com"}
    redacted = redact_value(value, rules=RedactionRules(disable=["IP", "secret"]))
    assert redacted == {"password": "plain", "note": "8.8.8.8 <EMAIL>"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RedactionPolicy("mask"), "'redact' or 'hash'"),
        (lambda: RedactionPolicy("hash"), "needs a redaction secret"),
        (lambda: RedactionRules(patterns={"a": "("}), "not a regular expression"),
        (lambda: RedactionRules(patterns={"a": "x*"}), "matches empty text"),
        (lambda: RedactionRules(patterns={"a b": "x"}), "pattern name"),
        (lambda: RedactionRules(fields="door"), "list of names"),
        (lambda: RedactionRules(disable=["emails"]), "the kinds are"),
        (lambda: redact(None), "takes a string"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_policy_does_not_show_its_secret():
    assert "pepper" not in repr(RedactionPolicy("hash", "pepper"))
