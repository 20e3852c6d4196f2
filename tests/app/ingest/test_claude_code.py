import pytest

from tests.support.histories import events_of, reply, tokens_of, tool_result, tool_use, user


def test_fragments_are_one_linked_trace_and_a_tool_only_call_has_no_text(histories):
    histories.claude(
        "s",
        user("u1", "Test it."),
        reply("m1", tool_use("t1", command="make test"), output=20, stop="tool_use"),
        tool_result("t1", "Exit code 2\n1 failed", is_error=True),
        reply("m2", "One test fails.", output=1, stop=None),
        reply("m2", "One test fails.", output=2, stop=None),
        reply("m2", "It is test_cart.", output=30),
    )
    histories.scan()

    run, traces = histories.runs()["s"], histories.traces()
    (turn,) = run["turns"]
    assert [each["event_type"] for each in turn["events"]] == [
        *("model_call", "tool_call", "tool_result", "command", "model_call")
    ]
    assert events_of(run, "command")[0]["attributes"] == {
        "call_id": "t1",
        "command": "make test",
        "exit_code": 2,
    }
    assert (traces["m1"]["response_redacted"], traces["m1"]["tool_calls"][0]["name"]) == (None, "Bash")
    assert (
        traces["m2"]["response_redacted"]
        == turn["final_response_redacted"]
        == "One test fails.\n\nIt is test_cart."
    )
    assert (traces["m2"]["input_tokens"], traces["m2"]["output_tokens"], traces["m2"]["latency_ms"]) == (
        105,
        30,
        None,
    )
    assert traces["m2"]["cost_usd"] > 0
    assert (turn["status"], turn["total_tokens"], turn["token_usage_basis"]) == ("completed", 260, "complete")


def test_an_answer_without_a_stop_reason_is_kept_and_its_usage_is_partial(histories):
    histories.claude("s", user("u1", "Explain."), reply("m1", "A long answer.", output=1, stop=None))
    histories.scan()

    (turn,) = histories.runs()["s"]["turns"]
    assert (turn["status"], turn["final_response_redacted"]) == ("completed", "A long answer.")
    assert (turn["output_tokens"], turn["total_tokens"], turn["token_usage_basis"]) == (1, None, "partial")
    assert histories.traces()["m1"]["tags"]["verdict.token_usage"] == "partial"


def test_failed_interrupted_and_unfinished_turns_have_no_answer(histories):
    failure = {"model": "<synthetic>", "content": [{"type": "text", "text": "API Error: 529"}]}
    histories.claude(
        "s",
        user("u1", "Deploy."),
        {"type": "assistant", "uuid": "e1", "message": failure, "isApiErrorMessage": True},
        user("u2", "Again."),
        reply("m1", "Deploying.", tool_use("t1", command="deploy"), stop="tool_use"),
        tool_result("t1", "The user rejected this.", is_error=True),
        user("u3", "[Request interrupted by user for tool use]"),
        user("u4", "Only build."),
        reply("m2", tool_use("t2", command="make"), stop="tool_use"),
    )
    histories.scan()

    run = histories.runs()["s"]
    assert [turn["status"] for turn in run["turns"]] == ["failed", "cancelled", "unknown"]
    assert {turn["response_state"] for turn in run["turns"]} == {"missing"}
    assert run["turns"][0]["input_tokens"] is None
    assert [each["status"] for each in events_of(run, "command")] == ["unknown"]


def test_only_what_a_person_typed_is_a_prompt(histories):
    histories.claude(
        "s",
        user("u1", "<command-name>/clear</command-name>"),
        user("u2", "<system-reminder>a\nb</system-reminder>\n<ide_selection>x</ide_selection> <b> is open"),
        user("u3", "Stop hook feedback: no"),
        user("u4", "Formatted.", origin={"kind": "hook"}),
        user("u5", [{"type": "image", "source": {}}]),
        user(
            "u6",
            "<command-message>r</command-message><command-name>/review</command-name><command-args>a<b</command-args>",
        ),
        user("u7", "Review the changes.", isMeta=True),
        reply("m1", "Fine."),
    )
    histories.claude("commands-only", user("u8", "<command-name>/model</command-name>"))

    assert histories.scan()["skip_reasons"] == {"no_run": 1}
    assert histories.requests() == {"s": ["<b> is open", None, "/review a<b"]}


def test_interleaved_sidechains_are_child_runs_that_their_calls_link_to(histories):
    side = {"isSidechain": True}
    histories.claude(
        "s",
        user("u1", "Look."),
        reply("m1", tool_use("t1", "Task", prompt="Left."), tool_use("t2", "Task", prompt="Right.")),
        user("r", "Right.", **side),
        user("l", "Left.", **side),
        reply("m2", "On the right.", parentUuid="r", **side),
        reply("m3", "On the left.", parentUuid="l", **side),
    )
    histories.scan()

    runs = histories.runs()
    assert [each["attributes"]["child_run_id"] for each in events_of(runs["s"], "subagent")] == [
        "inline:l",
        "inline:r",
    ]
    assert runs["inline:l"]["parent_run_id"] == "s"
    assert runs["inline:l"]["turns"][0]["final_response_redacted"] == "On the left."


@pytest.mark.parametrize("order", [("short", "full"), ("full", "short")])
def test_a_response_is_as_full_as_its_fullest_copy(order, histories):
    start = user("u1", "Explain."), reply("m1", "First.", output=1, stop=None)
    files = {"short": start, "full": (*start, reply("m1", "Second.", output=40), user("u2", "Thanks."))}
    for name in order:
        histories.claude(name, *files[name])
        histories.scan()

    assert histories.traces()["m1"]["response_redacted"] == "First.\n\nSecond."
    assert tokens_of(histories.runs()["short"], "output_tokens") == 40
    assert histories.requests() == {"short": ["Explain."], "full": ["Thanks."]}
    assert histories.scan()["files_read"] == 0


@pytest.mark.parametrize("order", ["abc", "cba", "cab", "bca"])
def test_a_fork_of_a_fork_counts_the_first_prompt_once(order, histories):
    def copy(uuid, of):
        return user(uuid, "First.", forkedFrom={"messageUuid": of})

    files = {
        "a": [user("a1", "First.")],
        "b": [copy("b1", "a1"), user("b2", "Second.")],
        "c": [copy("c1", "b1"), user("c2", "Third.")],
    }
    for name in order:
        histories.claude(name, *files[name], minute=-ord(name))
        histories.scan()

    assert histories.requests() == {"a": ["First."], "b": ["Second."], "c": ["Third."]}


def test_a_resume_that_copies_a_sidechain_leaves_its_run_whole(histories):
    old = (
        user("u1", "Look."),
        user("c", "Left.", isSidechain=True),
        reply("m1", "Seen.", parentUuid="c", isSidechain=True),
    )
    histories.claude("first", *old)
    histories.claude("resumed", *old, user("u2", "More."), minute=5)
    histories.scan()
    histories.scan("--reread")

    assert histories.requests() == {"first": ["Look."], "inline:c": ["Left."], "resumed": ["More."]}
    assert histories.runs()["inline:c"]["parent_run_id"] == "first"


def test_fields_of_the_wrong_type_cost_nothing_else(histories):
    odd = {
        "id": 7,
        "content": [None, {"type": "tool_use", "id": [], "name": 1}],
        "usage": {"input_tokens": "many"},
    }
    histories.claude(
        "s",
        {"type": ["user"], "message": "x", "timestamp": "0000-99"},
        {"type": "user", "message": None, "timestamp": 1e300},
        user({}, "Nul \0 and \ud83d.", version=3),
        {"type": "assistant", "message": odd},
    )
    histories.scan()

    (turn,) = histories.runs()["s"]["turns"]
    assert (turn["user_request_redacted"], turn["input_tokens"]) == ("Nul \ufffd and \ufffd.", None)


def session_with_subagent(histories, session, task, minute):
    result = {**tool_result(f"c-{session}", "Done."), "toolUseResult": {"agentId": "a1"}}
    start = reply(f"m-{session}", tool_use(f"c-{session}", "Agent"))
    histories.claude(session, user(f"u-{session}", "Delegate."), start, result, minute=minute)
    work = user(f"u-{task}", task, sessionId=session), reply(f"m-{task}", "Done.", sessionId=session)
    return histories.claude(f"{session}/subagents/agent-a1", *work, minute=minute)


@pytest.mark.parametrize("between", ["nothing", "a scan", "a scan and a clean-up"])
def test_subagents_of_one_name_in_two_sessions_are_two_runs(histories, between):
    first = session_with_subagent(histories, "s1", "Left.", 0)
    if between != "nothing":
        histories.scan()
    if "clean-up" in between:
        first.unlink()
    session_with_subagent(histories, "s2", "Right.", 5)

    for flags in ([], ["--reread"]):
        histories.scan(*flags)
        runs, requests = histories.runs(), histories.requests()
        for session, child, task in [("s1", "agent-a1", "Left."), ("s2", "agent-a1@s2", "Right.")]:
            (start,) = events_of(runs[session], "subagent")
            assert (start["attributes"]["child_run_id"], runs[child]["parent_run_id"]) == (child, session)
            assert requests[child] == [task]


def test_a_subagent_copied_to_another_session_counts_once(histories):
    original = session_with_subagent(histories, "s2", "Left.", 0)
    copy = histories.claude("s1/subagents/agent-a1")
    copy.write_bytes(original.read_bytes())
    histories.scan()

    assert histories.requests() == {"s2": ["Delegate."], "agent-a1": ["Left."]}
