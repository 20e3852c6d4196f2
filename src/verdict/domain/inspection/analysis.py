"""Comparing the middle and late windows with the early one, by the rules that stored traces are compared by."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median

import numpy as np
from msgspec.structs import replace

from verdict.domain.checks import check_trace
from verdict.domain.cohorts import unreadable
from verdict.domain.cohorts.compare import Thresholds, compare, decide
from verdict.domain.cohorts.facts import Facts
from verdict.domain.cohorts.metrics import TRACE_METRICS, judge_metric
from verdict.domain.cohorts.results import Comparison
from verdict.domain.cohorts.verdicts import STATES, Verdicts
from verdict.domain.evaluation.semantic import Embeds, SemanticDriftDetector, SemanticDriftSignal
from verdict.domain.inspection.report import WindowSummary
from verdict.domain.inspection.windows import MINIMUM_TURNS, Unit, Window
from verdict.domain.judgment import Judgment, standing_verdicts
from verdict.domain.times import from_micros
from verdict.domain.trace import ToolCall, Trace

THRESHOLDS = Thresholds(minimum_reference=MINIMUM_TURNS, minimum_current=MINIMUM_TURNS)
EMBEDDED_PER_WINDOW = 500

# An export has no errors, usage or timings, so the other metrics cannot be known.
_KNOWN = ("refusal_signature", "valid_json", "tool_call", "code_fence", "response_characters")

# A window's judgments, by the positions of their replies.
Judged = Mapping[int, Judgment]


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


def _mean(values: Sequence[int | None]) -> float | None:
    """Unknown unless the rules could read at least half of the replies."""
    known = [each for each in values if each is not None]
    return fmean(known) if known and 2 * len(known) >= len(values) else None


def compare_windows(windows: Sequence[Window], unit: Unit, judged: Sequence[Judged]) -> list[Comparison]:
    """The first window against each of the others. All of their tests are adjusted as one family."""
    judgments = [each for window in judged for each in window.values()]
    dimensions = list(dict.fromkeys(name for each in judgments for name in each.expected_dimensions))
    metrics = [*(each for each in TRACE_METRICS if each.name in _KNOWN), *map(judge_metric, dimensions)]
    verdicts = [[_verdicts(name, each) for name in dimensions] for each in judged]
    facts = [_facts(window, unit, own) for window, own in zip(windows, verdicts, strict=True)]

    if blind := any(unreadable.mostly_unreadable((facts[0], each)) for each in facts[1:]):
        facts = list(map(unreadable.counting_unreadable, facts))

    apart = {n: compare(facts[0], facts[n], metrics, THRESHOLDS) for n in range(1, len(windows))}
    family = [replace(cell, group_id=str(n)) for n, each in apart.items() for cell in each.cells]
    decided = decide(family, THRESHOLDS, THRESHOLDS.p_threshold)
    comparisons = []
    for n, comparison in apart.items():
        cells = [replace(cell, group_id=None) for cell in decided if cell.group_id == str(n)]
        coverage = [each.coverage("reference", facts[0]) for each in verdicts[0]]
        coverage += [each.coverage("current", facts[n]) for each in verdicts[n]]
        status = "alert" if any(cell.alert for cell in cells) else "no_alert"
        # The windows' summaries have the dates, where the export has any.
        undated = replace(comparison, reference_period=None, current_period=None)
        comparisons.append(replace(undated, status=status, cells=cells, coverage=coverage))
    return list(map(unreadable.unless_refusals_rose, comparisons)) if blind else comparisons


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
        [each.replies[at].exchange.answer for at in each.spread_out(EMBEDDED_PER_WINDOW)] for each in units
    )
    level = THRESHOLDS.p_threshold / len(later)
    detector = SemanticDriftDetector(embedder, significance_level=level, min_sample_size=MINIMUM_TURNS)
    return [
        detector.analyze(cluster_id="", current_responses=each, baseline_responses=early) for each in later
    ]


def _facts(window: Window, unit: Unit, verdicts: Sequence[Verdicts]) -> Facts:
    facts = Facts.of(
        Trace(
            trace_id=f"{window.name} {position}",
            started_at=from_micros(position),
            session_id=str(reply.conversation) if unit == "conversation" else None,
            response_redacted=reply.exchange.answer,
            tool_calls=tuple(map(ToolCall, reply.exchange.tools)),
        )
        for position, reply in enumerate(window.replies)
    )
    for each in verdicts:
        facts = each.added_to(facts)
    return facts


def _verdicts(dimension: str, judged: Judged) -> Verdicts:
    states = {
        position: STATES.index(state)
        for position, judgment in sorted(judged.items())
        for (_, name), (state, _) in standing_verdicts([judgment]).items()
        if name == dimension
    }
    return Verdicts(dimension, np.array(list(states), np.int64), np.array(list(states.values()), np.int8))
