"""Whatever a file, a request or a filter says of scores, the answer is a result or an InputError."""

import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verdict.adapters.importers.files import FileReader
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Entry
from verdict.domain.scores.filters import filter_problems
from verdict.domain.scores.score import Kind, Score, Series, Target, check_score, exported, score_from
from verdict.domain.traces.filters import parse_filter

WORDS = ["", " ", "yes", "0", "1", "4,5", "-0", "1e999", "NaN", "inf", "null", "Total", "²", "a@b", "9" * 400]
TIMES = ["2026-12-01T09:00:00Z", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00", "1/2/26"]
texts = st.sampled_from(WORDS + TIMES) | st.text(max_size=8)
values = texts | st.sampled_from([None, True, 10**400, 2**63, "\ud800", [], [1], {}]) | st.floats()
fields = st.sampled_from(["name", "value", *Target, "source", "comment", "created_at", "tenant_id"])
bodies = st.dictionaries(fields, values, max_size=2).map({"name": "n", "value": 1, "session_id": "s"}.__or__)
LANGFUSE = {"id": "a", "name": "n", "value": 1, "dataType": "NUMERIC", "traceId": "t", "source": "API"}
langfuse_fields = st.sampled_from([*LANGFUSE, "stringValue", "observationId", "timestamp", "comment"])


def check_file(tmp_path_factory, text, format, options):
    path = tmp_path_factory.getbasetemp() / "scores"
    path.write_text(text, encoding="utf-8")
    try:
        items = list(FileReader(format, options).read_path(path))
    except InputError as error:
        assert str(error)
        return
    assert items
    for record in (record for item in items if isinstance(item, Entry) for record in item.records):
        if isinstance(record, Score):
            check_score(record)


@given(bodies | values)
@settings(max_examples=300)
def test_a_score_in_a_request_is_refused_or_can_be_exported_and_read_again(body):
    try:
        score = score_from(body)
    except InputError as error:
        assert str(error)
    else:
        again = score_from(json.loads(json.dumps(exported(score), default=str)))
        assert (again.name, again.value, again.target) == (score.name, score.value, score.target)


@given(st.lists(st.tuples(texts, texts, texts, texts), min_size=1, max_size=4), st.booleans())
@settings(max_examples=100)
def test_any_table_of_scores(tmp_path_factory, rows, by_flag):
    csv.writer(text := io.StringIO()).writerows([("session_id", "name", "value", "time"), *rows])
    options = TableOptions(scores={"n": "value"} if by_flag else {})
    check_file(tmp_path_factory, text.getvalue(), "auto", options)


@given(
    st.tuples(st.just("verdict"), bodies)
    | st.tuples(
        st.just("langfuse"), st.dictionaries(langfuse_fields, values, max_size=3).map(LANGFUSE.__or__)
    )
)
@settings(max_examples=200)
def test_any_export_of_scores(tmp_path_factory, case):
    check_file(tmp_path_factory, json.dumps(case[1]), case[0], TableOptions())


@given(
    st.sampled_from([*Kind, "flag@label", "", "unknown"]),
    st.sampled_from(["=", "!=", "<", ">=", ":"]),
    st.lists(texts, min_size=1, max_size=2),
)
@settings(max_examples=300)
def test_any_filter_on_a_score(name, operator, written):
    series = [Series(kind.value, kind.value, kind) for kind in Kind]
    with suppress(InputError):
        where = parse_filter(f"score.{name}{operator}{'|'.join(written)}")
        problems = list(filter_problems(where, series, []))
        assert all(isinstance(each, InputError) and str(each) for each in problems)
        assert problems or all(term.field != "score.unknown" for term in where.terms)


@pytest.mark.parametrize("text", ["score.ok=|yes", "score.ok=yes|", "-model=a||b", "tags.plan!=|"])
def test_a_missing_choice_is_not_taken_for_a_search(text):
    with pytest.raises(InputError, match="each side of"):
        parse_filter(text)
