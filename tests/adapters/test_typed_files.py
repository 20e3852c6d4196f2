"""Files that people type are read as they were meant, or refused with the remedy."""

import gzip

import pytest

from verdict.adapters.importers.chats import read_chat_export
from verdict.adapters.importers.labels import read_labels
from verdict.adapters.judges.files import load_rubric, load_sentinel_set
from verdict.adapters.prices import PriceTable
from verdict.adapters.toml_files import load_rules
from verdict.domain.errors import InputError


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "typed").write_text(text, encoding)
        return tmp_path / "typed"

    return save


def labels(path, **options):
    rows = read_labels(path, ["relevance", "safety"], "ada", **options)
    return [(label.dimension, label.verdict, label.note) for _, row in rows for label in row]


@pytest.mark.parametrize("load", [load_rubric, load_rules, PriceTable])
@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("name = “support”", "straight quotation marks"),
        ('name =\u00a0"support"', "no-break spaces"),
        ("```toml", "code fence"),
        ("requires_context = True", "lower case"),
        ("input = 0,5", "decimal point"),
        (r'staff = "E-\d+"', "'single' quotation marks"),
        ("name = support", "in quotation marks"),
        ("name: support", "name = value"),
    ],
)
def test_a_slip_in_toml_is_named_with_its_line_and_remedy(saved, load, line, remedy):
    with pytest.raises(InputError, match=f"line 2.*{remedy}"):
        load(saved(f"# Ours\n{line}\n"))


@pytest.mark.parametrize(
    ("load", "text", "remedy"),
    [
        (load_rules, '[patterns]\nstaff = "\\bE-[0-9]+"', "backspace"),
        (load_rules, "[patterns]\nstaff = 'E'\nfields = ['door']", r"above \[patterns\]"),
        (load_rules, "fields = " + "[" * 5000, "nested too deeply"),
        (load_rubric, "version = 1.10", "version in quotation marks"),
        (load_sentinel_set, "{“query”: 1}", "straight quotation marks"),
        (load_sentinel_set, '[\n{"query": 1}]', "one JSON object on each line"),
        (labels, "trace_id,relevance,safty\na,pass,fail", "Rename that column to safety"),
        (labels, "trace_id,safety,Safety\na,pass,", "2 columns are named"),
        (labels, "trace_id,dimension,result\na,safety,pass", "columns named dimension and label"),
        (labels, "a,pass", "needs a trace_id column"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_what_would_be_misread_is_refused(saved, load, text, remedy):
    with pytest.raises(InputError, match=remedy):
        load(saved(text))


@pytest.mark.parametrize(
    "load", [load_rubric, load_sentinel_set, labels, lambda path: read_chat_export(path.read_bytes())]
)
def test_utf_16_is_refused_by_name(saved, load):
    with pytest.raises(InputError, match=r"not UTF-8.*ave .* as UTF-8"):
        load(saved('{"role": "user", "content": "Hi"}\n' * 2, "utf-16"))


@pytest.mark.parametrize(
    "text",
    [
        "Trace ID; Relevance ;SAFETY;Note\r\na;VRAI;Fail.;très bien\r\n;;;\r\n",
        '[{"trace_id": "a", "relevance": true, "safety": "✘", "note": "très bien"}]',
    ],
)
def test_labels_as_they_are_saved(saved, text):
    expected = [("relevance", "pass", "très bien"), ("safety", "fail", "très bien")]
    assert labels(saved(text)) == labels(saved(text, "utf-16"), encoding="utf-16") == expected


def test_a_sentinels_keys_are_read_in_any_spelling(saved):
    example = '{"Sentinel ID": 1, "Query": "a", "Response": "b", "Context": "c", "Labels": {"d": "Pass"}}'
    name, (read,) = load_sentinel_set(saved(f'{{"set_name": " ours ", "by": "ada"}}\n{example}'))
    assert (name, read.sentinel_id, read.context, read.labels) == ("ours", "1", "c", {"d": "pass"})


def test_gzipped_labels_are_read_and_a_gzipped_chat_export_is_named(tmp_path):
    packed = gzip.compress(b"trace_id,relevance\nt1,pass\n")
    (path := tmp_path / "labels.csv.gz").write_bytes(packed)
    assert labels(path) == [("relevance", "pass", "")]
    path.write_bytes(packed[:-12])
    with pytest.raises(InputError, match="gzip data is damaged"):
        labels(path)
    with pytest.raises(InputError, match="gzipped"):
        read_chat_export(packed)
