"""The early, middle and late thirds of an export's replies."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate, islice
from typing import Literal

from msgspec import Struct

from verdict.domain.inspection.chats import Conversation, Exchange

WINDOW_NAMES = ("early", "middle", "late")
MINIMUM_TURNS = 8
MINIMUM_WORDS = 10

Unit = Literal["conversation", "turn"]

# Chinese, Japanese and Thai put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


class Reply(Struct, frozen=True):
    """`conversation` is a position in the export."""

    conversation: int
    exchange: Exchange


class Window(Struct, frozen=True):
    name: str
    replies: Sequence[Reply]

    @property
    def conversations(self) -> int:
        return len({reply.conversation for reply in self.replies})

    def models(self) -> dict[str, int]:
        return dict(
            Counter(reply.exchange.model for reply in self.replies if reply.exchange.model).most_common()
        )

    def long_replies(self) -> "Window":
        """The replies that have words enough for their meaning to be compared."""
        return Window(self.name, [each for each in self.replies if _is_long_enough(each.exchange.answer)])

    def one_per_conversation(self) -> "Window":
        return Window(self.name, list({reply.conversation: reply for reply in self.replies}.values()))

    def spread_out(self, limit: int) -> list[int]:
        """The positions of at most `limit` replies, at even steps."""
        taken = min(limit, len(self.replies))
        return [step * len(self.replies) // taken for step in range(taken)]


def windows_of(conversations: Sequence[Conversation]) -> list[Window]:
    replies = _in_true_order(conversations)
    edges = [round(third * len(replies) / 3) for third in range(4)]
    return [Window(name, replies[edges[n] : edges[n + 1]]) for n, name in enumerate(WINDOW_NAMES)]


def too_few(windows: Sequence[Window]) -> str | None:
    """Why the windows cannot be compared, or None if they can."""
    found, needed = sum(len(each.replies) for each in windows), MINIMUM_TURNS * len(windows)
    if found >= needed:
        return None
    return f"{needed} replies are needed, and the export has {found}"


def unit_of(windows: Sequence[Window]) -> Unit:
    """Turns of one conversation are alike, so conversations are what is counted wherever there are enough."""
    return "conversation" if all(each.conversations >= MINIMUM_TURNS for each in windows) else "turn"


def _in_true_order(conversations: Sequence[Conversation]) -> list[Reply]:
    """Exports often list the newest first, so time orders them. Within a conversation, its links do."""
    timed = [pair for number, each in enumerate(conversations) for pair in _timed(number, each)]
    return [reply for _, reply in sorted(timed, key=lambda pair: pair[0])]


def _timed(number: int, conversation: Conversation) -> Iterator[tuple[datetime, Reply]]:
    exchanges = list(conversation.exchanges())
    start = next((each.at for each in exchanges if each.at), conversation.started_at)
    # A missing time, or one that runs backwards, takes the time of the turn before.
    times = accumulate((each.at or start or datetime.min.replace(tzinfo=UTC) for each in exchanges), max)
    return zip(times, (Reply(number, each) for each in exchanges), strict=True)


def _is_long_enough(answer: str) -> bool:
    return len(list(islice(_WORD.finditer(answer), MINIMUM_WORDS))) == MINIMUM_WORDS
