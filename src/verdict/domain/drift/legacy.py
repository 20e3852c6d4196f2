"""Fixed-window drift results of older releases. They have no tenant, so only the storage API reads them."""

from datetime import datetime

from msgspec import Struct, field

from verdict.domain.values import new_id, utc_now


class DriftRun(Struct, frozen=True):
    """One drift analysis of an older release."""

    run_id: str = field(default_factory=new_id)
    analysis_time: datetime = field(default_factory=utc_now)
    completed_at: datetime = field(default_factory=utc_now)
    evaluator_fingerprint: str = ""
    signal_count: int = 0


class DriftSignal(Struct, frozen=True):
    """One change that such an analysis found."""

    signal_id: str = field(default_factory=new_id)
    detected_at: datetime = field(default_factory=utc_now)
    cluster_id: str = ""
    dimension: str = ""
    direction: str = ""
    statistic_name: str = ""
    statistic_value: float | None = None
    p_value: float | None = None
    p_value_adjusted: float | None = None
    effect_size_cliffs_delta: float | None = None
    effect_size_cohens_d: float | None = None
    wasserstein_distance: float | None = None
    psi: float | None = None
    sample_size_current: int | None = None
    sample_size_baseline: int | None = None
    contributing_layers: list[str] = []
    example_trace_ids: list[str] = []
    recommended_action: str = ""
    evaluator_fingerprint: str = ""
    run_id: str = ""
