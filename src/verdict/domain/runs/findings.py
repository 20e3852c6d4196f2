"""What went wrong in an agent run, found from its events alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct

from verdict.domain.errors import InputError
from verdict.domain.runs.model import (
    AgentEvent,
    AgentEventType,
    AgentRunBundle,
    EvidenceState,
    ExecutionStatus,
    PrivacyClassification,
)
from verdict.domain.traces.checks import is_json

_LOOP_THRESHOLD = 4
NEGATIVE_KINDS = ("thumbs_down", "regenerate", "retry", "abandon")
FEEDBACK_KINDS = (*NEGATIVE_KINDS, "thumbs_up", "copy", "accept", "follow_up_question", "no_signal")

_FAILED = (ExecutionStatus.FAILED, ExecutionStatus.TIMED_OUT)
_SIGNS_OF_FAILURE = {
    AgentEventType.TOOL_RESULT: ("is_error",),
    AgentEventType.COMMAND: ("exit_code",),
    AgentEventType.TEST_RESULT: ("exit_code", "failed"),
}
# Each of these stands for any value of its kind, so arguments that hold one only look alike.
_PLACEHOLDERS = (
    "<OMITTED:",
    *(f"<{kind}>" for kind in ["REDACTED", "EMAIL", "PHONE", "IP", "IPV6", "IBAN", "CREDIT_CARD", "SSN"]),
)

AGENT_ANALYSIS_VERSION = "verdict.agent-analysis.v1"
_MAX_WITNESSES = 20
# The `omission_reason` of an event that marks a gap: where an import stopped, or where the SDK dropped evidence.
_EVENT_LIMIT = "event_limit"
EVIDENCE_LOST = "evidence_lost"

_FAILURES = {
    "tool_error": (AgentEventType.TOOL_RESULT, "tool calls"),
    "command_failed": (AgentEventType.COMMAND, "commands"),
    "test_failed": (AgentEventType.TEST_RESULT, "test runs"),
}


class OutcomeCount(Struct, frozen=True):
    """How often an outcome was recorded, and how often it was true."""

    recorded: int
    succeeded: int


class RunCounts(Struct, frozen=True):
    """What happened in a run, and how much of it failed.

    `tests` counts test runs, not cases. `outcomes` has those whose value is true or false, by name.
    """

    turns: int
    looping_turns: int
    events: int
    model_calls: int
    failed_model_calls: int
    tool_calls: int
    tool_results: int
    tool_errors: int
    commands: int
    failed_commands: int
    tests: int
    failed_tests: int
    retries: int
    feedback: int
    negative_feedback: int
    outcomes: dict[str, OutcomeCount]


def count_run(bundle: AgentRunBundle, loop_threshold: int = _LOOP_THRESHOLD) -> RunCounts:
    seen = Counter(event.event_type for event in bundle.events)
    failed = Counter(event.event_type for event in bundle.events if _has_failed(event))
    opinions = [
        event.attributes.get("kind")
        for event in bundle.events
        if event.event_type == AgentEventType.FEEDBACK and event.attributes.get("value") is not False
    ]
    return RunCounts(
        turns=len(bundle.turns),
        looping_turns=len({call.turn_id for call in _looping_calls(bundle.events, loop_threshold)}),
        events=len(bundle.events),
        model_calls=seen[AgentEventType.MODEL_CALL],
        failed_model_calls=failed[AgentEventType.MODEL_CALL],
        tool_calls=seen[AgentEventType.TOOL_CALL],
        tool_results=seen[AgentEventType.TOOL_RESULT],
        tool_errors=failed[AgentEventType.TOOL_RESULT],
        commands=seen[AgentEventType.COMMAND],
        failed_commands=failed[AgentEventType.COMMAND],
        tests=seen[AgentEventType.TEST_RESULT],
        failed_tests=failed[AgentEventType.TEST_RESULT],
        retries=seen[AgentEventType.RETRY],
        feedback=seen[AgentEventType.FEEDBACK],
        negative_feedback=sum(kind in NEGATIVE_KINDS for kind in opinions),
        outcomes=_outcomes(bundle.events),
    )


class Severity(StrEnum):
    """How serious a finding is, most serious first."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


# In the order in which findings are reported: by severity, then by code.
SEVERITIES = {
    "command_failed": Severity.ERROR,
    "prohibited_tool_used": Severity.ERROR,
    "required_step_missing": Severity.ERROR,
    "response_schema_invalid": Severity.ERROR,
    "test_failed": Severity.ERROR,
    "tool_error": Severity.ERROR,
    "earlier_attempt_failed": Severity.WARNING,
    "event_capture_partial": Severity.WARNING,
    "possible_tool_loop": Severity.WARNING,
    "response_not_evaluable": Severity.INFO,
    "run_status_unknown": Severity.INFO,
}


class AnalysisPolicy(Struct, frozen=True):
    """The application's own rules for a run, such as tools that it must not use."""

    required_event_types: Collection[AgentEventType | str] = ()
    prohibited_tools: Collection[str] = ()
    expected_response_format: Literal["json"] | None = None
    repeated_tool_call_threshold: int = _LOOP_THRESHOLD

    def __post_init__(self) -> None:
        if isinstance(self.required_event_types, str) or isinstance(self.prohibited_tools, str):
            raise InputError("required_event_types and prohibited_tools take several names, not one text")
        if set(self.required_event_types) - set(AgentEventType):
            raise InputError(f"required_event_types are among: {', '.join(AgentEventType)}")
        if self.expected_response_format not in (None, "json"):
            raise InputError("expected_response_format is 'json' or None")
        if self.repeated_tool_call_threshold < 2:
            raise InputError("repeated_tool_call_threshold must be at least 2")


class Finding(Struct, frozen=True):
    """A problem in an agent run. `evidence_event_ids` are the first events that show it."""

    code: str
    severity: Severity
    message: str
    evidence_event_ids: tuple[str, ...] = ()
    judge_used: bool = False


class EvidenceCoverage(Struct, frozen=True):
    """How much there was to go on: turns by the state of their text, and events without their content."""

    requests: dict[EvidenceState, int]
    responses: dict[EvidenceState, int]
    omitted_events: int


class RunAnalysis(Struct, frozen=True):
    """A run's counts and findings."""

    run_id: str
    metrics: RunCounts
    evidence_coverage: EvidenceCoverage
    findings: tuple[Finding, ...]


def analyze_agent_run(bundle: AgentRunBundle, policy: AnalysisPolicy | None = None) -> RunAnalysis:
    """Finds the problems in a run from its events alone, with no judge and no key."""
    policy = policy or AnalysisPolicy()
    findings = [*_failures(bundle), *_breaches(bundle, policy), *_gaps(bundle)]
    return RunAnalysis(
        run_id=bundle.run.run_id,
        metrics=count_run(bundle, policy.repeated_tool_call_threshold),
        evidence_coverage=EvidenceCoverage(
            requests=dict(Counter(turn.request_state for turn in bundle.turns)),
            responses=dict(Counter(turn.response_state for turn in bundle.turns)),
            omitted_events=sum(
                event.privacy_classification == PrivacyClassification.OMITTED for event in bundle.events
            ),
        ),
        findings=tuple(sorted(findings, key=lambda finding: list(SEVERITIES).index(finding.code))),
    )


def _has_failed(event: AgentEvent) -> bool:
    values = map(event.attributes.get, _SIGNS_OF_FAILURE.get(event.event_type, ()))
    return event.status in _FAILED or any(isinstance(value, int | float) and value for value in values)


def _looping_calls(events: Iterable[AgentEvent], threshold: int) -> list[AgentEvent]:
    """The calls that one turn made at least `threshold` times with the same tool and arguments."""
    alike: dict[tuple[str, bytes], list[AgentEvent]] = defaultdict(list)
    for event in events:
        if event.event_type == AgentEventType.TOOL_CALL and _has_arguments(event):
            call = event.attributes.get("tool_name"), event.attributes["arguments"]
            alike[event.turn_id, msgspec.json.encode(call, order="sorted", enc_hook=repr)].append(event)
    return [call for calls in alike.values() if len(calls) >= threshold for call in calls]


def _has_arguments(call: AgentEvent) -> bool:
    arguments = call.attributes.get("arguments")
    text = str(arguments)
    if "<" in text and any(placeholder in text for placeholder in _PLACEHOLDERS):
        return False
    return arguments not in (None, "", "{}", {}, [])


def _outcomes(events: Iterable[AgentEvent]) -> dict[str, OutcomeCount]:
    values: dict[str, list[bool]] = defaultdict(list)
    for event in events:
        if event.event_type == AgentEventType.OUTCOME:
            match event.attributes:
                case {"name": str(name), "value": bool(value)}:
                    values[name].append(value)
    return {name: OutcomeCount(len(each), sum(each)) for name, each in values.items()}


def _failures(bundle: AgentRunBundle) -> Iterator[Finding]:
    for code, (event_type, plural) in _FAILURES.items():
        events = [event for event in bundle.events if event.event_type == event_type]
        if failed := list(filter(_has_failed, events)):
            yield _finding(code, f"{len(failed):,} of {len(events):,} {plural} failed", failed)
    attempts = bundle.run.attempts
    if unfinished := [each.status for each in attempts[:-1] if each.status != ExecutionStatus.COMPLETED]:
        statuses = ", ".join(dict.fromkeys(unfinished))
        message = (
            f"{len(unfinished):,} of {len(attempts):,} attempts did not complete before the last ({statuses})"
        )
        yield _finding("earlier_attempt_failed", message)


def _breaches(bundle: AgentRunBundle, policy: AnalysisPolicy) -> Iterator[Finding]:
    if repeats := _looping_calls(bundle.events, policy.repeated_tool_call_threshold):
        message = f"{len(repeats):,} calls repeated a tool with the same arguments within a turn"
        yield _finding("possible_tool_loop", message, repeats)

    for missing in sorted(set(policy.required_event_types) - {event.event_type for event in bundle.events}):
        yield _finding("required_step_missing", f"The run has no {missing} event")

    prohibited = {name.casefold() for name in policy.prohibited_tools}
    if used := [
        event
        for event in bundle.events
        if event.event_type == AgentEventType.TOOL_CALL
        and str(event.attributes.get("tool_name", "")).casefold() in prohibited
    ]:
        yield _finding("prohibited_tool_used", f"Calls of a prohibited tool: {len(used):,}", used)

    if policy.expected_response_format == "json":
        # A response that was cut to fit cannot parse, and that is no fault of the agent's.
        whole = (turn.final_response_redacted for turn in bundle.turns if not turn.response_truncated)
        responses = [response for response in whole if response is not None]
        if invalid := sum(not is_json(response) for response in responses):
            yield _finding(
                "response_schema_invalid", f"{invalid:,} of {len(responses):,} responses are not JSON"
            )


def _gaps(bundle: AgentRunBundle) -> Iterator[Finding]:
    if gaps := [event for event in bundle.events if event.omission_reason in (_EVENT_LIMIT, EVIDENCE_LOST)]:
        yield _finding("event_capture_partial", "Some of the run's events were not captured", gaps)
    absent = (EvidenceState.MISSING, EvidenceState.NOT_CAPTURED)
    if unanswered := sum(turn.response_state in absent for turn in bundle.turns):
        message = f"{unanswered:,} of {len(bundle.turns):,} turns have no captured response"
        yield _finding("response_not_evaluable", message)
    if bundle.run.status == ExecutionStatus.UNKNOWN:
        yield _finding("run_status_unknown", "The run has no final status")


def _finding(code: str, message: str, evidence: Sequence[AgentEvent] = ()) -> Finding:
    witnesses = tuple(event.event_id for event in evidence[:_MAX_WITNESSES])
    return Finding(code, SEVERITIES[code], message, witnesses)
