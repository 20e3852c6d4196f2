"""Runs, turns, tools and helpers. Their provider calls are in test_agent_calls.py."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import verdict
from tests.support.agent_sdk import stored
from verdict.storage import SQLiteStorage


def every_helper(turn):
    turn.record_instruction(name="system", text="Be brief")
    turn.record_context(name="policy", value={"days": 30}, source="wiki", available=False)
    with turn.tool("lookup", arguments={"id": 7}, call_id="c1") as tool:
        tool.set_output({"found": True})
    with suppress(KeyError), turn.tool("refund", call_id="c2"):
        raise KeyError("no: such order")
    turn.record_command(command="make", exit_code=2, cwd="/srv", stdout=b"out\xff", stderr="err")
    turn.record_test(command="pytest", exit_code=0, passed=3, output="ok")
    turn.record_artifact(path=Path("/srv"), action="create", authoritative=True)
    turn.record_retry(reason="busy", attempt=2)
    turn.record_handoff(agent_name="billing", child_run_id="r2")
    turn.record_feedback(kind="thumbs_down")
    turn.record_outcome("topic", "refunds")
    turn.set_output("Done")


PATH_HASH = hashlib.sha256(b"/srv").hexdigest()
# For each event: its type, its status, what is always kept, and its content.
EXPECTED = [
    (
        "instruction",
        "completed",
        {"name": "system", "source": "application", "available": True},
        {"text": "Be brief"},
    ),
    (
        "context",
        "completed",
        {"name": "policy", "source": "wiki", "available": False},
        {"value": {"days": 30}},
    ),
    ("tool_call", "completed", {"tool_name": "lookup", "call_id": "c1"}, {"arguments": {"id": 7}}),
    (
        "tool_result",
        "completed",
        {"tool_name": "lookup", "call_id": "c1", "is_error": False},
        {"result": {"found": True}},
    ),
    ("tool_call", "completed", {"tool_name": "refund", "call_id": "c2"}, {}),
    (
        "tool_result",
        "failed",
        {"tool_name": "refund", "call_id": "c2", "is_error": True, "result": {"error_type": "KeyError"}},
        {"result": {"error_type": "KeyError", "message": "'no: such order'"}},
    ),
    (
        "command",
        "failed",
        {"exit_code": 2, "cwd_hash": PATH_HASH},
        {"command": "make", "stdout": "out\ufffd", "stderr": "err"},
    ),
    (
        "test_result",
        "completed",
        {"exit_code": 0, "passed": 3, "failed": 0, "skipped": 0},
        {"command": "pytest", "output": "ok"},
    ),
    ("artifact", "completed", {"path_hash": PATH_HASH, "action": "create", "authoritative": True}, {}),
    ("retry", "completed", {"attempt": 2, "operation": ""}, {"reason": "busy"}),
    (
        "subagent",
        "completed",
        {"agent_name": "billing", "child_run_id": "r2", "action": "handoff", "state": "started"},
        {},
    ),
    ("feedback", "completed", {"kind": "thumbs_down", "value": True}, {}),
    ("outcome", "completed", {"name": "topic", "source": "application"}, {"value": "refunds"}),
    ("outcome", "completed", {"name": "resolved", "source": "application", "value": False}, {}),
]


@pytest.mark.parametrize("content", [True, False])
def test_every_helper(start, storage_url, content):
    start(storage=storage_url, capture_content=content, service_name="support", tenant_id="acme")
    with verdict.agent_run(name="helper", version="2", session_id="c-1") as run:
        with run.turn(user_input="Help") as turn:
            every_helper(turn)
        run.record_business_outcome("resolved", False)

    bundle = stored(run)
    assert [(each.event_type, each.status, each.attributes) for each in bundle.events] == [
        (kind, status, facts | text if content else facts) for kind, status, facts, text in EXPECTED
    ]
    assert bundle.events[0].privacy_classification == ("redacted" if content else "omitted")
    assert bundle.events[3].parent_event_id == bundle.events[2].event_id
    (kept,) = bundle.turns
    assert (kept.user_request_redacted, kept.final_response_redacted, kept.response_state) == (
        ("Help", "Done", "present") if content else (None, None, "not_captured")
    )
    assert (bundle.run.status, bundle.run.session_id, bundle.run.service_name) == (
        "completed",
        "c-1",
        "support",
    )
    assert (run.tenant_id, bundle.session.source_kind) == ("acme", "verdict_sdk")
    assert verdict.get_client().storage.list_agent_run_bundles("acme") == [bundle]


def test_each_step_is_committed_before_it_returns(start, tmp_path):
    start(storage=f"sqlite:///{tmp_path / 'v.db'}")
    with SQLiteStorage(tmp_path / "v.db") as reader, verdict.agent_run(name="a") as run:
        with run.turn(user_input="Hi") as turn, turn.tool("slow"):
            seen = reader.get_agent_run_bundle(run.tenant_id, run.run_id)
        assert (seen.run.status, seen.turns[0].status, len(seen.events)) == ("unknown", "unknown", 1)
    assert stored(run).turns[0].response_state == "missing"


async def test_an_awaited_exit_commits_what_helpers_queued(start, tmp_path):
    start(storage=f"sqlite:///{tmp_path / 'v.db'}")
    with SQLiteStorage(tmp_path / "v.db") as reader:
        async with verdict.agent_run(name="a") as run, run.turn(user_input="Hi") as turn:
            async with turn.tool("wait") as tool:
                tool.set_output("ok")
            every_helper(turn)
        seen = reader.get_agent_run_bundle(run.tenant_id, run.run_id)
    assert (seen.run.status, len(seen.events)) == ("completed", 15)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError(), "failed"),
        (TimeoutError(), "timed_out"),
        (asyncio.CancelledError(), "cancelled"),
        (KeyboardInterrupt(), "cancelled"),
        (SystemExit(0), "completed"),
        (SystemExit(3), "failed"),
    ],
)
def test_exceptions_propagate_and_set_the_status(start, error, status):
    start()
    with pytest.raises(type(error)) as caught, verdict.agent_run(name="a") as run:  # noqa: SIM117
        with run.turn(user_input="Hi") as turn, turn.tool("t"):
            raise error
    bundle = stored(run)
    assert caught.value is error
    assert {bundle.run.status, bundle.turns[0].status, bundle.events[1].status} == {status}


async def test_a_run_that_is_cancelled_while_it_opens_is_closed(start):
    async def work():
        async with run:
            await asyncio.Event().wait()

    start()
    run = verdict.agent_run(name="a")
    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert stored(run).run.status == "cancelled"


def test_misuse_is_refused(start):
    with pytest.raises(RuntimeError, match="init"):
        verdict.agent_run(name="a")
    start()
    with verdict.agent_run(name="a") as run:
        with pytest.raises(RuntimeError, match="has had none"):
            run.record_business_outcome("resolved", True)
        with run.turn(user_input="Hi") as turn:
            with pytest.raises(RuntimeError, match="nested"), run.turn(user_input="Again"):
                pass
            tool = turn.tool("never opened")
            for bad in (
                lambda: verdict.agent_run(name=" "),
                lambda: verdict.agent_run(name="a", session_id="x" * 300),
                lambda: run.turn(user_input=None),
                lambda: turn.set_output({"text": "Hi"}),
                lambda: turn.tool(""),
                lambda: turn.record_feedback(kind="love"),
                lambda: turn.record_outcome("", True),
            ):
                with pytest.raises(ValueError, match=r"must|one of"):
                    bad()
    for late in (
        run.__enter__,
        tool.__enter__,
        lambda: run.turn(user_input="Hi"),
        lambda: run.record_business_outcome("resolved", True),
        lambda: turn.set_output("Hi"),
        lambda: turn.record_retry(reason="busy", attempt=1),
        lambda: tool.set_output(1),
    ):
        with pytest.raises(RuntimeError):
            late()
    assert (len(stored(run).turns), stored(run).events) == (1, ())


def test_nested_runs_follow_their_parent_in_and_out_of_the_sample(start):
    start(sample_rate=0.5)
    outcomes = set()
    for _ in range(40):
        with verdict.agent_run(name="parent", session_id="c-1") as parent, parent.turn(user_input="Hi"):  # noqa: SIM117
            with verdict.agent_run(name="child") as child, child.turn(user_input="Look") as turn:
                every_helper(turn)
        kept = stored(child)
        family = kept and (kept.run.parent_run_id == parent.run_id, kept.run.session_id)
        outcomes.add((parent.sampled, child.sampled, stored(parent) is not None, family))
    assert outcomes == {(True, True, True, (True, "c-1")), (False, False, False, None)}


async def test_turns_and_tools_may_run_side_by_side(start):
    def use_tool(turn, number):
        with turn.tool("work", arguments=number):
            pass

    async def answer(request):
        async with run.turn(user_input=request) as turn:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(use_tool, [turn] * 8, range(8)))

    start()
    async with verdict.agent_run(name="a") as run:
        await asyncio.gather(answer("one"), answer("two"))
    bundle = stored(run)
    assert [each.user_request_redacted for each in bundle.turns] == ["one", "two"]
    assert [each.sequence for each in bundle.events] == [*range(16)] * 2


def test_values_are_copied_and_bounded(start):
    class Unreadable(dict):
        def items(self):
            raise OSError

    deep = {}
    for _ in range(100):
        deep = {"in": deep}
    start(buffered_writes=True)
    with verdict.agent_run(name="a") as run, run.turn(user_input="é" * 3000) as turn:
        for value in (changing := [1], float("nan"), Unreadable(a=1), ["x" * 9000, "y" * 9000], deep):
            turn.record_context(name="n", value=value)
        changing.append(2)
    bundle = stored(run)
    *values, cut = (each.attributes["value"] for each in bundle.events)
    assert values == [[1], "<OMITTED:non_finite>", "<OMITTED:invalid>", "<OMITTED:oversize>"]
    assert "<OMITTED:bounded>" in str(cut)
    assert (bundle.turns[0].user_request_redacted, bundle.turns[0].request_truncated) == ("é" * 2048, True)


def test_ids_and_configuration_digests_are_stable(start):
    def attempt(**options):
        with verdict.agent_run(name="a", **options) as run:
            pass
        return stored(run).run

    start()
    assert attempt(external_id="job-1").run_id == attempt(external_id="job-1").run_id != attempt().run_id
    configurations = {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1, 2: object}
    first, same, other = (attempt(configuration=each).configuration_fingerprint for each in configurations)
    assert first == same != other


def test_an_agent_can_be_replayed_and_is_not_recorded_then(start, tmp_path):
    client, runs = start(), []

    def application(messages):
        assert verdict.get_client() is client
        with verdict.agent_run(name="support") as run, run.turn(user_input="Hi") as turn:
            every_helper(turn)
        runs.append(run)
        return "Hello"

    (tmp_path / "set.csv").write_text("prompt\nHi\n")
    result = verdict.replay(
        tmp_path / "set.csv", target=application, original_target=application, storage=tmp_path / "replays.db"
    )

    assert (result.pairs, bool(runs)) == (1, True)
    assert verdict.get_client().storage.list_agent_run_bundles(runs[0].tenant_id) == []
