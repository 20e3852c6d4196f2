import csv
import hashlib
import io
import json
import math
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow
import pytest
from pyarrow import parquet

from verdict.adapters.importers.files import FileReader
from verdict.adapters.importers.table import rows as table_rows
from verdict.domain.errors import InputError
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Entry, Note, Skip
from verdict.domain.traces.model import OUTCOME_TAG

HEADER = "timestamp,model,prompt,response,latency_ms,correct"
ROWS = ['2026-12-01 09:14:00,m,"Où, svp?",Demain,1234.5,true', '2026-12-13 15:30:00,m,Hi,"One\nTwo",90,false']
CLEAN = "\n".join([HEADER, *ROWS, ""])
GERMAN = (
    "Export;;\r\n\r\nTimestamp;Model;Prompt;Response;Latency (ms);Correct\r\n"
    '01.12.2026 09:14;m;Où, svp?;Demain;1234,5;TRUE\r\n;;;;;\r\n13.12.2026 15:30;m;Hi;"One\r\nTwo";90;FALSE'
)


def read(text, **options):
    data = text if isinstance(text, bytes) else text.encode()
    return list(FileReader("table", TableOptions(**options)).read_stream(io.BytesIO(data)))


def traces(text, **options):
    return [item.records[0] for item in read(text, **options) if isinstance(item, Entry)]


def skips(text, **options):
    return [(item.location, item.reason) for item in read(text, **options) if isinstance(item, Skip)]


def saved_as(layout, *rows):
    """Dated rows as JSON Lines, or as CSV whose objects are JSON or, as pandas writes them, Python."""
    rows = [{"date": "2026-12-01", **row} for row in rows]
    if layout == "lines":
        return "\n".join(map(json.dumps, rows))
    spelled = json.dumps if layout == "csv" else str
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {name: each if isinstance(each, str) else spelled(each) for name, each in row.items()}
        )
    return text.getvalue()


def test_a_clean_table():
    first, second = read(CLEAN, scores={"ok": "correct"})
    trace, judgment = first.records
    assert (trace.started_at, trace.request_model) == (datetime(2026, 12, 1, 9, 14, tzinfo=UTC), "m")
    assert (trace.prompt_redacted, trace.latency_ms, trace.input_tokens) == ("Où, svp?", 1234.5, None)
    assert (judgment.trace_id, judgment.pass_rate, second.records[1].pass_rate) == (trace.trace_id, 1, 0)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        GERMAN,
        CLEAN.replace("\n", "\r"),
        f"```csv\n{CLEAN}```\n",
        "sep=,\n" + CLEAN + "  \n\n",
        CLEAN.replace(",", "\t").replace("Où\t", "Où,"),
        CLEAN.replace("2026-12-01 09:14:00", "12/1/2026 9:14 AM").replace("2026-12-13 15", "12/13/26 15"),
        CLEAN.replace("2026-12-01 09:14:00", "1 Dec 2026 11:14 GMT+2").replace(
            "2026-12-13 15:30:00", "1797175800000"
        ),
        CLEAN.replace("2026-12-01 09:14:00", "46357.384722222"),
        "\n".join([HEADER, ROWS[0], HEADER, ROWS[1]]),
    ],
)
def test_other_ways_of_saving_give_the_same_calls_and_ids(saved):
    assert traces(saved) == traces(CLEAN)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_then_read(encoding):
    saved = CLEAN.encode(encoding)
    try:
        message = next(item.detail for item in read(saved) if isinstance(item, Skip))
    except InputError as error:
        message = str(error)
    assert "--encoding" in message
    assert traces(saved, encoding=encoding) == traces(CLEAN)


@pytest.mark.parametrize(("encoding", "broken"), [("utf-8", b"\xe9"), ("utf-16-le", b"\x00\xd8")])
@pytest.mark.parametrize(
    ("header", "row"),
    [("date,prompt\n", "2026-12-01,%s\n"), ("", '{"date": "2026-12-01", "prompt": "%s"}\n')],
)
def test_a_row_that_does_not_decode_costs_only_itself(encoding, broken, header, row):
    saved = (header + row % "a" + row % "?b" + row % "c").encode(encoding)
    first, skip, last = read(saved.replace("?".encode(encoding), broken), encoding=encoding)
    assert (skip.reason, "--encoding" in skip.detail) == ("invalid_encoding", True)
    assert [each.records[0].prompt_redacted for each in (first, last)] == ["a", "c"]


@pytest.mark.parametrize("filler", ["x", ",", '"\n",'])
def test_an_oversized_row_costs_only_itself(monkeypatch, filler):
    monkeypatch.setattr(table_rows, "_MAX_ROW_BYTES", 1000)
    table = f"date,prompt\n2026-12-01,a\n2026-12-01,{filler * 1001}\n2026-12-01,b\n"
    assert [trace.prompt_redacted for trace in traces(table)] == ["a", "b"]
    assert "64 MiB" in next(item.detail for item in read(table) if isinstance(item, Skip))


@pytest.mark.parametrize("use_dictionary", [True, False])
@pytest.mark.parametrize("column", ["response", "messages"])
def test_a_parquet_cell_over_the_limit_costs_only_its_row(use_dictionary, column):
    texts = ["a", "x" * (17 * 2**20), "b"]
    cells = texts if column == "response" else [[{"role": "user", "content": text}] for text in texts]
    table = pyarrow.table({"date": ["2026-12-01"] * 3, column: cells})
    parquet.write_table(table, saved := io.BytesIO(), compression="zstd", use_dictionary=use_dictionary)
    first, skip, last = read(saved.getvalue())
    assert skip == Skip("row 2", "malformed_row", "a cell is over 16 MiB")
    assert (first.location, last.location) == ("row 1", "row 3")


def test_a_parquet_bomb_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(table_rows, "_MAX_PARQUET_BOMB_BYTES", 2**20)
    table = pyarrow.table({"date": ["2026-12-01"] * 2, "response": ["x" * 2**22, "a"]})
    parquet.write_table(table, saved := io.BytesIO(), compression="zstd", row_group_size=1)
    skip, entry = read(saved.getvalue())
    assert ("row group" in skip.detail, entry.location) == (True, "row 2")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "1,5E3"], [1234.5, 1500]),
        (["１２ ms", "n/a"], [12, None]),
        (["0,125", "1,250"], [0.125, 1.25]),
    ],
)
def test_number_spellings(cells, expected):
    table = "date;latency_ms\n" + "".join(f"2026-12-01;{cell}\n" for cell in cells)
    assert [trace.latency_ms for trace in traces(table)] == expected


def test_an_ambiguity_names_its_line_and_the_flag_that_settles_it():
    with pytest.raises(InputError, match=r"01/02/2026 \(line 2, date\).*--date-order"):
        read("date,model\n01/02/2026,m")
    assert traces("date,model\n01/02/2026,m", date_order="day-first")[0].started_at.month == 2
    with pytest.raises(InputError, match="opposite orders"):
        read("date\n13/02/2026\n02/13/2026")
    with pytest.raises(InputError, match=r"1\.234 \(line 2, cost\).*--decimal"):
        read("date;cost\n2026-12-01;1.234")
    assert traces("date;cost\n2026-12-01;1.234", decimal="point")[0].cost_usd == 1.234


def test_bad_rows_are_skipped_by_line_and_cost_no_good_one():
    rows = [
        "2026-12-01,a,1",
        "soon,b,1",
        '2026-12-01,"never closed,1',
        "2026-12-01,c,1",
        '2026-12-01,"d\nd",1',
        "2026-12-01,e,fast",
        "2026-12-01,f",
        ",g,1",
        "Dec 2026,h,1",
        "2026-12-01 10:00 CST,i,1",
    ]
    table = "\n".join(["date,prompt,latency_ms", *rows])
    assert [trace.prompt_redacted for trace in traces(table)] == ["a", "c", "d\nd"]
    assert skips(table) == [
        ("line 3", "invalid_value"),
        ("line 4", "malformed_row"),
        ("line 8", "invalid_value"),
        ("line 9", "malformed_row"),
        ("line 10", "missing_time"),
        ("line 11", "invalid_value"),
        ("line 12", "invalid_value"),
    ]


def test_identical_rows_are_separate_calls_and_id_is_not_the_trace_id():
    ids = [trace.trace_id for trace in traces("id,date,model\n7,2026-12-01,m\n7,2026-12-01,m")]
    assert len(set(ids)) == 2 and "7" not in ids


def test_a_repeated_trace_id_overwrites_nothing():
    table = "trace_id,date,model\nx,2026-12-01,m\nx,2026-12-02,m"
    assert skips(table) == [("line 3", "repeated_trace_id")]
    assert len(traces(table, columns={"trace_id": ""})) == 2


def test_a_blank_response_is_empty_unless_the_call_failed_or_asked_for_a_tool():
    table = (
        "date,response,error,finish_reason\n2026-12-01,,false,stop\n2026-12-01,,429,\n2026-12-01,,,tool_use"
    )
    assert [(each.response_redacted, each.error) for each in traces(table)] == [
        ("", None),
        (None, "429"),
        (None, None),
    ]


def test_json_lines_with_maps_tags_and_a_late_key():
    rows = [{"when": 1796116440, "took": 1.5}, {"when": 1796116440, "Region": "eu"}]
    columns = {"started_at": "when", "latency_s": "took", "tags.region": "region"}
    first, second = traces("\n".join(map(json.dumps, rows)), columns=columns)
    assert (first.latency_ms, first.started_at.hour, second.tags["region"]) == (1500, 9, "eu")


def test_json_in_any_layout_and_encoding_gives_the_same_calls():
    rows = list(csv.DictReader(io.StringIO(CLEAN)))
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    for saved in (lines, f"# Monday\n{lines}", json.dumps(rows), json.dumps(rows, indent=2)):
        assert traces(saved) == traces(saved.encode("utf-16"), encoding="utf-16") == traces(CLEAN)


@pytest.mark.parametrize(
    ("line", "remedy"), [("```json", "code fence"), ('{"a": 1,}', "comma"), ('{"a": 1},', "comma")]
)
def test_a_slip_in_json_lines_is_named(line, remedy):
    entry, skip = read(f'{{"date": "2026-12-01", "model": "m"}}\n{line}\n')
    assert (entry.location, skip.location, remedy in skip.detail) == ("line 1", "line 2", True)


def test_colour_codes_after_a_blank_line_are_not_protobuf():
    assert traces("\ndate,response\n2026-12-01,\x1b[1mHi\n")[0].response_redacted == "\x1b[1mHi"


def test_parquet_keeps_its_types_and_its_zone():
    at = datetime(2026, 12, 1, 9, tzinfo=UTC)
    columns = {"timestamp": [at], "cost": [Decimal("1.250")], "day": [at.date()], "latency_s": [math.nan]}
    parquet.write_table(pyarrow.table(columns), saved := io.BytesIO())
    (trace,) = traces(saved.getvalue(), timezone="Asia/Tokyo", decimal="comma")
    assert (trace.started_at, trace.cost_usd, trace.latency_ms) == (at, 1.25, None)


def test_two_digit_years():
    def days(table, **options):
        return [str(trace.started_at.date()) for trace in traces(table, **options)]

    assert days("date,model\n26/12/01,m", date_order="year-first") == ["2026-12-01"]
    assert days("date,model\n24/12/26,m\n25/12/26,m") == ["2026-12-24", "2026-12-25"]


@pytest.mark.parametrize("unknown", ["NULL", "NaN", "#N/A", "None", "\\N"])
def test_a_stand_in_for_nothing_is_no_session_or_model_but_may_be_a_tag(unknown):
    (trace,) = traces(f"date,session_id,model,tags.region\n2026-12-01,{unknown},{unknown},{unknown}")
    assert (trace.session_id, trace.request_model, trace.tags["region"]) == (None, None, unknown)


def test_nan_in_json_is_no_response():
    assert traces('{"date": "2026-12-01", "response": NaN}')[0].response_redacted is None


@pytest.mark.parametrize("no", ["FALSCH", "FAUX", "ЛОЖЬ", "0.0", "No.", "“false”", "ＮＯ"])
def test_no_in_any_spelling_is_a_failed_score_and_no_error(no):
    (entry,) = read(f"date;error;ok;operation\n2026-12-01;{no};{no};Chat", scores={"ok": "ok"})
    trace, judgment = entry.records
    assert (trace.error, judgment.pass_rate) == (None, 0)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,79612E+12;s;1", "rounded by a spreadsheet"),
        ("2026-12-01;1.23457E+15;1", "rounded by a spreadsheet"),
        ("13/12/2569;s;1", "not a date"),
        ("2026-12-01;s;1e999", "not a finite number"),
    ],
)
def test_a_damaged_value_is_not_taken_at_its_word(row, cause):
    (skip,) = read(f"date;session_id;cost\n{row}")
    assert cause in skip.detail


def test_date_and_time_columns_in_a_named_zone():
    (trace,) = traces("Date,Time,Model\n2026-07-01,09:14,m", timezone="Europe/Paris")
    assert trace.started_at == datetime(2026, 7, 1, 7, 14, tzinfo=UTC)


def test_a_latency_without_a_unit_is_not_guessed():
    *notes, entry = read("date,model,latency\n2026-12-01,m,3")
    assert entry.records[0].latency_ms is None
    assert any(isinstance(note, Note) and "--map latency_s=latency" in note.text for note in notes)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("", {}, "empty"),
        ("a,b\n1,2", {}, "No header"),
        ("date,Frage,Antwort\n2026-12-01,Wann?,Freitag", {}, "nothing but a time.*--map.*Frage, Antwort"),
        ("date,trace_id,error,Frage\n2026-12-01,a,,Wann?", {}, "nothing but a time.*--map"),
        ('{"date": "2026-12-01", "call": {"prompt": "Hi"}}', {}, "nothing but a time.*--map"),
        ("prompt\nHi", {}, "--started-at"),
        ("date,prompt,Prompt \n", {"columns": {"response": "PROMPT"}}, "2 columns are named"),
        (CLEAN, {"columns": {"promt": "prompt"}}, "Did you mean prompt"),
        (CLEAN, {"scores": {"ok": "right"}}, "no column 'right'"),
        (CLEAN, {"timezone": "Mars"}, "--timezone"),
        (CLEAN, {"encoding": "klingon"}, "--encoding"),
        ('{"date": 1,}\n{“date”: 1}', {}, "No row can be read. At line 1: not JSON"),
        ("date,Response,response\n", {}, "2 columns are named"),
        ("PK\x03\x04", {}, "workbook.*Save the sheet as CSV"),
        ("date,tokens_in\n2026-12-01,1.000", {}, "--decimal"),
        ("date\tlatency_ms\n13.12.2026\t1.234", {}, "--decimal"),
        ("date\n26/12/01", {}, "--date-order year-first"),
        ("date\n26-12-21\n26-12-22", {}, "--date-order year-first"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(table, options, message):
    with pytest.raises(InputError, match=message):
        read(table, **options)


SAID = {"role": "assistant", "content": "Friday"}
OPENAI_USAGE = {"prompt_tokens": 120, "completion_tokens": 4}
REPLIES = {
    "chat": {"choices": [{"message": SAID, "finish_reason": "stop"}], "usage": OPENAI_USAGE},
    "responses": {
        "object": "response",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Friday"}]}],
        "usage": {"input_tokens": 120, "output_tokens": 4, "total_tokens": 124},
    },
    "anthropic": {
        "type": "message",
        "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Friday"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 20, "cache_read_input_tokens": 100, "output_tokens": 4},
    },
    "gemini": {
        "candidates": [{"content": {"parts": [{"text": "Friday"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 120, "candidatesTokenCount": 4},
    },
    "bedrock": {
        "output": {"message": {"role": "assistant", "content": [{"text": "Friday"}]}},
        "usage": {"inputTokens": 120, "outputTokens": 4},
    },
    "ollama": {"model": "m", "done": True, "message": SAID, "prompt_eval_count": 120, "eval_count": 4},
    "langchain": {"type": "ai", "content": "Friday", "usage_metadata": OPENAI_USAGE},
}


@pytest.mark.parametrize("layout", ["csv", "pandas", "lines"])
@pytest.mark.parametrize("provider", REPLIES)
def test_whole_requests_and_replies_are_unpacked(layout, provider):
    request = {"model": "asked", "temperature": 0.5, "messages": [{"role": "user", "content": "When?"}]}
    (trace,) = traces(saved_as(layout, {"request": request, "response": REPLIES[provider]}))
    assert (trace.response_redacted, trace.input_tokens, trace.output_tokens) == ("Friday", 120, 4)
    assert (trace.request_model, trace.temperature) == ("asked", 0.5)
    assert (trace.raw_messages, trace.prompt_redacted) == (request["messages"], None)


def test_a_column_is_believed_before_a_payload():
    (trace,) = traces(
        saved_as("csv", {"response": REPLIES["chat"], "tokens_out": 9, "stop_reason": "length"})
    )
    assert (trace.input_tokens, trace.output_tokens, trace.finish_reason) == (120, 9, "length")


@pytest.mark.parametrize(
    "own",
    [
        {"content": "spam"},
        {"output": "7", "model": "Golf"},
        {"choices": [{"label": "a"}]},
        {"error": {"code": 3, "message": "No such order"}},
        {"messages": ["a"], "input": "b"},
    ],
)
def test_json_that_is_no_providers_is_the_text_itself(own):
    (trace,) = traces(saved_as("csv", {"prompt": own, "response": own}))
    assert (trace.prompt_redacted, trace.response_redacted, trace.error) == (*[json.dumps(own)] * 2, None)


def test_a_providers_error_is_no_answer_and_leading_reasoning_is_none_either():
    failure = {"error": {"message": "Slow down", "type": "rate_limit", "code": None}}
    failed, answered = traces(
        saved_as("csv", {"response": failure}, {"response": "<think>Hm.</think>Friday"})
    )
    assert (failed.response_redacted, failed.error) == (None, "rate_limit: Slow down")
    assert answered.response_redacted == "Friday"


@pytest.mark.parametrize(
    "fault",
    ["#DIV/0!", "#VALUE!", "#NAME?", "#¡REF!", "#ЗНАЧ!", "#NV", "#N/D", "#SPILL!", "Err:502", "#####"],
)
def test_a_spreadsheets_error_is_unknown(fault):
    cells = dict.fromkeys(("cost", "tokens_in", "end_time", "model", "ok"), fault)
    (entry,) = read(saved_as("csv", {**cells, "error": "Timeout"}), scores={"ok": "ok"})
    (trace,) = entry.records
    assert (trace.cost_usd, trace.input_tokens, trace.ended_at, trace.request_model) == (None,) * 4
    assert trace.error == "Timeout"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"input_tokens": 12, "cached_input_tokens": 9000}, 9012),
        ({"input_tokens": 12, "cached_tokens": 10, "cache_write_input_tokens": 400}, 422),
        ({"input_tokens": 9500, "cached_tokens": 9000}, 9500),
        ({"input_tokens": 9500, "cache_read_input_tokens": 9000}, 18500),
        ({"usage": {"input_tokens": 12, "cache_read_input_tokens": 9000}}, 9012),
    ],
)
def test_input_tokens_include_the_cache(counts, expected):
    assert traces(saved_as("csv", counts))[0].input_tokens == expected


@pytest.mark.parametrize("columns", [{}, {"error": "status_code"}])
@pytest.mark.parametrize("layout", ["csv", "lines"])
def test_only_a_failing_http_status_is_an_error(layout, columns):
    statuses = [200, "200 OK", 201.0, "", 429, "503 Service Unavailable"]
    read = traces(saved_as(layout, *({"status_code": each} for each in statuses)), columns=columns)
    assert [trace.error and "".join(filter(str.isdigit, trace.error)) for trace in read] == [None] * 4 + [
        "429",
        "503",
    ]
    assert not any(OUTCOME_TAG in trace.tags for trace in read)


@pytest.mark.parametrize("file_format", ["table", "auto"])
@pytest.mark.parametrize("column", ["user_id", "user_id_hash"])
@pytest.mark.parametrize(("cell", "user"), [("ada@example.com", "ada@example.com"), (42, "42")])
def test_a_users_id_is_hashed_under_either_name(file_format, column, cell, user):
    row = json.dumps({"started_at": "2026-12-01T09:00:00Z", column: cell}).encode()
    (entry,) = FileReader(file_format, TableOptions()).read_bytes(row, "upload")
    assert entry.records[0].user_id_hash == hashlib.sha256(user.encode()).hexdigest()


def test_a_digest_is_not_hashed_again_and_a_float_is_the_same_user():
    digest = hashlib.sha256(b"42").hexdigest()
    rows = saved_as(
        "csv", {"user_id_hash": digest.upper()}, {"user_id_hash": "42.0"}, {"user_id_hash": "NULL"}
    )
    assert [trace.user_id_hash for trace in traces(rows)] == [digest, digest, None]
