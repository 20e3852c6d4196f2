import asyncio
import os

import pytest

from tests.support.histories import meta, reply, tokens_of, tool_result, tool_use, user, write_lines
from tests.support.store_files import readable
from tests.support.telemetry import Imported
from verdict.adapters.importers.histories.files import LocalHistoryFiles
from verdict.adapters.sql.ingest.records import RecordWriter
from verdict.app.ingest.histories import preview_roots
from verdict.domain.errors import StoreUnavailableError
from verdict.domain.ingest.histories.transcript import Source
from verdict.entrypoints.services import open_store

ASKED = user("u1", "First."), reply("m1", "Done.")


def test_a_rescan_reads_only_what_changed_and_keeps_what_has_gone(on_both):
    gone = on_both.claude("gone", user("u0", "Old."))
    on_both.claude("still", user("u9", "Same."))
    on_both.claude("s", *ASKED)
    on_both.scan()
    gone.unlink()
    on_both.claude("s", *ASKED, reply("m2", tool_use("t1"), stop="tool_use"))

    result = on_both.scan()

    runs = on_both.runs()
    assert (result["files"], result["files_read"], result["stored"]) == (2, 1, 1)
    assert runs.keys() == {"gone", "still", "s"}
    assert (runs["s"]["status"], runs["s"]["turns"][0]["status"], tokens_of(runs["s"])) == (
        "unknown",
        "unknown",
        210,
    )


def test_an_original_that_appears_later_takes_back_its_records(on_both):
    on_both.claude("agent-replay", *ASKED)
    on_both.claude("fork", *ASKED, user("u2", "Second."), minute=5)
    on_both.scan()
    on_both.claude("original", *ASKED)
    on_both.scan()

    assert on_both.requests() == {"original": ["First."], "fork": ["Second."]}
    assert on_both.traces()["m1"]["tags"]["verdict.agent_run_id"] == "original"


def test_credit_stays_put_when_the_original_grows_or_goes(histories):
    histories.claude("original", *ASKED)
    histories.claude("fork", *ASKED, user("u2", "Second."), minute=5)
    histories.scan()
    original = histories.claude("original", *ASKED, user("u3", "Third."), minute=9)
    histories.scan("--reread")
    original.unlink()
    histories.scan("--reread")

    assert histories.requests() == {"original": ["First.", "Third."], "fork": ["Second."]}


def test_an_older_copy_of_a_file_undoes_nothing(histories):
    start = user("u1", "First."), reply("m1", "Half", output=1, stop=None)
    histories.claude("s", *start, reply("m1", "and the rest.", output=50))
    histories.scan()
    before = histories.runs(), histories.traces()
    histories.claude("s", *start)

    assert histories.scan()["stored"] == 0
    assert (histories.runs(), histories.traces()) == before


def test_nothing_is_remembered_of_a_thread_whose_evidence_was_not_committed(
    histories, monkeypatch, verdict_cli
):
    async def fail(*args, **options):
        raise StoreUnavailableError("full")

    histories.claude("s", *ASKED)
    with monkeypatch.context() as patch:
        patch.setattr(RecordWriter, "save", fail)
        root = histories.roots[Source.CLAUDE_CODE]
        verdict_cli("import", "local", "--claude-root", root, "--storage", histories.storage, exit_code=1)

    assert histories.scan()["stored"] == 1


async def test_two_scans_at_once_count_a_copy_once(store, tmp_path):
    scans = [
        {Source.CLAUDE_CODE: write_lines(tmp_path / name / "shop" / f"{name}.jsonl", ASKED).parents[1]}
        for name in "ab"
    ]
    results = await asyncio.gather(*(store.history_import().run("t", roots) for roots in scans))

    assert sorted(each.summary.stored for each in results) == [0, 1]


async def test_a_run_of_20_000_events_is_stored_whole_and_read_in_pages(sqlite_url, tmp_path):
    calls = [tool_use(f"t{n}", "Read") for n in range(10_000)]
    records = [user("u1", "Read it all."), *(reply(f"m{n}", *calls[n::100]) for n in range(100))]
    write_lines(
        tmp_path / "projects/shop/s.jsonl", [*records, *(tool_result(f"t{n}", "ok") for n in range(10_000))]
    )
    store = open_store(sqlite_url)
    try:
        await store.history_import().run("t", {Source.CLAUDE_CODE: tmp_path})
        runs = store.runs
        (turn,) = (await runs.turns("t", "s")).items
        pages = [await runs.events("t", "s", turn.turn.turn_id, 1000)]
        while pages[-1].next:
            pages.append(await runs.events("t", "s", turn.turn.turn_id, 1000, str(pages[-1].next)))
    finally:
        await store.close()

    assert [event.sequence for page in pages for event in page.items] == list(range(20_100))


def test_text_is_redacted_before_it_is_cut(histories):
    address = "jane.doe@example.com"
    histories.claude(
        "s",
        user("u1", f"{'word ' * 817}{address} {'more ' * 100}"),
        reply("m1", tool_use("t1", "Read")),
        tool_result("t1", f"{'word ' * 398}{address} {'more ' * 9000}"),
    )
    histories.scan()

    (turn,) = histories.runs()["s"]["turns"]
    result = turn["events"][-1]["attributes"]["result"]
    assert turn["request_truncated"]
    assert turn["user_request_redacted"].endswith("word <EMAIL> mor")
    assert result.endswith("word <EMAIL> mo<OMITTED:oversize>")


def test_without_content_no_text_or_path_is_stored_until_it_is_asked_for(histories, tmp_path):
    work = reply("m1", "Saffron", tool_use("t1", command="saffron")), tool_result("t1", "saffron")
    histories.claude("s", user("u1", "Saffron?"), *work)
    histories.scan("--no-capture-content")

    stored = b"".join(readable(path.read_bytes()) for path in tmp_path.glob("verdict.db*")).lower()
    assert (b"bash" in stored, b"saffron" in stored, b"shop" in stored) == (True, False, False)
    assert histories.runs()["s"]["turns"][0]["request_state"] == "not_captured"
    histories.scan()
    assert histories.requests() == {"s": ["Saffron?"]}


def test_your_own_prices_are_used(histories, tmp_path):
    (tmp_path / "prices.toml").write_text('["claude-*"]\ninput = 0\noutput = 1000\n')
    histories.claude("s", *ASKED)
    histories.scan("--prices", tmp_path / "prices.toml")

    assert histories.traces()["m1"]["cost_usd"] == pytest.approx(0.01)


def test_scopes_keep_two_histories_apart(histories):
    histories.claude("s", *ASKED)
    histories.scan()
    histories.scan("--source-scope", "laptop")

    assert list(histories.requests().values()) == [["First."], ["First."]]


@pytest.mark.parametrize("below", [False, True])
def test_only_transcripts_are_listed_from_a_home_or_its_folder(below, histories):
    claude, codex = histories.roots.values()
    wanted = [
        histories.claude("s", *ASKED),
        histories.claude("s/subagents/workflows/w/agent-1", *ASKED),
        histories.codex("a", meta("a")),
        write_lines(codex / "archived_sessions/rollout-2026-08-03T08-00-00-b.jsonl", [meta("b")]),
    ]
    for other in (
        "s/subagents/journal",
        "s/tool-results/agent-2",
        "memory/notes",
        "../../history",
        "../../todos/x",
    ):
        histories.claude(other, *ASKED)
    for other in ("history.jsonl", "auth.json", "sessions/session_index.jsonl"):
        write_lines(codex / other, [meta("c")])
    os.mkfifo(claude / "projects/shop/pipe.jsonl")
    roots = (
        {Source.CLAUDE_CODE: claude / "projects", Source.CODEX: codex / "sessions"}
        if below
        else histories.roots
    )

    found = preview_roots(LocalHistoryFiles(), roots)

    assert sorted(path for each in found for path in each.paths) == sorted(map(str, wanted))
    assert sum(each.bytes for each in found) == sum(path.stat().st_size for path in wanted)


def test_a_preview_finds_the_configured_homes_and_writes_nothing(
    histories, verdict_cli, tmp_path, monkeypatch
):
    histories.claude("s", *ASKED)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(histories.roots[Source.CLAUDE_CODE]))
    before = sorted(tmp_path.rglob("*"))

    shown = verdict_cli("import", "local", "--preview", "--storage", histories.storage).stdout

    assert "1 file, " in shown
    assert "No such folder." in shown
    assert sorted(tmp_path.rglob("*")) == before


def test_a_mistyped_root_is_an_error(verdict_cli, sqlite_url, tmp_path):
    result = verdict_cli(
        "import", "local", "--claude-root", tmp_path / "nope", "--storage", sqlite_url, exit_code=2
    )

    assert "No such folder" in result.stderr


def test_naming_one_root_reads_no_other_history(histories, verdict_cli, monkeypatch):
    histories.claude("private", user("u1", "Hi"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(histories.roots[Source.CLAUDE_CODE]))
    command = "import", "local", "--storage", histories.storage

    assert verdict_cli.json(*command, "--codex-root", histories.roots[Source.CODEX])["files"] == 0
    assert verdict_cli.json(*command)["files"] == 1


async def judged_units(storage):
    store = open_store(storage)
    try:
        return await Imported(store).rows("SELECT unit_id FROM judgments")
    finally:
        await store.close()


def test_a_run_that_proves_to_be_a_copy_takes_its_scores_and_judgments_with_it(on_both, verdict_cli):
    def scored():
        scores = verdict_cli.export("scores", on_both.storage)
        return {each.get("run_id") or each["session_id"] for each in scores}

    on_both.claude("fork", *ASKED, minute=5)
    on_both.claude("other", user("u7", "Other."), reply("m7", "Done."))
    on_both.scan()
    store = "--storage", on_both.storage
    verdict_cli("import", "file", "-", *store, input="run_id,session_id,name,value\nfork,,ok,1\n,fork,ok,1\n")
    for unit in ("run", "conversation"):
        verdict_cli("pipeline", "--unit", unit, "--judge-provider", "fake", *store)
    assert scored() == {"fork", "other"}

    on_both.claude("original", *ASKED)
    on_both.scan()

    assert on_both.runs().keys() == {"original", "other"}
    assert scored() == {"other"}
    assert asyncio.run(judged_units(on_both.storage)) == [("other",)] * 2


def test_a_conversation_keeps_its_verdicts_when_a_subagent_of_it_proves_to_be_a_copy(on_both, verdict_cli):
    on_both.claude("main", user("u7", "Other."), reply("m7", "Done."))
    on_both.claude("agent-replay", *({**each, "sessionId": "main"} for each in ASKED))
    on_both.scan()
    verdict_cli(
        "pipeline", "--unit", "conversation", "--judge-provider", "fake", "--storage", on_both.storage
    )
    verdicts = verdict_cli.export("scores", on_both.storage)
    assert "agent-replay" in on_both.runs()

    on_both.claude("original", *ASKED)
    on_both.scan()

    assert on_both.runs().keys() == {"original", "main"}
    assert verdict_cli.export("scores", on_both.storage) == verdicts != []
