"""A whole conversation or agent run as one case, whose `response` is the transcript and `query` the instructions."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from verdict.domain.runs.model import AgentEvent, AgentEventType, AgentRunBundle
from verdict.domain.scores.judging import Case
from verdict.domain.traces.exchanges import exchanges
from verdict.domain.traces.messages import Line, is_system_message, prompt_text
from verdict.domain.traces.model import Trace
from verdict.domain.values import count, json_text

# It fits a spreadsheet's cell, so that a person who labels sees all that the judge saw.
MAX_TRANSCRIPT_CHARACTERS = 30_000
_MAX_INSTRUCTION_CHARACTERS = 6_000
_MAX_STEP_CHARACTERS = 2_000
_NOTE_CHARACTERS = 100
# Of a longer conversation, only so many calls are read from its start and from its end.
FIRST_CALLS, LAST_CALLS = 40, 80

_TOOL_EVENTS = (AgentEventType.TOOL_CALL, AgentEventType.TOOL_RESULT, AgentEventType.COMMAND)
# Feedback and outcomes would give the answer away.
_UNSHOWN_EVENTS = (AgentEventType.MODEL_CALL, AgentEventType.FEEDBACK, AgentEventType.OUTCOME)
_NOT_STORED = "(its text was not stored)"


class ReadCalls(Struct, frozen=True):
    """Calls in order of time. `left_out` counts those that were not read, after the first FIRST_CALLS."""

    traces: Sequence[Trace]
    left_out: int = 0


def conversation_case(calls: ReadCalls) -> Case:
    return Case(_instructions(calls), _bounded(list(_messages(calls))))


def runs_case(bundles: Sequence[AgentRunBundle], left_out: int) -> Case:
    """A conversation that has runs and no call. `left_out` is as in `ReadCalls`."""
    steps = [list(_turns(bundle, ReadCalls(()))) for bundle in bundles]
    steps.insert(FIRST_CALLS, [f"[{count(left_out, 'run')} left out here]"] * bool(left_out))
    return Case("", _bounded([step for run in steps for step in run]))


def run_case(bundle: AgentRunBundle, calls: ReadCalls) -> Case:
    """From the run's turns and events, or from its calls where those show more."""
    has_requests = any(turn.user_request_redacted is not None for turn in bundle.turns)
    tools_only_in_calls = any(trace.tool_calls for trace in calls.traces) and not any(
        event.event_type in _TOOL_EVENTS for event in bundle.events
    )
    if has_requests and not tools_only_in_calls:
        steps = list(_turns(bundle, calls))
    else:
        steps = [
            *_messages(calls),
            *(_event(each) for each in bundle.events if each.event_type in _TOOL_EVENTS),
        ]
        answers = [turn.final_response_redacted for turn in bundle.turns if turn.final_response_redacted]
        steps += [f"[final response] {answer}" for answer in answers[-1:]]
    return Case(_instructions(calls), _bounded([*steps, f"[end of the run: {bundle.run.status}]"]))


def _instructions(calls: ReadCalls) -> str:
    prompts = (prompt_text(filter(is_system_message, trace.raw_messages or ())) for trace in calls.traces)
    return _cut("\n\n".join(dict.fromkeys(filter(None, prompts))), _MAX_INSTRUCTION_CHARACTERS)


def _messages(calls: ReadCalls) -> Iterator[str]:
    for number, each in enumerate(exchanges(calls.traces)):
        if calls.left_out and number == FIRST_CALLS:
            yield f"[{count(calls.left_out, 'call')} left out here]"
        yield from map(_line, each.lines)
        if each.trace.error:
            yield f"[the call failed] {each.trace.error}"
        elif not each.has_response:
            yield f"[assistant] {_NOT_STORED}"


def _line(line: Line) -> str:
    parts = [f"[{line.role}] {line.text}"] if line.text or not (line.tool_calls or line.tool_results) else []
    parts += [f"[tool call] {call.name} {json_text(call.arguments)}" for call in line.tool_calls]
    return "\n".join([*parts, *(f"[tool result] {json_text(result)}" for result in line.tool_results)])


def _turns(bundle: AgentRunBundle, calls: ReadCalls) -> Iterator[str]:
    responses = {trace.trace_id: trace.response_redacted for trace in calls.traces}
    events: dict[str, list[AgentEvent]] = {turn.turn_id: [] for turn in bundle.turns}
    for event in bundle.events:
        events[event.turn_id].append(event)
    for turn in bundle.turns:
        yield f"[user] {_stored(turn.user_request_redacted, turn.request_truncated)}"
        yield from (_event(each) for each in events[turn.turn_id] if each.event_type not in _UNSHOWN_EVENTS)
        said = [text for each in events[turn.turn_id] if (text := responses.get(each.trace_id or ""))]
        answer = turn.final_response_redacted or next(reversed(said), None)
        yield f"[assistant, turn {turn.status}] {_stored(answer, turn.response_truncated)}"


def _stored(text: str | None, truncated: bool) -> str:
    return _NOT_STORED if text is None else text + " [the rest was not stored]" * truncated


def _event(event: AgentEvent) -> str:
    omitted = f" {_NOT_STORED}" * bool(event.omission_reason)
    return f"[{event.event_type.replace('_', ' ')}, {event.status}] {json_text(event.attributes)}{omitted}"


def _bounded(steps: list[str]) -> str:
    """If it is too long, long steps lose their middle. Then steps go from its own middle: the end matters most."""
    if _size(steps) > MAX_TRANSCRIPT_CHARACTERS:
        most = max(_MAX_STEP_CHARACTERS, MAX_TRANSCRIPT_CHARACTERS // len(steps) - _NOTE_CHARACTERS)
        steps = [_cut(step, most) for step in steps]
    if _size(steps) > MAX_TRANSCRIPT_CHARACTERS:
        first = _fitting(steps, MAX_TRANSCRIPT_CHARACTERS // 3)
        last = _fitting(steps[::-1], MAX_TRANSCRIPT_CHARACTERS - _size(first) - _NOTE_CHARACTERS)[::-1]
        steps = [*first, f"[{count(len(steps) - len(first) - len(last), 'step')} left out here]", *last]
    return "\n\n".join(steps)


def _size(steps: Sequence[str]) -> int:
    return sum(len(step) + 2 for step in steps)


def _fitting(steps: Sequence[str], room: int) -> list[str]:
    kept = []
    for step in steps:
        if (room := room - _size([step])) < 0:
            break
        kept.append(step)
    return kept


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return (
        f"{text[: most // 2]}\n[{count(len(text) - most, 'character')} left out here]\n{text[-most // 2 :]}"
    )
