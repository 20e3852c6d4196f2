"""The registry's use cases together, for callers that walk through several."""

from typing import NamedTuple

from verdict.app.clusters.fitting import Fitting
from verdict.app.clusters.lifecycle import Lifecycle
from verdict.app.clusters.segments import Segments


class Clusters(NamedTuple):
    fitting: Fitting
    lifecycle: Lifecycle
    segments: Segments
