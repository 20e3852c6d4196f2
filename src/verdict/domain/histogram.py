"""Log-scale buckets: counts that can be added up, and that give any percentile to within 1%."""

import math
from collections.abc import Mapping

_GROWTH = 1.02
_ZERO_BUCKET = -2000


def bucket_of(value: float) -> int:
    return max(_ZERO_BUCKET, round(math.log(value, _GROWTH))) if value > 0 else _ZERO_BUCKET


def percentile(counts: Mapping[int, int], share: float) -> float | None:
    """The nearest-rank percentile of the counted values, or None if there are none."""
    remaining = max(1, math.ceil(share * sum(counts.values())))
    for bucket in sorted(counts):
        remaining -= counts[bucket]
        if remaining <= 0:
            return 0.0 if bucket == _ZERO_BUCKET else _GROWTH**bucket
    return None
