"""Codex's token counters, which repeat, restart, and are sometimes written in two forms."""

from msgspec.structs import astuple

from verdict.adapters.importers.histories.codex_steps import Steps
from verdict.adapters.values import Json, as_text, count, mapping
from verdict.domain.histories.transcript import CountedCall, Usage


class Counters:
    def __init__(self, steps: Steps) -> None:
        self.model: str | None = None
        self._steps = steps
        # None: the file continues from a total that it does not state.
        self._total: Usage | None = Usage()
        self._totals: list[tuple[int, Usage]] = []
        self._may_repeat = False
        self._response_ids: set[str] = set()
        self._counts_in_turn: list[CountedCall] = []
        self._turn_has_records = False

    def continue_from(self, base: Json) -> None:
        """Takes a file's `history_base`."""
        end = count(base.get("end_ordinal_exclusive")) or 0
        self._total = next((total for ordinal, total in reversed(self._totals) if ordinal < end), None)
        self._may_repeat = True

    def model_spoke(self) -> None:
        self._may_repeat = False

    def start_turn(self) -> None:
        self._counts_in_turn, self._turn_has_records = [], False

    def add_record(self, payload: Json) -> None:
        """A `token_usage_record`. Where a turn has these, they are the whole of its usage."""
        response_id = as_text(payload.get("response_id"))
        if response_id and response_id in self._response_ids:
            return
        self._response_ids.add(response_id)
        self._turn_has_records = True
        while self._counts_in_turn:
            self._counts_in_turn.pop().counted = False
        self._steps.add(CountedCall, response_id, _usage(payload.get("usage")), self.model, marked=True)

    def add_count(self, payload: Json, ordinal: int | None) -> None:
        """A `token_count`. One whose components are all zero only estimates the size of the context."""
        info = mapping(payload.get("info"))
        total, last = _usage(info.get("total_token_usage")), _usage(info.get("last_token_usage"))
        previous = self._total
        if total != Usage():
            if not any(_counts(total)) or (previous and _counts(total) == _counts(previous)):
                return
            self._total = total
            self._totals += [] if ordinal is None else [(ordinal, total)]
        if last != Usage() or total == Usage():
            if not any(_counts(last)):
                return
        elif previous:
            last = _increase(previous, total)
        call = self._steps.add(CountedCall, _counts(total), last, self.model, self._may_repeat, marked=True)
        call.counted &= not self._turn_has_records
        self._counts_in_turn.append(call)


def _usage(value: object) -> Usage:
    return Usage(*(count(mapping(value).get(name)) for name in Usage.__struct_fields__))


def _counts(usage: Usage) -> list[int]:
    return [count or 0 for count in astuple(usage)]


def _increase(previous: Usage, total: Usage) -> Usage:
    """A total that fell has restarted, and is all new."""
    pairs = zip(astuple(total), _counts(previous), strict=True)
    increase = [None if now is None else now - before for now, before in pairs]
    return total if any(count and count < 0 for count in increase) else Usage(*increase)
