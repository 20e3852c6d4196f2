"""What went wrong in an agent run, each count beside the number of chances that it had."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from verdict.domain.agent_run import AgentEvent, AgentEventType, AgentRunBundle, ExecutionStatus

LOOP_THRESHOLD = 4
NEGATIVE_FEEDBACK = ("thumbs_down", "regenerate", "retry", "abandon")
FEEDBACK_KINDS = (*NEGATIVE_FEEDBACK, "thumbs_up", "copy", "accept", "follow_up_question", "no_signal")

_FAILED = (ExecutionStatus.FAILED, ExecutionStatus.TIMED_OUT)
_SIGNS_OF_FAILURE = {
    AgentEventType.TOOL_RESULT: ("is_error",),
    AgentEventType.COMMAND: ("exit_code",),
    AgentEventType.TEST_RESULT: ("exit_code", "failed"),
}
# Arguments that were left out all read alike, which does not make them the same.
# Each of these stands for any value of its kind, so arguments that hold one only look alike.
_PLACEHOLDERS = (
    "<OMITTED:",
    *(f"<{kind}>" for kind in ["REDACTED", "EMAIL", "PHONE", "IP", "IPV6", "IBAN", "CREDIT_CARD", "SSN"]),
)


class OutcomeCount(Struct, frozen=True):
    recorded: int
    succeeded: int


class RunCounts(Struct, frozen=True):
    """`tests` counts test runs, not cases. `outcomes` has those whose value is true or false, by name."""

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


def count_run(bundle: AgentRunBundle, loop_threshold: int = LOOP_THRESHOLD) -> RunCounts:
    seen = Counter(event.event_type for event in bundle.events)
    failed = Counter(event.event_type for event in bundle.events if has_failed(event))
    opinions = [
        event.attributes.get("kind")
        for event in bundle.events
        if event.event_type == AgentEventType.FEEDBACK and event.attributes.get("value") is not False
    ]
    return RunCounts(
        turns=len(bundle.turns),
        looping_turns=len({call.turn_id for call in looping_calls(bundle.events, loop_threshold)}),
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
        negative_feedback=sum(kind in NEGATIVE_FEEDBACK for kind in opinions),
        outcomes=_outcomes(bundle.events),
    )


def has_failed(event: AgentEvent) -> bool:
    values = map(event.attributes.get, _SIGNS_OF_FAILURE.get(event.event_type, ()))
    return event.status in _FAILED or any(isinstance(value, int | float) and value for value in values)


def looping_calls(events: Iterable[AgentEvent], threshold: int) -> list[AgentEvent]:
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
