import pytest

from tests.support import histories
from tests.support.forms import at_this_machine, export, hidden, upload
from verdict.entrypoints.web import forms


@pytest.fixture
def web(sqlite_url):
    with at_this_machine(sqlite_url) as visitor:
        yield visitor


def test_a_path_is_imported_only_as_it_was_just_previewed(web, tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(export(3))
    first, second = ({"path": str(tmp_path / name), "format": "verdict"} for name in "ab")
    assert "Preview exactly this" in web.post("settings", "import_file", 400, **first).text
    assert "Question 2" in web.post("settings", "preview_file", **first).text
    assert "Welcome" in web.get("settings").text
    web.post("settings", "import_file", 400, **second)
    web.post("settings", "import_file", 400, **first | {"format": "auto"})
    assert "3 records imported" in web.post("settings", "import_file", **first).text
    web.post("settings", "import_file", 400, **first)


def test_histories_are_approved_by_folder_and_scheduled_only_on_request(web, tmp_path):
    folder = tmp_path / "claude"
    lines = [histories.user("u1", "Fix it"), histories.reply("m1", "Done")]
    histories.write_lines(folder / "projects" / "app" / "one.jsonl", lines)
    asked = {"read-claude-code": "true", "claude-code": str(folder), "read-codex": "true"}
    approved = hidden(web.post("settings", "preview_histories", **asked))
    web.post("settings", "import_histories", 400, **asked)
    done = web.post("settings", "import_histories", **approved).text
    assert "1 agent run new or changed" in done and "<th>Claude Code</th>" in done
    assert str(folder) not in web.get("monitor/schedule").text
    approved = hidden(web.post("settings", "preview_histories", **asked))
    assert "0 agent runs" in web.post("settings", "import_histories", scheduled="true", **approved).text
    assert str(folder) in web.get("monitor/schedule").text
    assert str(folder) not in web.post("monitor/schedule", "remove", step="capture").text


def test_a_codex_run_does_not_call_its_tokens_unreported(web, tmp_path):
    records = [histories.meta("one"), *histories.task("t1", "Fix it", histories.count(900))]
    histories.write_lines(tmp_path / "codex" / "rollout-one.jsonl", records)
    asked = {"read-codex": "true", "codex": str(tmp_path / "codex")}
    web.post("settings", "import_histories", **hidden(web.post("settings", "preview_histories", **asked)))
    page = web.get("explore/runs/run", id="one").text
    assert "<dd>900 " in page and "no call is stored" in page and "not reported" not in page


def test_a_trace_without_content_is_called_historical(web):
    upload(web, export(1, prompt_redacted=None, response_redacted=None))
    assert "The text of this call was not captured" in web.get("explore/trace", id="t0").text


def test_the_demo_gets_a_store_of_its_own(web, demo_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo.db").rename("verdict-demo.db")
    upload(web, export(2))
    # The demo is ready only after the request for its page has begun.
    monkeypatch.setattr(forms, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(forms, "_job", lambda context, form: context.job(form["job"], 60))
    assert "synthetic demo data" in web.post("settings", "load_demo").text
    preview = web.post("settings", "preview_file", file=("calls", export(1)), format="verdict")
    assert "never mixed" in web.post("settings", "import_file", 400, **hidden(preview)).text
    assert "There is no store" in web.post("settings", "open_store", 400, storage="typo.db").text
    own = web.post("settings", "open_store").text
    assert "synthetic demo data" not in own and ">2</a>" in own


def test_the_snippet_never_names_the_demos_store(web, demo_url, sqlite_url):
    assert sqlite_url in web.get("settings").text
    with at_this_machine(demo_url) as demo:
        page = demo.get("settings").text
    assert "verdict.init(" in page and "demo.db" not in page


def test_an_upload_is_previewed_again_with_other_columns(web):
    table = b"timestamp,prompt,said,ok\n2026-12-01T09:00:00Z,Where is my parcel?,On its way,true\n"
    first = web.post("settings", "preview_file", file=("calls.csv", table))
    assert "On its way" not in first.text.partition("The column for each field")[0]
    held = {"upload": hidden(first)["upload"]}
    refused = web.post("settings", "preview_file", 400, **{"field-3": "response_redacted=typo"}, **held)
    assert hidden(refused)["upload"] == held["upload"]
    web.post("settings", "preview_file", 400, upload="0" * 64)
    said = {"field-3": "response_redacted=said"}
    second = web.post("settings", "preview_file", **said, **{"other-2": "score=ok"}, **held)
    web.post("settings", "import_file", 400, **hidden(first) | said)
    web.post("settings", "import_file", **hidden(second))
    assert "On its way" in web.get("explore", q="judge.ok=pass").text


@pytest.mark.parametrize(
    "table",
    [
        "Export of May\nwann;frage <b>\n2026-12-01;Mail jo@example.com\n",
        '{"wann": "2026-12-01", "frage <b>": "Mail jo@example.com"}\n',
    ],
)
@pytest.mark.parametrize("way", ["upload", "folder"])
def test_a_table_with_no_known_column_shows_its_columns_to_choose_from(web, tmp_path, table, way):
    (folder := tmp_path / "calls").mkdir()
    (folder / "may").write_text(table)
    if way == "upload":
        first = web.post("settings", "preview_file", 400, file=("may", table.encode()))
    else:
        first = web.post("settings", "preview_file", path=str(folder))
    assert '"prompt_redacted=frage &lt;b&gt;"' in first.text and "Mail &lt;EMAIL&gt;" in first.text
    assert "jo@example.com" not in first.text and "--" not in first.text.replace(
        hidden(first).get("upload", "\0"), ""
    )
    chosen = {"field-1": "started_at=wann", "field-2": "prompt_redacted=frage <b>"}
    second = web.post("settings", "preview_file", **hidden(first) | chosen)
    assert "1 record imported" in web.post("settings", "import_file", **hidden(second)).text


def test_a_table_of_scores_and_an_http_status_need_no_choice(web):
    calls = b"trace_id,timestamp,prompt,status_code\na,2026-12-01,Hi,200\nb,2026-12-01,Ho,503\n"
    for table in calls, b"trace_id,name,value,timestamp\na,stars,4,2026-12-02\n":
        preview = web.post("settings", "preview_file", file=("table.csv", table))
        assert "Other columns" not in preview.text
        web.post("settings", "import_file", **hidden(preview))
    assert "1 trace" in web.get("explore", q="score.stars=4 provider_error=false").text


def test_an_upload_past_the_limit_is_refused_with_the_next_step(web):
    refused = web.post("evaluate/inspect", "analyse", 413, file=("chats", b"x" * 11 * 2**20))
    assert "use the verdict command" in refused.text


def test_an_import_is_listed_and_undone_after_a_preview(web):
    upload(web, export(2))
    second = import_id_in(upload(web, export(5)))
    web.post("settings", "undo_import", 400, import_id=second)
    preview = web.post("settings", "preview_undo", import_id=second)
    assert "what it added: 3 calls." in preview.text
    done = web.post("settings", "undo_import", **hidden(preview)).text
    assert "Deleted 3 calls" in done and "Undone on" in done and "<td>2 calls</td>" in done
    assert "has no import" in web.post("settings", "preview_undo", 400, import_id="<b>").text


def import_id_in(response):
    return response.text.partition("This is import <code>")[2].partition("<")[0]
