import pytest
import zstandard

from tests.support.histories import START, count, event, events_of, item, meta, task, tokens_of
from verdict.adapters.importers.histories.codex import CodexReader
from verdict.domain.ingest.histories.threads import HistoryScope

FIRST = task("t1", "Survey.", count(1000, 1000))


def call(call_id, name="exec_command", arguments='{"cmd": "make"}'):
    return item("function_call", call_id=call_id, name=name, arguments=arguments)


def output(call_id, text):
    return item("function_call_output", call_id=call_id, output=text)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([count(100, 100), count(100, 100), count(200, 100)], 200),
        ([count(500, 500), count(100, 100)], 600),
        ([count(100), count(350), count(40)], 390),
        ([count(100, 100), event("token_count", info=None), count(100, 100)], 100),
    ],
)
def test_counters_that_repeat_restart_or_omit_the_last_response(counts, expected, histories):
    histories.codex("a", meta("a"), *task("t1", "Go.", *counts))
    histories.scan()

    assert tokens_of(histories.runs()["a"]) == expected
    assert histories.traces() == {}


def test_a_turn_ends_as_its_task_says_and_may_hold_two_prompts(histories):
    def opened(turn_id):
        return event("turn_started", turn_id=turn_id), event("user_message", message="Go.")

    said = event("agent_message", message="Working.")
    histories.codex(
        "a",
        meta("a"),
        *task("t1", "Build.", event("user_message", message="Quickly."), said),
        *(*opened("t2"), said, event("turn_aborted", turn_id="t2", reason="replaced")),
        *(*opened("t3"), event("turn_complete", turn_id="t3", error={"message": "Context full"})),
        *(*opened("t4"), said),
    )
    histories.scan()

    turns = histories.runs()["a"]["turns"]
    assert [turn["status"] for turn in turns] == ["completed", "cancelled", "failed", "unknown"]
    assert [turn["final_response_redacted"] for turn in turns] == ["Done.", None, None, None]
    assert turns[0]["user_request_redacted"] == "Build.\n\nQuickly."


def test_a_usage_record_replaces_a_count_that_was_already_stored(on_both):
    start = meta("a"), *task("t1", "Go.", count(100, 100))[:-1]
    on_both.codex("a", *start)
    on_both.scan()
    usage = {"response_id": "r1", "usage": {"input_tokens": 120, "output_tokens": 5}}
    record = {"type": "token_usage_record", "payload": usage}
    on_both.codex("a", *start, record, record)
    on_both.scan()

    run = on_both.runs()["a"]
    assert (tokens_of(run), len(events_of(run, "model_call"))) == (120, 1)


def test_a_fork_is_uncertain_until_its_parent_appears(on_both):
    on_both.codex("b", meta("b", forked_from_id="a"), *FIRST, *task("t2", "Fix.", count(1500, 500)), minute=5)
    on_both.scan()
    assert {turn["token_usage_basis"] for turn in on_both.runs()["b"]["turns"]} == {"uncertain"}

    on_both.codex("a", meta("a"), *FIRST)
    on_both.scan()

    (turn,) = on_both.runs()["b"]["turns"]
    assert (turn["sequence"], turn["total_tokens"], turn["token_usage_basis"]) == (0, 550, "complete")
    assert on_both.scan()["files_read"] == 0


def test_a_parent_whose_file_has_gone_still_bounds_its_fork(histories):
    parent = histories.codex("a", meta("a"), *FIRST)
    histories.scan()
    parent.unlink()
    histories.codex(
        "b", meta("b", forked_from_id="a"), *FIRST, *task("t2", "Fix.", count(1500, 500)), minute=5
    )
    histories.scan()

    assert histories.requests() == {"a": ["Survey."], "b": ["Fix."]}


def test_without_turn_ids_a_fork_keeps_a_prompt_that_repeats_its_parents(histories):
    prompt = event("user_message", message="Go on.")
    histories.codex("a", meta("a"), prompt, count(100, 100))
    histories.codex(
        "b", meta("b", forked_from_id="a"), prompt, count(100, 100), prompt, count(300, 200), minute=5
    )
    histories.scan()

    assert histories.requests() == {"a": ["Go on."], "b": ["Go on."]}
    assert tokens_of(histories.runs()["b"]) == 200


def test_a_fork_by_reference_does_not_start_from_zero(histories):
    base = {"forked_from_id": "a", "history_base": {"thread_id": "a", "end_ordinal_exclusive": 5}}
    histories.codex("a", meta("a"), *FIRST)
    histories.codex(
        "resent", meta("resent", **base), *task("t2", "Fix.", count(1000, 1000), count(1200, 200))
    )
    histories.codex("totals", meta("totals", **base), *task("t3", "Fix.", count(1200), count(1500)))
    histories.scan()

    runs = histories.runs()
    assert tokens_of(runs["resent"]) == 200
    assert (tokens_of(runs["totals"]), runs["totals"]["turns"][0]["token_usage_basis"]) == (300, "partial")


def test_a_thread_keeps_the_turns_of_a_part_that_has_gone(histories):
    first = histories.codex("a", meta("a"), *FIRST)
    histories.scan()
    started_at = histories.runs()["a"]["started_at"]
    first.unlink()
    histories.codex(f"a_{'1' * 36}", meta("a"), *task("t2", "Fix."), minute=5)
    histories.scan()

    run = histories.runs()["a"]
    assert [(turn["sequence"], turn["user_request_redacted"]) for turn in run["turns"]] == [
        (0, "Survey."),
        (1, "Fix."),
    ]
    assert run["started_at"] == started_at


def test_a_command_is_one_event_however_often_its_end_is_told(histories):
    ended = {"type": "CommandExecution", "id": "c1", "command": ["sh", "-lc", "make"], "exit_code": 2}
    work = [
        *(call("c1"), output("c1", "Process running with session ID 7\nOutput:\n")),
        *(call("c2", "write_stdin", '{"session_id": 7}'), event("item_completed", item=ended)),
        output("c2", "Process exited with code 2\nOutput:\nfailed"),
        *(call("c3"), output("c3", "Exit code: 0\nOutput:\nExit code: 9")),
        *(call("c4"), output("c4", "aborted by user")),
    ]
    histories.codex("a", meta("a"), *task("t1", "Build.", *work))
    histories.scan()

    run = histories.runs()["a"]
    assert len(events_of(run, "tool_call")) == 4
    assert [(each["status"], each["attributes"].get("exit_code")) for each in events_of(run, "command")] == [
        *(("failed", 2), ("completed", 0), ("unknown", None))
    ]


def test_the_fuller_form_of_a_file_is_read_and_a_broken_one_is_reported(histories):
    path = histories.codex("a", meta("a"), *FIRST, *task("t2", "Fix."))
    lines = path.read_bytes().splitlines(keepends=True)
    path.with_suffix(".jsonl.zst").write_bytes(b"".join(map(zstandard.compress, lines)))
    path.write_bytes(b"".join(lines[:5]))
    path.with_name("rollout-2026-08-03T10-00-00-b.jsonl.zst").write_bytes(b"not compressed")

    assert histories.scan()["skip_reasons"] == {"unreadable_file": 1}
    assert histories.requests() == {"a": ["Survey.", "Fix."]}


def test_the_ids_of_steps_never_change():
    """If they did, the next scan would store every history a second time."""
    reader = CodexReader("a", START, excerpt=str)
    reader.read([meta("a"), *task("t1", "Go.", call("c1"), count(100, 100))])
    (transcript,) = reader.finish([]).transcripts

    assert [HistoryScope().record_id(step.key) for step in transcript.steps] == [
        "8c61cd2bb7a801e014a95b095d98ffc4",
        "b5329f3b39d378938e508e17ce175dfc",
        "5e06e8bc3d7fab35d1326dfdf5450908",
        "2e756c9775a49403b8c0216af4d0ac68",
        "42d3a7c2e68d87092f36738346dfa1a3",
        "aeea96c789bc9e480ad2f0513fb34fd4",
        "4159563d1e6fa12c72054bb06e21fd77",
    ]
