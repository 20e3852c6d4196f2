"""A conversation's calls with each message once, though most calls send the whole history again."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from verdict.domain.traces.messages import Line, transcript
from verdict.domain.traces.model import Trace

_NOT_THE_MODEL = ("user", "human", "tool", "function")


class Exchange(Struct, frozen=True):
    """What one call added to its conversation. `positions` are those of its `lines` in the call's transcript."""

    trace: Trace
    lines: list[Line]
    positions: list[int]

    @property
    def has_response(self) -> bool:
        return any(line.is_response for line in self.lines)


def exchanges(traces: Iterable[Trace], *, midway: bool = False) -> Iterator[Exchange]:
    """`traces` are in order of time. `midway` says that the conversation began before the first of them."""
    histories: set[int] = set()
    answers: set[int] = set()
    read: dict[int, Line] = {}
    previous: Trace | None = None
    # The list keeps every message alive, since `read` knows them by identity.
    for trace in list(traces):
        whole = transcript(trace, read)
        positions = [at for at, line in enumerate(whole) if line.role not in ("system", "developer")]
        lines = [whole[at] for at in positions]
        keys = [_key(line) for line in lines]
        chain = [0]
        for key in keys:
            chain.append(hash((chain[-1], key)))
        sent = len(lines) - bool(lines and lines[-1].is_response)
        known = next((at for at in range(sent) if chain[at + 1] not in histories), sent)
        # An application may shorten or rewrite the history that it sends.
        replies = [at for at in range(known, sent) if lines[at].role.lower() not in _NOT_THE_MODEL]
        echoed = [at for at in replies if keys[at] in answers]
        if seen := echoed or (replies if midway and known <= 1 else []):
            known = seen[-1] + 1
        if known == sent == 1 and previous and not _is_same_turn(previous, trace):
            # Without a history, the same message is the user saying it again.
            known = 0
        yield Exchange(trace, lines[known:], positions[known:])
        histories.update(chain)
        answers.update(keys[sent:])
        previous = trace


def _key(line: Line) -> int:
    text = line.text.strip()
    return hash((text, *(call.name for call in line.tool_calls))) if line.tool_calls else hash(text)


def _is_same_turn(previous: Trace, trace: Trace) -> bool:
    """Whether a call is a retry of the one before, or another step on the same message."""
    if trace.request_id and previous.request_id:
        return bool(previous.error) or trace.request_id == previous.request_id
    return bool(previous.error) or previous.system_prompt_fingerprint != trace.system_prompt_fingerprint
