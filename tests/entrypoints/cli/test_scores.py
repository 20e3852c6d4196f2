"""Scores in files: tables, exports and other tools' records."""

import csv
import io
import json
import subprocess
import sys

import pytest

from tests.support import telemetry as t
from verdict.domain.ingest.spool import SpoolFileState

CALLS = "trace_id,timestamp,prompt,session_id\n" + "".join(
    f"t{n},2026-12-01 09:0{n},Hi,s{n}\n" for n in range(4)
)


@pytest.fixture
def load(verdict_cli, sqlite_url, tmp_path):
    def load(content, *flags):
        path = tmp_path / "file"
        path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
        return verdict_cli.json("import", "file", path, "--storage", sqlite_url, *flags)

    return load


@pytest.fixture
def scores(verdict_cli, sqlite_url):
    def scores(*flags):
        found = verdict_cli.export("scores", sqlite_url, *flags)
        return {(each["name"], [*each.values()][2]): each["value"] for each in found}

    return scores


def test_a_table_of_calls_has_flags_numbers_and_categories(load, scores, verdict_cli, sqlite_url):
    rows = ["yes;4,5;Billing", "no;1;billing", "unclear;;Billing", "maybe;n/a;none"]
    table = "trace_id;timestamp;prompt;ok;stars;about\n"
    table += "".join(f"t{n};2026-12-01 09:0{n};Hi;{row}\n" for n, row in enumerate(rows))

    summary = load(table, "--score", "correct=ok", "--score", "rating=stars", "--score", "topic=about")

    assert (summary["stored"], summary["skip_reasons"]) == (4, {"invalid_value": 1})
    assert scores() == {
        ("correct", "t0"): True,
        ("correct", "t1"): False,
        ("rating", "t0"): 4.5,
        ("rating", "t1"): 1,
        **{("topic", f"t{n}"): "Billing" for n in range(3)},
        ("topic", "t3"): "none",
    }
    assert (
        len(verdict_cli.export("traces", sqlite_url, "--where", "evaluator=imported judge.correct=fail")) == 1
    )


def test_a_table_of_ids_and_scores_leaves_its_calls_as_they_are(load, scores, verdict_cli, sqlite_url):
    load(CALLS)
    before = verdict_cli.export("traces", sqlite_url)
    table = "Trace ID,Session ID,Created at,Thumb,Comment\n"
    table += "t0,s0,2026-12-03,👎,Wrong\n,s1,2026-12-03,👍,\n,,2026-12-03,1,\n"

    summaries = [load(table, "--score", "helpful=thumb") for _ in range(2)]

    assert [each["stored"] for each in summaries] == [2, 0]
    assert summaries[0]["skip_reasons"] == {"missing_id": 1}
    assert scores() == {("helpful", "t0"): False, ("helpful", "s1"): True}
    assert verdict_cli.export("traces", sqlite_url) == before


@pytest.mark.parametrize("label", ["Total", "Grand Total", "TOTAL:", "Average", ""])
def test_a_summary_row_is_no_score_and_does_not_set_the_kind(load, scores, label):
    summary = load(f"session_id,ok\ntotal-7,1\ns1,0\ns2,1\n{label},2\n", "--score", "helpful=ok")

    assert summary["skip_reasons"] == {"summary_row" if label else "missing_id": 1}
    assert json.dumps(sorted(scores().values())) == "[false, true, true]"


@pytest.mark.parametrize("last", ["Total,", ",Total", ",", "Total,2026-12-01"])
def test_a_summary_row_below_calls_does_not_set_the_kind(load, scores, last):
    table = "trace_id,timestamp,prompt,ok\nt0,2026-12-01,Total,1\nt1,2026-12-01,Hi,1\n"

    assert load(f"{table}{last},,2\n", "--score", "helpful=ok")["stored"] == 2
    assert json.dumps(list(scores().values())) == "[true, true]"


def test_a_filter_takes_a_flag_in_the_words_of_its_table(load, verdict_cli, sqlite_url):
    load(CALLS)
    load("trace_id,ok\nt0,no\nt1,yes\n", "--score", "helpful=ok")

    for value, expected in {"no": "t0", "FAIL": "t0", "yes": "t1", "pass": "t1"}.items():
        found = verdict_cli.export("traces", sqlite_url, "--where", f"score.helpful={value}")
        assert [each["trace_id"] for each in found] == [expected]


def test_waiting_scores_are_listed_and_a_deletion_counts_all_that_went(verdict_cli, storage_url):
    def run(*command, **given):
        return verdict_cli(*command, "--storage", storage_url, **given).stdout

    run("import", "file", "-", "--format", "verdict", input='{"name":"ok","value":true,"session_id":"s1"}')
    assert "none counted, 1 waiting for a target" in run("score", "list")
    run("import", "file", "-", input="timestamp,prompt,response,session_id\n2020-12-01,Hi,Hello,s1\n")
    assert run("score", "list").endswith("100.0% true of 1 score\n")

    run("pipeline", "--unit", "conversation", "--judge-provider", "fake")
    assert len(run("export", "scores").splitlines()) == 4
    assert "4 scores" in run("delete", "--where", "session_id=s1", "--yes")


def test_a_table_may_name_each_score_and_a_lone_one_fits_a_number(load, scores):
    load("run_id,name,value\nr1,rating,4\nr1,solved,no\n")
    load("run_id,rating\nr2,1\n", "--score", "rating=rating")
    assert json.dumps(sorted(scores().values())) == "[false, 1, 4]"


@pytest.mark.parametrize("cells", ["1 inf", "1 0 -Infinity", "4 inf inf"])
def test_an_infinite_rating_is_refused_as_a_number(verdict_cli, sqlite_url, scores, cells):
    table = "run_id,rating\n" + "".join(f"r{n},{cell}\n" for n, cell in enumerate(cells.split()))
    said = verdict_cli(
        "import", "file", "-", "--score", "rating=rating", "--storage", sqlite_url, input=table
    )
    assert "is not a finite number" in said.output
    assert len(scores()) == sum(map(str.isdigit, cells.split()))


def test_an_export_ends_quietly_when_its_reader_does(load, sqlite_url):
    load(CALLS + "".join(f"u{n},2026-12-01 10:00,Hi {n},s\n" for n in range(300)))
    command = [sys.executable, "-m", "verdict", "export", "traces", "--storage", sqlite_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        assert export.stdout.readline()
        export.stdout.close()
        assert (export.stderr.read(), export.wait()) == (b"", 1)


def test_an_export_is_read_back(load, scores, verdict_cli, sqlite_url, tmp_path):
    lines = [
        {"name": "helpful", "value": False, "session_id": "s1"},
        {"name": "rating", "value": 2, "trace_id": "t9"},
    ]
    summary = load(
        [*lines, {"name": "rating", "value": "two", "trace_id": "t1"}, {"name": "x", "trace_id": "t1"}]
    )
    assert summary["skip_reasons"] == {"wrong_kind": 1, "invalid_record": 1}
    load(CALLS)
    assert scores("--where", "trace_id=t1") == {("helpful", "s1"): False}

    exported, other = verdict_cli("export", "scores", "--storage", sqlite_url).stdout, tmp_path / "other.db"
    verdict_cli("import", "file", "-", "--format", "verdict", "--storage", other, input=exported)

    assert verdict_cli("export", "scores", "--storage", other).stdout == exported
    verdict_cli("score", "define", "helpful", "--lower-is-better", "--storage", sqlite_url)
    for command in (("score", "list"), ("report", "--period", "all")):
        assert (
            "0.0% true of 1 score, lower is better" in verdict_cli(*command, "--storage", sqlite_url).stdout
        )


def evaluation(name, **more):
    return t.pairs({"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": 0.25, **more})


@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
def test_a_score_on_another_tools_span_finds_its_call_or_request(
    load, scores, verdict_cli, sqlite_url, order
):
    trace_id, name = f"{1:032x}", "gen_ai.evaluation.result"
    call = t.span(2, t.chat("Hi", "Hello", "reply-1"), parent=1)
    spans = t.request(t.span(1, {}), call | {"events": [{"name": name, "attributes": evaluation("event")}]})
    records = [
        {"eventName": name, "traceId": trace_id, "spanId": f"{2:016x}", "attributes": evaluation("logged")},
        {"eventName": name, "attributes": evaluation("reply", **{"gen_ai.response.id": "reply-1"})},
    ]
    annotation = (
        f"span_id,annotation_name,annotator_kind,result.label,result.score\n{1:016x},tone,LLM,curt,\n"
    )
    feedback = {
        "id": "f",
        "key": "liked",
        "score": True,
        "run_id": trace_id,
        "trace_id": trace_id,
        "session_id": "p",
    }
    langfuse = {
        "name": "topic",
        "data_type": "CATEGORICAL",
        "value": 0,
        "string_value": "tax",
        "trace_id": trace_id,
    }
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}

    for content in [[spans], [logs], annotation, [feedback], [langfuse]][::order]:
        load(content)

    (stored,) = verdict_cli.export("traces", sqlite_url, "--where", "score.tone=curt score.reply<0.5")
    assert scores() == {
        **{(name, stored["trace_id"]): 0.25 for name in ("event", "logged", "reply")},
        ("tone", trace_id): "curt",
        ("liked", trace_id): True,
        ("topic", trace_id): "tax",
    }


@pytest.mark.parametrize("order", ["123l", "l123", "l321", "2l13", "1l23", "23l", "l1"])
def test_a_logged_evaluation_is_for_its_span_if_that_is_a_call_and_else_for_its_response(
    load, verdict_cli, sqlite_url, order
):
    def logged(span, response, value):
        more = {"gen_ai.response.id": response, "gen_ai.evaluation.score.value": value}
        ids = {"traceId": f"{1:032x}", "spanId": f"{span:016x}"}
        return {"eventName": "gen_ai.evaluation.result", **ids, "attributes": evaluation("fit", **more)}

    records = [logged(1, "reply-2", 2), logged(1, "reply-3", 3), logged(4, "unrecorded", 4)]
    calls = {str(n): t.span(n, t.chat(f"Q{n}", f"A{n}", f"reply-{n}"), parent=1) for n in (2, 3, 4)}
    files = {name: t.request(span) for name, span in {"1": t.span(1, {}), **calls}.items()}
    files["l"] = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    for name in dict.fromkeys(order + "234"):
        load([files[name]])

    answers = {
        each["trace_id"]: each["response_redacted"] for each in verdict_cli.export("traces", sqlite_url)
    }
    found = verdict_cli.export("scores", sqlite_url)
    assert sorted((each["value"], answers.get(each.get("trace_id")), each["source"]) for each in found) == [
        (n, f"A{n}", "otel") for n in (2, 3, 4)
    ]


def feedback(key, user=None, **fields):
    empty = {"run_id": "r", "trace_id": "r", "score": None, "value": None, "feedback_thread_id": None}
    return {"key": key, **empty, "feedback_source": {"type": "app", "user_id": user}, **fields}


def as_pandas_saves(records):
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def without_nulls(records):
    return [{name: value for name, value in each.items() if value is not None} for each in records]


@pytest.mark.parametrize("saved", [list, as_pandas_saves, without_nulls])
def test_other_tools_scores_are_the_same_however_they_were_saved(load, verdict_cli, sqlite_url, saved):
    langsmith = [
        feedback("resolved", run_id=None, trace_id=None, score=True, feedback_thread_id="c-7"),
        feedback("tone", "ada", value="rude"),
        feedback("tone", "bob", value="kind"),
        feedback("stars", value=4),
        feedback("fit", score=0, value="poor"),
        feedback("details", value={"steps": 1}),
        feedback("note"),
    ]
    given = {"id": "s", "timestamp": "2026-12-01 09:00:00+00:00", "subject": {"kind": "trace", "id": "r"}}
    langfuse = [{**given, "name": "safe", "data_type": "BOOLEAN", "value": False}]

    assert load(saved(langsmith))["skip_reasons"] == {"score_without_value": 2}
    load(saved(langfuse))

    found = verdict_cli.export("scores", sqlite_url)
    assert sorted((each["name"], each["value"], [*each.values()][2]) for each in found) == [
        ("fit", 0, "r"),
        ("resolved", True, "c-7"),
        ("safe", False, "r"),
        ("stars", 4, "r"),
        ("tone", "kind", "r"),
        ("tone", "rude", "r"),
    ]


def test_a_score_stays_when_its_span_turns_out_to_wrap_the_calls(load, scores):
    events = {"events": [{"name": "gen_ai.evaluation.result", "attributes": evaluation("early")}]}
    load([t.request(t.span(1, t.chat("Hi", "Hello"), end=9) | events)])
    assert ("early", f"{1:032x}") not in scores()

    calls = (
        t.span(n, t.chat(f"Part {n}", "Done", f"reply-{n}"), parent=1, start=n, end=n + 1) for n in (2, 4)
    )
    load([t.request(*calls)])

    assert scores() == {("early", f"{1:032x}"): 0.25}


def test_a_spool_is_sent_to_its_own_command(verdict_cli, sqlite_url, tmp_path):
    (spool := tmp_path / "spool").mkdir()
    file = spool / f"verdict-agent-a-000001.{SpoolFileState.SEALED}"
    file.write_text(json.dumps({"schema": "verdict-capture-v1", "kind": "score", "record": {}}) + "\n")
    for path in (spool, file):
        refused = verdict_cli("import", "file", path, "--storage", sqlite_url, exit_code=2)
        assert "verdict import agent-file" in refused.output


@pytest.mark.parametrize("scores_first", [True, False])
def test_another_tools_trace_id_scores_the_request(load, verdict_cli, sqlite_url, scores_first):
    trace_id = "ab" * 16
    call = {"id": "cd" * 8, "traceId": trace_id, "type": "GENERATION", "startTime": "2026-12-01T09:00:00Z"}
    steps = [
        lambda: load(f"trace_id,ok\n{trace_id},yes\n", "--score", "solved=ok"),
        lambda: load(f"request_id,ok\n{trace_id},no\n", "--score", "liked=ok"),
        lambda: load([call | {"model": "gpt-4o", "input": "Hi", "output": "Hello"}], "--format", "langfuse"),
    ]
    for step in steps if scores_first else steps[::-1]:
        step()

    found = verdict_cli.export("scores", sqlite_url)
    assert sorted((each["name"], each["value"], each.get("request_id")) for each in found) == [
        ("liked", False, trace_id),
        ("solved", True, trace_id),
    ]
    assert len(verdict_cli.export("traces", sqlite_url, "--where", "score.solved=true")) == 1


def test_a_table_of_ids_without_the_flag_is_told_of_it(verdict_cli, sqlite_url, tmp_path):
    (path := tmp_path / "solved.csv").write_text("trace_id,solved\nt0,yes\n")
    result = verdict_cli("import", "file", path, "--storage", sqlite_url, exit_code=2)
    assert "--score NAME=COLUMN" in result.stderr


def test_an_import_says_how_many_of_its_records_are_scores(verdict_cli, sqlite_url):
    def run(*command, **given):
        return verdict_cli("import", *command, "--storage", sqlite_url, **given)

    call = '{"trace_id":"t1","started_at":"2026-12-01T09:00:00Z"}\n'
    first, second = (f'{{"name":"{name}","value":true,"trace_id":"t1"}}\n' for name in "ab")

    assert "scores, and not calls: 1 of 2" in run("file", "-", input=call + first).stderr
    assert "scores, and not calls: 1 of 1" in run("file", "-", input=call + first + second).stderr
    assert "scores" not in run("file", "-", input=call + first + second).stderr


def test_a_row_without_a_name_is_told_so(verdict_cli, sqlite_url):
    table = "trace_id,name,value\nt0,rating,2\nt1,,true\nt2,,curt\n"
    said = verdict_cli("import", "file", "-", "--storage", sqlite_url, input=table).stderr
    assert said.count("the score's name is blank") == 2
