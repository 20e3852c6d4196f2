"""The facts of the newest cohorts, for percentiles and explanations. Cohort 0 is from the preview."""

from collections.abc import Container
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.cohorts.facts import RUN_COLUMN, Facts, Floats

# The widest window, the looks for which an explanation is renewed, and some of what came before them.
REMEMBERED_COHORTS = 96
_PREVIEW_ROWS = 5000


class Cohort(Struct, frozen=True):
    number: int
    facts: Facts


class Recent(Struct):
    """Agent runs up to the row `run_horizon` began before what is remembered, and are not counted again."""

    cohorts: list[Cohort]
    run_horizon: int = 0

    @classmethod
    def of(cls, reference: Facts, previewed: Facts) -> Self:
        """What was previewed joins no test, but a change that began in it should be dated there."""
        end = reference.take(np.argsort(reference.started_at, kind="stable")[-_PREVIEW_ROWS:])
        sample = previewed.take(np.arange(0, len(previewed), len(previewed) // _PREVIEW_ROWS + 1))
        return cls([Cohort(0, Facts.joined([end, sample]))])

    def add(self, number: int, arrived: Facts) -> Facts:
        """Returns what is new in the cohort."""
        facts = self._new_in(arrived) if arrived.runs().any() else arrived
        self.cohorts.append(Cohort(number, facts))
        if len(self.cohorts) > REMEMBERED_COHORTS:
            self.run_horizon = int(self.cohorts.pop(0).facts.rows.max(initial=self.run_horizon))
        return facts

    def values(self, cohorts: int, column: str, group_by: str | None, group_id: str | None) -> Floats:
        parts = [cohort.facts for cohort in self.cohorts[-cohorts:]]
        if group_by is None:
            return np.concatenate([facts.column(column) for facts in parts])
        return np.concatenate(
            [facts.column(column)[facts.labels[group_by].having(group_id)] for facts in parts]
        )

    def around(self, first_look: int, left_out: Container[int]) -> tuple[Facts, Facts]:
        """What came before this look, and what came from it on."""
        before = [
            each.facts for each in self.cohorts if each.number < first_look and each.number not in left_out
        ]
        current = Facts.joined([each.facts for each in self.cohorts if each.number >= first_look])
        reference = Facts.joined([current.take(slice(0)), *before])
        middle = np.median(current.started_at) if len(current) else 0
        if not len(reference) or middle < np.quantile(reference.started_at, 0.9):
            return reference, current
        # A few calls that arrived out of their time are left out, so that the change can still be dated.
        reference = reference.take(reference.started_at <= middle)
        return reference, current.take(current.started_at >= reference.started_at.max())

    def _new_in(self, arrived: Facts) -> Facts:
        """A run that grows arrives again, and then counts only for what it has added."""
        facts = arrived.take(~arrived.runs() | (arrived.rows > self.run_horizon))
        columns = {name: values.copy() for name, values in facts.columns.items()}
        for earlier in (cohort.facts for cohort in self.cohorts):
            _, here, there = np.intersect1d(facts.rows, earlier.rows, assume_unique=True, return_indices=True)
            for name in columns.keys() - {RUN_COLUMN} if len(here) else ():
                added = columns[name][here] - np.nan_to_num(earlier.column(name)[there])
                columns[name][here] = np.maximum(added, 0)
        return replace(facts, columns=columns)
