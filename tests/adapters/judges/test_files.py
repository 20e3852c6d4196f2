import json

import pytest

from tests.support.judges import RUBRIC, Scripted
from verdict.domain.errors import InputError
from verdict_eval import Judge, load_rubric
from verdict_eval.judge_health import evaluate_judge_health, load_sentinel_set

TOML = (
    'name = "quality"\nversion = 1\n[[dimensions]]\nname = "correct"\ndescription = "The answer is right."\n'
)


def row(number, response="fine", label="PASS", **fields):
    return {"sentinel_id": number, "query": "q", "response": response, "labels": {"correct": label}, **fields}


def health(tmp_path, rows, provider=None):
    path = tmp_path / "set.jsonl"
    path.write_text("\n".join(map(json.dumps, [{"set_name": "golden"}, *rows])))
    name, examples = load_sentinel_set(path)
    return evaluate_judge_health(Judge(provider or Scripted(), "m", RUBRIC), examples, set_name=name)


def test_a_rubric_saved_on_windows_is_the_same_rubric(tmp_path):
    (path := tmp_path / "rubric.toml").write_text(TOML, encoding="utf-8-sig", newline="\r\n")
    assert load_rubric(path) == RUBRIC


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TOML + "require_context = true", "unknown field `require_context`"),
        (TOML + TOML.partition("1\n")[2], "correct twice"),
        (TOML.replace("The answer is right.", " "), "needs a description"),
        ("name = ", "not valid"),
    ],
)
def test_a_bad_rubric_says_why(tmp_path, text, cause):
    (path := tmp_path / "rubric.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_rubric(path)


@pytest.mark.parametrize(
    ("right", "wrong", "status"), [(29, 0, "insufficient_data"), (29, 1, "healthy"), (28, 2, "degraded")]
)
def test_health_goes_by_the_lower_bound(tmp_path, right, wrong, status):
    record = health(tmp_path, [row(n, label="PASS" if n < right else "fail") for n in range(right + wrong)])
    assert (record.status, record.correct_examples, record.sentinel_set_name) == (status, right, "golden")


def test_one_execution_error_prevents_healthy(tmp_path):
    rows = [*map(row, range(100)), row(100, "")]
    record = health(tmp_path, rows, Scripted(lambda response: 1 / len(response)))
    assert (record.status, record.error_count, record.example_agreement) == ("degraded", 1, 1)


def test_the_label_set_is_known_by_its_content_and_not_its_order(tmp_path):
    sets = [row(1), row(2)], [row(2), row(1)], [row(1), row(2, label="FAIL")]
    first, reordered, relabelled = (health(tmp_path, rows).sentinel_set_fingerprint for rows in sets)
    assert first == reordered != relabelled


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([row(1), row(1)], "line 3: the sentinel_id '1' is used twice"),
        ([row(1, label="UNCLEAR")], "line 2: labels must give PASS or FAIL"),
        ([row(1, query=None)], r"line 2: Expected `str`.*query"),
        ([row(1, labels={"tone": "PASS"})], "label for tone"),
        ([], "no example"),
    ],
)
def test_a_bad_sentinel_set_says_why(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        health(tmp_path, rows)
