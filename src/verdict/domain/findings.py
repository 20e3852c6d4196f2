"""Findings about an agent run that follow from its evidence alone, with no judge and no key."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from verdict.domain.agent_run import (
    AgentEvent,
    AgentEventType,
    AgentRunBundle,
    EvidenceState,
    ExecutionStatus,
    PrivacyClassification,
)
from verdict.domain.checks import is_json
from verdict.domain.errors import InputError
from verdict.domain.run_counts import LOOP_THRESHOLD, RunCounts, count_run, has_failed, looping_calls

AGENT_ANALYSIS_VERSION = "verdict.agent-analysis.v1"
MAX_WITNESSES = 20
# The `omission_reason` of an event that marks a gap: where an import stopped, or where the SDK dropped evidence.
EVENT_LIMIT = "event_limit"
EVIDENCE_LOST = "evidence_lost"


class Severity(StrEnum):
    """Gravest first."""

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

_FAILURES = {
    "tool_error": (AgentEventType.TOOL_RESULT, "tool calls"),
    "command_failed": (AgentEventType.COMMAND, "commands"),
    "test_failed": (AgentEventType.TEST_RESULT, "test runs"),
}


class AnalysisPolicy(Struct, frozen=True):
    required_event_types: Collection[AgentEventType | str] = ()
    prohibited_tools: Collection[str] = ()
    expected_response_format: Literal["json"] | None = None
    repeated_tool_call_threshold: int = LOOP_THRESHOLD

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
    """`evidence_event_ids` are the first MAX_WITNESSES events that show it."""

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
    run_id: str
    metrics: RunCounts
    evidence_coverage: EvidenceCoverage
    findings: tuple[Finding, ...]


def analyze_agent_run(bundle: AgentRunBundle, policy: AnalysisPolicy | None = None) -> RunAnalysis:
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


def _failures(bundle: AgentRunBundle) -> Iterator[Finding]:
    for code, (event_type, plural) in _FAILURES.items():
        events = [event for event in bundle.events if event.event_type == event_type]
        if failed := list(filter(has_failed, events)):
            yield _finding(code, f"{len(failed):,} of {len(events):,} {plural} failed", failed)
    attempts = bundle.run.attempts
    if unfinished := [each.status for each in attempts[:-1] if each.status != ExecutionStatus.COMPLETED]:
        statuses = ", ".join(dict.fromkeys(unfinished))
        message = (
            f"{len(unfinished):,} of {len(attempts):,} attempts did not complete before the last ({statuses})"
        )
        yield _finding("earlier_attempt_failed", message)


def _breaches(bundle: AgentRunBundle, policy: AnalysisPolicy) -> Iterator[Finding]:
    if repeats := looping_calls(bundle.events, policy.repeated_tool_call_threshold):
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
    if gaps := [event for event in bundle.events if event.omission_reason in (EVENT_LIMIT, EVIDENCE_LOST)]:
        yield _finding("event_capture_partial", "Some of the run's events were not captured", gaps)
    absent = (EvidenceState.MISSING, EvidenceState.NOT_CAPTURED)
    if unanswered := sum(turn.response_state in absent for turn in bundle.turns):
        message = f"{unanswered:,} of {len(bundle.turns):,} turns have no captured response"
        yield _finding("response_not_evaluable", message)
    if bundle.run.status == ExecutionStatus.UNKNOWN:
        yield _finding("run_status_unknown", "The run has no final status")


def _finding(code: str, message: str, evidence: Sequence[AgentEvent] = ()) -> Finding:
    witnesses = tuple(event.event_id for event in evidence[:MAX_WITNESSES])
    return Finding(code, SEVERITIES[code], message, witnesses)
