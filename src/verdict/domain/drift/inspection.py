"""Looking for change between the early, middle and late replies of a chat export."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate, islice
from statistics import fmean, median
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.drift.chats import ChatCounts, ChatExchange, Conversation
from verdict.domain.drift.compare import (
    Thresholds,
    compare,
    counting_unreadable,
    decide,
    mostly_unreadable,
    unless_refusals_rose,
)
from verdict.domain.drift.frame import MetricFrame
from verdict.domain.drift.model import TRACE_METRICS, Comparison, judge_metric
from verdict.domain.drift.scores import ScoreRate, coverage, with_scores
from verdict.domain.drift.text import Embeds, SemanticDriftDetector, SemanticDriftSignal
from verdict.domain.scores.model import DECIDED, Judgment, JudgmentStatus, standing_verdicts
from verdict.domain.scores.planning import Estimate
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.model import ToolCall, Trace
from verdict.domain.values import Verdict, from_micros

_WINDOW_NAMES = ("early", "middle", "late")
MINIMUM_TURNS = 8
MINIMUM_WORDS = 10

Unit = Literal["conversation", "turn"]

# Chinese, Japanese and Thai put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")

_THRESHOLDS = Thresholds(minimum_reference=MINIMUM_TURNS, minimum_current=MINIMUM_TURNS)
_EMBEDDED_PER_WINDOW = 500

# An export has no errors, usage or timings, so the other metrics cannot be known.
_KNOWN = ("refusal_signature", "valid_json", "tool_call", "code_fence", "response_characters")

# A window's judgments, by the positions of their replies.
Judged = Mapping[int, Judgment]


class WindowReply(Struct, frozen=True):
    """A reply, with the position of its conversation in the export."""

    conversation: int
    exchange: ChatExchange


class Window(Struct, frozen=True):
    """The early, middle or late third of an export's replies."""

    name: str
    replies: Sequence[WindowReply]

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
    return [Window(name, replies[edges[n] : edges[n + 1]]) for n, name in enumerate(_WINDOW_NAMES)]


def too_few(windows: Sequence[Window]) -> str | None:
    """Why the windows cannot be compared, or None if they can."""
    found, needed = sum(len(each.replies) for each in windows), MINIMUM_TURNS * len(windows)
    if found >= needed:
        return None
    return f"{needed} replies are needed, and the export has {found}"


def unit_of(windows: Sequence[Window]) -> Unit:
    """What counts as independent: conversations if every window has enough, else turns."""
    return "conversation" if all(each.conversations >= MINIMUM_TURNS for each in windows) else "turn"


class WindowSummary(Struct, frozen=True):
    """One window's figures. Rates are shares of its replies, and None if the checks could not read them."""

    name: str
    turns: int
    conversations: int
    first: datetime | None
    last: datetime | None
    models: dict[str, int]
    median_characters: float | None
    refusal_rate: float | None
    apology_rate: float | None
    hedges_per_reply: float | None


class WindowComparison(Struct, frozen=True):
    """A later window compared with the early one."""

    reference: str
    current: str
    comparison: Comparison
    semantic: SemanticDriftSignal | None = None

    @property
    def changed(self) -> bool:
        return self.comparison.status == "alert" or bool(self.semantic and self.semantic.triggered)


class JudgePlan(Struct, frozen=True):
    """What would be sent, and to whom, for the user to confirm."""

    provider: str
    models: list[str]
    exchanges: int
    estimate: Estimate
    # Why the judge cannot be called, such as a missing key.
    obstacle: str | None = None


class JudgeResult(Struct, frozen=True):
    """How judging an export went."""

    plan: JudgePlan
    confirmed: bool
    sent: int = 0
    # How often each failure occurred, by its description.
    problems: dict[str, int] = {}
    # Why the rest of the plan was not sent.
    stopped: str | None = None

    @property
    def failed(self) -> bool:
        return self.confirmed and self.sent == sum(self.problems.values())


class InspectReport(Struct, frozen=True):
    """What Inspect found. It quotes nothing from the export, and its field names are the JSON that scripts read.

    `reason` says why a report is `insufficient`. `short_replies` are left out of the test of meaning only.
    """

    status: Literal["alert", "no_alert", "insufficient"]
    counts: ChatCounts
    short_replies: int
    unit: Unit
    windows: list[WindowSummary]
    comparisons: list[WindowComparison]
    reason: str | None = None
    embedder: str | None = None
    judge: JudgeResult | None = None


def summarise(window: Window) -> WindowSummary:
    answers = [reply.exchange.answer for reply in window.replies]
    times = [reply.exchange.at for reply in window.replies if reply.exchange.at]
    checked = [check_trace(Trace(response_redacted=answer)) for answer in answers]
    refusals, apologies, hedges = (
        _mean([getattr(each, name) for each in checked])
        for name in ("refusal_signature", "apology_start", "hedge_phrases")
    )
    return WindowSummary(
        name=window.name,
        turns=len(answers),
        conversations=window.conversations,
        first=min(times, default=None),
        last=max(times, default=None),
        models=window.models(),
        median_characters=median(map(len, answers)) if answers else None,
        refusal_rate=refusals,
        apology_rate=apologies,
        hedges_per_reply=hedges,
    )


def compare_windows(windows: Sequence[Window], unit: Unit, judged: Sequence[Judged]) -> list[Comparison]:
    """The first window against each of the others. All of their tests are adjusted as one family."""
    judgments = [each for window in judged for each in window.values()]
    dimensions = list(dict.fromkeys(name for each in judgments for name in each.expected_dimensions))
    metrics = [*(each for each in TRACE_METRICS if each.name in _KNOWN), *map(judge_metric, dimensions)]
    rates = [[_pass_rate(name, each) for name in dimensions] for each in judged]
    frames = [with_scores(_frame(window, unit), own) for window, own in zip(windows, rates, strict=True)]

    if blind := any(mostly_unreadable((frames[0], each)) for each in frames[1:]):
        frames = list(map(counting_unreadable, frames))

    apart = {n: compare(frames[0], frames[n], metrics, _THRESHOLDS) for n in range(1, len(windows))}
    family = [replace(cell, group_id=str(n)) for n, each in apart.items() for cell in each.cells]
    decided = decide(family, _THRESHOLDS, _THRESHOLDS.p_threshold)
    comparisons = []
    for n, comparison in apart.items():
        cells = [replace(cell, group_id=None) for cell in decided if cell.group_id == str(n)]
        covered = [*coverage(rates[0], "reference", frames[0]), *coverage(rates[n], "current", frames[n])]
        status = "alert" if any(cell.alert for cell in cells) else "no_alert"
        # The windows' summaries have the dates, where the export has any.
        undated = replace(comparison, reference_period=None, current_period=None)
        comparisons.append(replace(undated, status=status, cells=cells, coverage=covered))
    return list(map(unless_refusals_rose, comparisons)) if blind else comparisons


def compare_meaning(
    windows: Sequence[Window], unit: Unit, embedder: Embeds | None
) -> list[SemanticDriftSignal | None]:
    """The first window against each of the others, which share the significance level."""
    if embedder is None:
        return [None for _ in windows[1:]]
    windows = [each.long_replies() for each in windows]
    # The permutation test takes what it is given as independent.
    units = [each.one_per_conversation() if unit == "conversation" else each for each in windows]
    early, *later = (
        [each.replies[at].exchange.answer for at in each.spread_out(_EMBEDDED_PER_WINDOW)] for each in units
    )
    level = _THRESHOLDS.p_threshold / len(later)
    detector = SemanticDriftDetector(embedder, significance_level=level, min_sample_size=MINIMUM_TURNS)
    return [
        detector.analyze(cluster_id="", current_responses=each, baseline_responses=early) for each in later
    ]


def _in_true_order(conversations: Sequence[Conversation]) -> list[WindowReply]:
    """The replies by time, since exports often list the newest first. A conversation keeps its own order."""
    timed = [pair for number, each in enumerate(conversations) for pair in _timed(number, each)]
    return [reply for _, reply in sorted(timed, key=lambda pair: pair[0])]


def _timed(number: int, conversation: Conversation) -> Iterator[tuple[datetime, WindowReply]]:
    exchanges = list(conversation.exchanges())
    start = next((each.at for each in exchanges if each.at), conversation.started_at)
    # A missing time, or one that runs backwards, takes the time of the turn before.
    times = accumulate((each.at or start or datetime.min.replace(tzinfo=UTC) for each in exchanges), max)
    return zip(times, (WindowReply(number, each) for each in exchanges), strict=True)


def _is_long_enough(answer: str) -> bool:
    return len(list(islice(_WORD.finditer(answer), MINIMUM_WORDS))) == MINIMUM_WORDS


def _mean(values: Sequence[int | None]) -> float | None:
    """Unknown unless the rules could read at least half of the replies."""
    known = [each for each in values if each is not None]
    return fmean(known) if known and 2 * len(known) >= len(values) else None


def _frame(window: Window, unit: Unit) -> MetricFrame:
    return MetricFrame.of(
        Trace(
            trace_id=f"{window.name} {position}",
            started_at=from_micros(position),
            session_id=str(reply.conversation) if unit == "conversation" else None,
            response_redacted=reply.exchange.answer,
            tool_calls=tuple(map(ToolCall, reply.exchange.tools)),
        )
        for position, reply in enumerate(window.replies)
    )


def _pass_rate(dimension: str, judged: Judged) -> ScoreRate:
    words = {
        position: word
        for position, judgment in judged.items()
        for (_, name), (word, _) in standing_verdicts([judgment]).items()
        if name == dimension
    }
    rows = np.array(list(words), np.int64)
    decided, passed, failed = (
        np.array([word in wanted for word in words.values()], bool)
        for wanted in (DECIDED, [Verdict.PASS], [JudgmentStatus.ERROR])
    )
    undecided = rows[~decided & ~failed], rows[failed]
    return ScoreRate(judge_metric(dimension), rows[decided], passed[decided], dimension, undecided)
