"""A version: how traces were chosen and grouped, and the clusters that came of it."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct

from verdict.domain.ids import stable_id
from verdict.domain.ports.embedder import EmbeddingModel
from verdict.domain.registry.errors import RegistryError

# Names the rules of membership. Changing them needs a new name, which fails old versions' definition gate.
ALGORITHM = "exact-key+smoothed-ward-v1"
LOOKBACK_DAYS = 90
MAX_FIT_TRACES = 50_000
MAX_FIT_TEXTS = 5_000
MAX_EXPLICIT_CLUSTERS = 200
MAX_CLUSTERS = 250

Kind = Literal["explicit", "semantic"]


class Strategy(StrEnum):
    EXPLICIT = "explicit"
    SEMANTIC = "semantic"
    HYBRID = "hybrid"

    @property
    def experimental(self) -> bool:
        return self is not Strategy.EXPLICIT


class Limits(Struct, frozen=True):
    """On semantic clusters. Radii are cosine distances, and `min_members` counts traces."""

    max_clusters: int = MAX_CLUSTERS
    min_members: int = 5
    min_radius: float = 0.45
    max_radius: float = 0.7


class Selector(Struct, frozen=True):
    """Without a target, every workload but Verdict's own. `with_unlabelled` adds traces that have none."""

    target_workload: str | None = None
    with_unlabelled: bool = False
    lookback_days: int = LOOKBACK_DAYS


class Definition(Struct, frozen=True):
    strategy: Strategy
    selector: Selector = Selector()
    model: EmbeddingModel | None = None
    limits: Limits = Limits()
    algorithm: str = ALGORITHM

    @property
    def fingerprint(self) -> str:
        return stable_id(msgspec.json.encode(self, order="sorted").decode())

    def require_model(self, offered: EmbeddingModel) -> None:
        if self.model is None or offered.fingerprint == self.model.fingerprint:
            return
        if self.model.from_folder and not offered.from_folder:
            raise RegistryError(
                "model_path_required", f"This version needs the folder of its model, {self.model.name}"
            )
        raise RegistryError(
            "invalid_model_configuration",
            f"This version was fitted with {self.model.name}, and {offered.name} has other weights",
        )


class Cluster(Struct, frozen=True):
    """An explicit cluster has a key. A semantic one has a centre, as 32-bit floats, and a radius."""

    cluster_id: str
    explicit_key: str | None = None
    centre: bytes | None = None
    radius: float | None = None
    fitted_count: int = 0

    @property
    def kind(self) -> Kind:
        return "semantic" if self.explicit_key is None else "explicit"


class Counts(Struct, frozen=True):
    assigned: int = 0
    outlier: int = 0
    ineligible: int = 0

    @property
    def total(self) -> int:
        return self.assigned + self.outlier + self.ineligible


class Version(Struct, frozen=True):
    """`fit_counts` covers the fitted traces, which are a sample if the window held more (`window_count`).

    Only a refit has a parent: the version that was active then. `changed_count` fitted traces have had their
    prompt, key or workload updated since.
    """

    version_id: str
    parent_version_id: str | None
    definition: Definition
    definition_fingerprint: str
    cutoff: datetime
    window_count: int
    fit_counts: Counts
    created_at: datetime
    created_by: str
    clusters: tuple[Cluster, ...] = ()
    changed_count: int = 0
