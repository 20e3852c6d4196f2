"""Comparing two sets of responses by their meaning and by their shape."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from verdict.domain.errors import InputError
from verdict.domain.traces.checks import is_json
from verdict.domain.traces.languages import count_hedges, is_refusal, opens_with_apology

Matrix = NDArray[np.float64]

_PSI_BINS = 10
_QUANTILES = 200
# Splits as far apart as the observed one count as extreme; rounding must not decide that.
_TIE_TOLERANCE = 1e-9

_MOST_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 200


class Embeds(Protocol):
    """Anything that turns texts into vectors."""

    def embed(self, texts: Sequence[str]) -> Any: ...


class SemanticDriftSignal(Struct, frozen=True):
    """The result of one test for a change of meaning.

    The Wasserstein distances and the PSI describe the change, and take no part in `triggered`.
    """

    cluster_id: str
    # Embeddings cannot tell better from worse.
    direction: str
    centroid_distance: float
    p_value: float
    n_permutations: int
    mean_wasserstein: float
    max_wasserstein: float
    cluster_psi: float
    sample_size_current: int
    sample_size_baseline: int
    recommended_action: str
    triggered: bool


class SemanticComparison(Struct, frozen=True):
    """A signal for each group that was tested, or one with an empty `cluster_id` if there are no groups."""

    embedder: str
    signals: list[SemanticDriftSignal]
    untested_groups: int

    @property
    def changes(self) -> list[SemanticDriftSignal]:
        return [signal for signal in self.signals if signal.triggered]


class SemanticDriftDetector(Struct, frozen=True):
    """Tests whether two sets of responses differ in meaning, by a permutation test on mean embeddings.

    It triggers when the centroids are far enough apart, and further than reshuffling would put them.
    """

    embedder: Embeds
    centroid_distance_threshold: float = 0.10
    significance_level: float = 0.05
    n_permutations: int = 200
    random_seed: int = 0
    # Accepted for programs that pass it. It has no effect.
    wasserstein_threshold: float = 0.05
    min_sample_size: int = 30

    def __post_init__(self) -> None:
        if self.n_permutations < 1 or not 0 < self.significance_level < 1:
            raise InputError("n_permutations must be at least 1, and significance_level between 0 and 1")

    def analyze(
        self, *, cluster_id: str, current_responses: Sequence[str], baseline_responses: Sequence[str]
    ) -> SemanticDriftSignal | None:
        """Tests the two sets. Returns None if either has too few responses."""
        size = len(baseline_responses)
        if min(size, len(current_responses)) < max(1, self.min_sample_size):
            return None
        vectors = self._unit_vectors([*baseline_responses, *current_responses])
        is_baseline = np.arange(len(vectors)) < size
        shuffled = np.random.default_rng(self.random_seed).permuted(
            np.tile(is_baseline, (self.n_permutations, 1)), axis=1
        )
        observed, *by_chance = _centroid_distances(vectors, np.vstack([is_baseline, shuffled])).tolist()
        as_extreme = sum(distance >= observed - _TIE_TOLERANCE for distance in by_chance)
        p_value = (1 + as_extreme) / (1 + self.n_permutations)
        triggered = p_value <= self.significance_level and observed >= self.centroid_distance_threshold
        shifts = _wasserstein_by_coordinate(vectors[:size], vectors[size:])
        action = "Read responses from both sides, and check for a new model, prompt or kind of request."
        return SemanticDriftSignal(
            cluster_id=cluster_id,
            direction="change",
            centroid_distance=observed,
            p_value=p_value,
            n_permutations=self.n_permutations,
            mean_wasserstein=float(shifts.mean()),
            max_wasserstein=float(shifts.max()),
            cluster_psi=_stability_index(vectors, size),
            sample_size_current=len(current_responses),
            sample_size_baseline=size,
            recommended_action=action if triggered else "No change of meaning was found.",
            triggered=triggered,
        )

    def detect(
        self, *, cluster_id: str, current_responses: Sequence[str], baseline_responses: Sequence[str]
    ) -> SemanticDriftSignal | None:
        """As `analyze`, but None unless it triggered."""
        signal = self.analyze(
            cluster_id=cluster_id, current_responses=current_responses, baseline_responses=baseline_responses
        )
        return signal if signal and signal.triggered else None

    def _unit_vectors(self, texts: list[str]) -> Matrix:
        vectors = np.asarray(self.embedder.embed(texts), np.float64)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise InputError("The embedder must give one row of finite numbers for each text")
        return _normalised(vectors)


class StructuralSignal(Struct, frozen=True):
    """The shape of a set of responses: length, refusals and the like. What cannot be measured is None."""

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
    """How the shape of responses changed. Deltas are current minus baseline."""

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
    """Compares the shape of responses without a model, by thresholds and not by tests of significance."""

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
        """Compares two summaries. The two distances also need the responses and latencies themselves."""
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


def _normalised(vectors: Matrix) -> Matrix:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))


def _centroid_distances(vectors: Matrix, splits: NDArray[np.bool_]) -> Matrix:
    """For each split, the cosine distance between its two sides: half the squared gap of unit vectors."""
    gaps = _normalised(splits @ vectors) - _normalised(~splits @ vectors)
    return np.asarray((gaps**2).sum(axis=1) / 2)


def _wasserstein_by_coordinate(baseline: Matrix, current: Matrix) -> Matrix:
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    before, after = (np.sort(side, axis=0)[(levels * len(side)).astype(int)] for side in (baseline, current))
    return np.asarray(np.abs(before - after).mean(axis=0))


def _stability_index(vectors: Matrix, size: int) -> float:
    """The population stability index over deciles of the direction in which the responses vary most."""
    centred = vectors - vectors.mean(axis=0)
    scores = (centred @ np.linalg.svd(centred, full_matrices=False).Vh[0]).round(9)
    bins = np.digitize(scores, np.quantile(scores, np.arange(1, _PSI_BINS) / _PSI_BINS))
    counts = np.array([np.bincount(side, minlength=_PSI_BINS) for side in (bins[:size], bins[size:])])
    counts = counts[:, counts.any(axis=0)] + 0.5
    before, after = counts / counts.sum(axis=1, keepdims=True)
    return float(((after - before) * np.log(after / before)).sum())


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
