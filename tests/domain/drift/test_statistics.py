import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from verdict.domain.statistics import (
    UnitSums,
    benjamini_hochberg,
    difference_interval,
    fisher_exact,
    wilson_interval,
)

counts = st.integers(0, 30) | st.integers(0, 5000)


@given(counts, counts, counts, counts)
@example(840, 160, 511, 489)
@example(7, 7, 7, 7)
@example(8_000, 792_000, 2_200, 197_800)
def test_fisher_agrees_with_scipy(a, b, c, d):
    expected = stats.fisher_exact([[a, b], [c, d]]).pvalue
    assert fisher_exact(a, b, c, d) == pytest.approx(expected, rel=1e-6, abs=1e-290)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40))
def test_benjamini_hochberg_agrees_with_scipy(p_values):
    assert benjamini_hochberg(p_values) == pytest.approx(list(stats.false_discovery_control(p_values)))


@given(counts, counts.filter(bool))
def test_wilson_agrees_with_scipy(misses, hits):
    for x in (hits, misses):
        expected = stats.binomtest(x, hits + misses).proportion_ci(method="wilson")
        assert wilson_interval(x / (hits + misses), hits + misses) == pytest.approx(
            tuple(expected), abs=1e-12
        )


def test_the_interval_of_a_difference_is_newcombes():
    # The first example in Newcombe (1998), Statistics in Medicine 17: 56/70 against 48/80.
    interval = difference_interval(0.6, wilson_interval(0.6, 80), 0.8, wilson_interval(0.8, 70))
    assert interval == pytest.approx((0.0524, 0.3339), abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=30))
def test_the_design_effect_follows_its_definition(units):
    hits = np.array([x for x, _ in units])
    calls = hits + [misses for _, misses in units]
    n, p = calls.sum(), hits.sum() / max(calls.sum(), 1)
    expected = ((hits - p * calls) ** 2).sum() / (n * p * (1 - p)) if 0 < p < 1 else 1
    assert UnitSums.of(calls, hits).design_effect == pytest.approx(max(1, expected))
