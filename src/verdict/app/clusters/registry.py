"""The registry's use cases together, for callers that walk through several."""

from msgspec import Struct

from verdict.app.clusters.fitting import Fitting
from verdict.app.clusters.lifecycle import Lifecycle
from verdict.app.clusters.segments import Segments


class Clusters(Struct, frozen=True):
    fitting: Fitting
    lifecycle: Lifecycle
    segments: Segments
