"""Dividing a transcript's steps into turns, and saying how each one ended."""

from collections.abc import Iterable

from msgspec import Struct

from verdict.domain.agent_run import AgentEventType, ExecutionStatus
from verdict.domain.histories.transcript import (
    Activity,
    Answer,
    CountedCall,
    Prompt,
    Response,
    Step,
    TurnEnd,
    TurnStart,
)


class Turn(Struct):
    opener: Step
    steps: list[Step] = []
    # The source writes this turn's start and end, so nothing else opens or completes it.
    delimited: bool = False
    end: TurnEnd | None = None
    _answer: str | None = None
    _answered: bool = False

    @property
    def prompts(self) -> list[Prompt]:
        return [step for step in self.steps if isinstance(step, Prompt)]

    @property
    def request(self) -> str | None:
        return "\n\n".join(prompt.text for prompt in self.prompts if prompt.text) or None

    @property
    def status(self) -> ExecutionStatus:
        if self.end:
            return self.end.status
        return ExecutionStatus.COMPLETED if self._answered and not self.delimited else ExecutionStatus.UNKNOWN

    @property
    def answer(self) -> str | None:
        return self._answer if self.status is ExecutionStatus.COMPLETED else None

    def add(self, step: Step) -> None:
        self.steps.append(step)
        match step:
            case TurnStart():
                self.delimited = True
            case TurnEnd() if self.end is None or self.end.status is not ExecutionStatus.CANCELLED:
                self.end = step
            case Answer():
                self._answer, self._answered = step.text, True
            case Activity(event_type=AgentEventType.TOOL_CALL):
                self._answer, self._answered = None, False
            case Response():
                self._respond(step)

    def _respond(self, response: Response) -> None:
        if self.end and self.end.status is ExecutionStatus.FAILED:
            self.end = None
        # Many whole answers are written with no stop reason.
        self._answered = not response.tool_calls and bool(response.text or response.stop_reason)
        self._answer = (response.text or self._answer) if self._answered else None

    def takes(self, step: Step) -> bool:
        if isinstance(step, Prompt):
            return self.delimited and self.end is None
        if isinstance(step, TurnStart):
            # A turn's prompt can be written just before its start.
            return not self.delimited and self.steps[-1] is self.opener and isinstance(self.opener, Prompt)
        return True


def turns_of(steps: Iterable[Step]) -> list[Turn]:
    """Work that no prompt precedes gets a turn of its own. Lesser steps wait for the first turn."""
    turns: list[Turn] = []
    waiting: list[Step] = []
    for step in steps:
        if not step.counted:
            continue
        if turns and turns[-1].takes(step):
            turns[-1].add(step)
        elif _opens_turn(step):
            turns.append(Turn(step, waiting))
            turns[-1].add(step)
            waiting = []
        else:
            waiting.append(step)
    return turns


def _opens_turn(step: Step) -> bool:
    if isinstance(step, Activity):
        return step.event_type is AgentEventType.TOOL_CALL
    return isinstance(step, Prompt | TurnStart | Response | CountedCall | Answer)
