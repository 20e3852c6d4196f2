import pytest

from tests.support.runs import event, run, turn
from verdict.analysis import AnalysisPolicy, Severity, analyze_agent_run
from verdict.domain.runs.findings import SEVERITIES, OutcomeCount, RunCounts, count_run
from verdict.domain.runs.model import EvidenceState


def found(bundle, **policy):
    findings = analyze_agent_run(bundle, AnalysisPolicy(**policy)).findings
    return [(finding.code, *finding.evidence_event_ids) for finding in findings]


def call(arguments, name="search"):
    return event("tool_call", tool_name=name, arguments=arguments)


@pytest.mark.parametrize(
    ("happened", "code"),
    [
        (event("tool_result", is_error=False), None),
        (event("tool_result", is_error=True), "tool_error"),
        (event("tool_result", "failed"), "tool_error"),
        (event("tool_result", "timed_out"), "tool_error"),
        (event("command", exit_code=0), None),
        (event("command", "unknown", exit_code=None), None),
        (event("command", exit_code=-9), "command_failed"),
        (event("command", "failed"), "command_failed"),
        (event("test_result", exit_code=0, failed=0), None),
        (event("test_result", exit_code=0, failed=2), "test_failed"),
        (event("test_result", exit_code=1), "test_failed"),
        (event("model_call", "failed"), None),
        (event("context", omission_reason="event_limit"), "event_capture_partial"),
    ],
)
def test_one_event(happened, code):
    assert found(run(turn(happened))) == ([(code, "e0")] if code else [])


def test_a_loop_is_one_tool_with_equal_arguments_in_one_turn():
    same = [call({"a": 1, "b": 2}), call({"b": 2, "a": 1})]
    assert found(run(turn(*same, call({"a": 2}), *same))) == [("possible_tool_loop", "e0", "e1", "e3", "e4")]
    assert found(run(turn(*same), turn(*same))) == []
    assert found(run(turn(*same, same[0], call({"a": 1, "b": 2}, "other")))) == []
    assert found(run(turn(*same)), repeated_tool_call_threshold=2) == [("possible_tool_loop", "e0", "e1")]


@pytest.mark.parametrize("arguments", [None, {}, "", "<OMITTED:oversize>", "<REDACTED>", {"to": ["<EMAIL>"]}])
def test_calls_without_known_arguments_are_no_loop(arguments):
    assert found(run(turn(*[call(arguments)] * 9))) == []


def test_policy_findings():
    bundle = run(turn(call({"path": "/"}, "Delete_File")), turn(final_response_redacted='{"ok": true}'))
    analysis = analyze_agent_run(
        bundle,
        AnalysisPolicy(
            required_event_types=("tool_call", "test_result", "artifact"),
            prohibited_tools={"DELETE_FILE"},
            expected_response_format="json",
        ),
    )
    assert [(finding.code, finding.message) for finding in analysis.findings] == [
        ("prohibited_tool_used", "Calls of a prohibited tool: 1"),
        ("required_step_missing", "The run has no artifact event"),
        ("required_step_missing", "The run has no test_result event"),
        ("response_schema_invalid", "1 of 2 responses are not JSON"),
    ]


def test_a_response_that_was_cut_is_not_blamed_for_its_format():
    cut = turn(final_response_redacted='{"items": [', response_truncated=True)
    assert found(run(cut), expected_response_format="json") == []


@pytest.mark.parametrize(
    "policy",
    [
        {"prohibited_tools": "rm"},
        {"required_event_types": ["tests"]},
        {"expected_response_format": "xml"},
        {"repeated_tool_call_threshold": 1},
    ],
)
def test_a_policy_that_would_check_the_wrong_thing_is_refused(policy):
    with pytest.raises(ValueError, match=next(iter(policy))):
        AnalysisPolicy(**policy)


def test_findings_come_gravest_first_with_bounded_evidence():
    failures = [event("tool_result", "failed")] * 30
    unanswered = turn(*failures, *[call("x")] * 4, response_state=EvidenceState.MISSING)
    analysis = analyze_agent_run(run(unanswered, status="unknown"))
    assert [(each.code, each.severity, len(each.evidence_event_ids)) for each in analysis.findings] == [
        ("tool_error", "error", 20),
        ("possible_tool_loop", "warning", 4),
        ("response_not_evaluable", "info", 0),
        ("run_status_unknown", "info", 0),
    ]
    assert analysis.findings[0].message == "30 of 30 tool calls failed"
    assert analysis.evidence_coverage.responses == {"missing": 1}
    assert list(SEVERITIES) == sorted(
        SEVERITIES, key=lambda code: (list(Severity).index(SEVERITIES[code]), code)
    )


def test_every_count_has_its_denominator():
    first = turn(
        *[call("x")] * 4,
        *[call("y")] * 4,
        event("tool_result"),
        event("tool_result", is_error=True),
        event("command", exit_code=1),
        event("test_result", exit_code=0),
        event("model_call", "failed"),
        event("retry"),
    )
    second = turn(
        event("feedback", kind="thumbs_up", value=True),
        event("feedback", kind="thumbs_down", value=True),
        event("feedback", kind="regenerate", value=False),
        event("outcome", name="resolved", value=True),
        event("outcome", name="resolved", value=False),
        event("outcome", name="refund_usd", value=12.5),
    )
    assert count_run(run(first, second)) == RunCounts(
        turns=2,
        looping_turns=1,
        events=20,
        model_calls=1,
        failed_model_calls=1,
        tool_calls=8,
        tool_results=2,
        tool_errors=1,
        commands=1,
        failed_commands=1,
        tests=1,
        failed_tests=0,
        retries=1,
        feedback=3,
        negative_feedback=1,
        outcomes={"resolved": OutcomeCount(recorded=2, succeeded=1)},
    )
