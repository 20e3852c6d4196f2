"""The manual's Python runs, and the files that it shows can be read."""

import re
from itertools import pairwise
from pathlib import Path

import pytest
from anthropic import Anthropic

import verdict
from tests.docs.pages import blocks, on_this_machine, pages_with
from verdict.adapters.prices import PriceTable
from verdict_eval import load_rubric
from verdict_eval.judge_health import load_sentinel_set

REQUEST = "model='claude-haiku-4-5', max_tokens=9, messages=[{'role': 'user', 'content': 'Hello'}]"
CONTINUES = {"docs/read-port.md": "docs/agent-runs.md"}


@pytest.fixture
def follow(empty_folder, postgres_url):
    """Runs a page's blocks as one program, and gives its names."""

    def follow(page):
        names = follow(CONTINUES[page]) if page in CONTINUES else {"verdict": verdict, "client": Anthropic()}
        for code in blocks(page, "python"):
            code = on_this_machine(code, postgres_url).replace("create(...)", f"create({REQUEST})")
            assert not re.search("https?://", code), "An example must call no server but the test's own"
            exec(compile(code, page, "exec"), names)
        return names

    return follow


@pytest.mark.parametrize("page", pages_with("python"))
def test_a_pages_python_runs_without_a_warning(page, follow, caplog):
    follow(page)
    verdict.shutdown()
    assert [each.message for each in caplog.records if each.name == "verdict"] == []


def test_the_sdks_page_captures_what_it_says(follow):
    trace_id = follow("docs/sdk.md")["trace_id"]
    storage = verdict.get_client().storage
    assert storage.get_trace(trace_id).session_id == "chat-17"
    assert (len(storage.list_traces()), len(storage.list_spans())) == (2, 2)


def test_the_recorded_run_is_analysed_and_read(follow, capsys):
    assert follow("docs/read-port.md")["read"].status == "completed"
    assert "error required_step_missing" in capsys.readouterr().out


def test_redaction_gives_the_results_that_are_shown():
    (code,) = blocks("docs/redaction.md", "python")
    lines, names = code.splitlines(), {}
    exec(code, names)
    shown = [(call, result) for call, result in pairwise(lines) if result.startswith("# ")]
    assert shown and [(call, f"# {eval(call, names)!r}") for call, _ in shown] == shown


@pytest.fixture
def saved(empty_folder):
    """The one block of a page that has these words, as a file."""

    def saved(page, language, words=""):
        (text,) = (each for each in blocks(f"docs/{page}", language) if words in each)
        (path := Path(f"example.{language}")).write_text(text, encoding="utf-8")
        return path

    return saved


def test_the_prices(saved):
    call = verdict.Trace(request_model="house-1", input_tokens=10**6, output_tokens=10**6)
    assert PriceTable(saved("sdk.md", "toml")).cost_usd(call) == pytest.approx(1)


def test_the_redaction_rules(saved):
    storage = verdict.init(redaction_rules=saved("redaction.md", "toml")).storage
    storage.insert_trace(verdict.Trace("t", response_redacted="EMP-123456 at 8.8.8.8"))
    assert storage.get_trace("t").response_redacted == "<EMPLOYEE> at 8.8.8.8"


def test_the_rubric_and_the_sentinels(saved):
    rubric = load_rubric(saved("evaluation.md", "toml"))
    assert [each.requires_context for each in rubric.dimensions] == [False, True]
    name, examples = load_sentinel_set(saved("evaluation.md", "json", "set_name"))
    assert (name, len(examples)) == ("support-v1", 1)


def test_the_voice_conversation_and_the_spool_line(saved, verdict_cli):
    assert verdict_cli.json("import", "file", saved("telemetry-sources.md", "json", "speaker"))["stored"] == 1
    segment = saved("deployment.md", "json", "verdict-capture-v1").rename("verdict-agent-p-000001.jsonl")
    assert verdict_cli.json("import", "agent-file", segment)["stored"] == 1
