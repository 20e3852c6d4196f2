"""The shape of a set of responses, without a model. Its rules are those that check every stored trace."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from msgspec import Struct

from verdict.domain.checks import is_json
from verdict.domain.languages import count_hedges, is_refusal, opens_with_apology

_MOST_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 200


class StructuralSignal(Struct, frozen=True):
    """A measure is None where there was nothing to measure."""

    cluster_id: str
    window_name: str
    n_responses: int
    mean_words: float | None
    median_words: float | None
    p95_words: float | None
    hedge_density: float | None
    refusal_rate: float | None
    apology_rate: float | None
    json_validity_rate: float | None
    mean_latency_ms: float | None
    flagged_examples: list[str]


class StructuralDriftSignal(Struct, frozen=True):
    """Deltas are current minus baseline. These are thresholds on differences, not tests of significance."""

    cluster_id: str
    baseline_window: str
    current_window: str
    hedge_density_delta: float | None
    refusal_rate_delta: float | None
    apology_rate_delta: float | None
    length_wasserstein: float | None
    latency_wasserstein: float | None
    json_validity_delta: float | None
    triggered: bool
    triggered_signals: list[str]
    recommended_action: str


class StructuralChecker(Struct, frozen=True):
    expect_json: bool = False
    hedge_density_threshold: float = 0.5
    refusal_rate_threshold: float = 0.05
    length_wasserstein_threshold: float = 20.0
    latency_wasserstein_threshold: float = 500.0
    json_drop_threshold: float = 0.10

    def summarize(
        self,
        responses: Iterable[str],
        *,
        cluster_id: str = "",
        window_name: str = "",
        latencies_ms: Iterable[float] | None = None,
    ) -> StructuralSignal:
        texts = list(responses)
        words = _word_counts(texts)
        median, p95 = np.percentile(words, (50, 95)).tolist() if texts else (None, None)
        flagged = [text for text in texts if is_refusal(text) or (self.expect_json and not is_json(text))]
        return StructuralSignal(
            cluster_id=cluster_id,
            window_name=window_name,
            n_responses=len(texts),
            mean_words=_mean(words),
            median_words=median,
            p95_words=p95,
            hedge_density=_mean(map(count_hedges, texts)),
            refusal_rate=_mean(map(is_refusal, texts)),
            apology_rate=_mean(map(opens_with_apology, texts)),
            json_validity_rate=_mean(map(is_json, texts)) if self.expect_json else None,
            mean_latency_ms=_mean(_listed(latencies_ms)),
            flagged_examples=[text[:_EXAMPLE_CHARACTERS] for text in flagged[:_MOST_EXAMPLES]],
        )

    def compare(
        self,
        *,
        baseline: StructuralSignal,
        current: StructuralSignal,
        baseline_responses: Iterable[str] | None = None,
        current_responses: Iterable[str] | None = None,
        baseline_latencies_ms: Iterable[float] | None = None,
        current_latencies_ms: Iterable[float] | None = None,
    ) -> StructuralDriftSignal:
        """The two distances need the responses and the latencies themselves."""
        hedges = _delta(baseline.hedge_density, current.hedge_density)
        refusals = _delta(baseline.refusal_rate, current.refusal_rate)
        valid_json = _delta(baseline.json_validity_rate, current.json_validity_rate)
        length = _distance(_word_counts(baseline_responses), _word_counts(current_responses))
        latency = _distance(_listed(baseline_latencies_ms), _listed(current_latencies_ms))
        exceeded = {
            "hedge_density": abs(hedges or 0) > self.hedge_density_threshold,
            "refusal_rate": abs(refusals or 0) > self.refusal_rate_threshold,
            "length": (length or 0) > self.length_wasserstein_threshold,
            "latency": (latency or 0) > self.latency_wasserstein_threshold,
            "json_validity": -(valid_json or 0) > self.json_drop_threshold,
        }
        signals = [name for name, is_exceeded in exceeded.items() if is_exceeded]
        action = f"Read responses from both windows, since these moved: {', '.join(signals)}."
        return StructuralDriftSignal(
            cluster_id=current.cluster_id or baseline.cluster_id,
            baseline_window=baseline.window_name,
            current_window=current.window_name,
            hedge_density_delta=hedges,
            refusal_rate_delta=refusals,
            apology_rate_delta=_delta(baseline.apology_rate, current.apology_rate),
            length_wasserstein=length,
            latency_wasserstein=latency,
            json_validity_delta=valid_json,
            triggered=bool(signals),
            triggered_signals=signals,
            recommended_action=action if signals else "No threshold was exceeded.",
        )


def _listed(values: Iterable[float] | None) -> list[float]:
    return [] if values is None else [value for value in values if value is not None]


def _word_counts(texts: Iterable[str] | None) -> list[int]:
    return [] if texts is None else [len(text.split()) for text in texts]


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def _delta(baseline: float | None, current: float | None) -> float | None:
    # Rounded, so that 0.15 - 0.10 does not exceed a threshold of 0.05.
    return None if baseline is None or current is None else round(current - baseline, 12)


def _distance(baseline: Sequence[float], current: Sequence[float]) -> float | None:
    from scipy.stats import wasserstein_distance

    return float(wasserstein_distance(baseline, current)) if baseline and current else None
