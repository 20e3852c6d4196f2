"""An evaluator's results as a column of facts."""

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from verdict.domain.cohorts.facts import Facts, Ints
from verdict.domain.cohorts.metrics import judge_metric
from verdict.domain.cohorts.results import Coverage

STATES = ("fail", "pass", "unclear", "error", "missing")
_FAIL, _PASS, _UNCLEAR, _ERROR, _MISSING = range(len(STATES))


class Verdicts(Struct, frozen=True):
    """One dimension's results: `states` are positions in STATES, for the traces at the ascending `rows`."""

    dimension: str
    rows: Ints
    states: NDArray[np.int8]

    def added_to(self, facts: Facts) -> Facts:
        states = self._of(facts)
        column = np.where(states <= _PASS, states, np.nan).astype(np.float32)
        return replace(facts, columns={**facts.columns, judge_metric(self.dimension).name: column})

    def coverage(self, cohort: Literal["reference", "current"], facts: Facts) -> Coverage:
        counts = np.bincount(self._of(facts)[~facts.runs()], minlength=len(STATES)).tolist()
        decided = counts[_PASS] + counts[_FAIL]
        return Coverage(self.dimension, cohort, decided, counts[_UNCLEAR], counts[_ERROR], counts[_MISSING])

    def _of(self, facts: Facts) -> NDArray[np.int8]:
        states = np.full(len(facts), _MISSING, np.int8)
        judged = np.isin(facts.rows, self.rows)
        states[judged] = self.states[np.searchsorted(self.rows, facts.rows[judged])]
        return states
