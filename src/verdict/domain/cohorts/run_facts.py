"""Agent runs as rows of facts. A run holds many events, so it has a count of hits and one of trials."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from verdict.domain.cohorts.facts import RUN_COLUMN, Facts
from verdict.domain.cohorts.metrics import RUN_METRICS, outcome_metric
from verdict.domain.run_counts import OutcomeCount

MAX_OUTCOMES = 12

# The columns of facts, and the fields of RunCounts that fill them.
RUN_COUNTS = {
    **{metric.name: field for field, metric in RUN_METRICS.items()},
    **{metric.out_of: metric.out_of for metric in RUN_METRICS.values() if metric.out_of},
}


def as_runs(counted: Facts, outcomes: Sequence[dict[str, OutcomeCount]]) -> Facts:
    """Marks the rows as runs, and adds the outcomes that are recorded most often."""
    columns = {**counted.columns, RUN_COLUMN: np.ones(len(counted), np.float32)}
    unrecorded = OutcomeCount(0, 0)
    for name, _ in Counter(name for each in outcomes for name in each).most_common(MAX_OUTCOMES):
        metric, counts = outcome_metric(name), [each.get(name, unrecorded) for each in outcomes]
        columns[metric.name] = np.array([each.succeeded for each in counts], np.float32)
        columns[str(metric.out_of)] = np.array([each.recorded for each in counts], np.float32)
    return replace(counted, columns=columns)
