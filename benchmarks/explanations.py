"""How often an explanation names a planted cause: python -m benchmarks.explanations [EACH_KIND [FIRST_SEED]]"""

import argparse
from statistics import median

import numpy as np

from benchmarks.monitor import BASELINE, COHORT, METRIC, seeds_from
from benchmarks.traffic import MINUTE, SIX_METRICS, Traffic
from verdict.domain.drift.compare import Thresholds, compare, rates_of
from verdict.domain.drift.explain import Evidence, explain
from verdict.domain.drift.frame import AttributeFrame, LabelColumn
from verdict.domain.drift.monitor import CohortState
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.values import to_micros

KINDS = ("release", "canary", "segment", "mix", "everywhere")
CALLS = 6000
FIELDS = {
    "tags.region": (0.25, 0.45, 0.3),
    "tags.plan": (0.3, 0.7),
    "service_name": (0.2, 0.3, 0.3, 0.2),
    "request_model": (0.35, 0.65),
    "tags.customer": (1 / 40,) * 40,
}


def planted(kind, seed):
    """Traffic with one cause, an earlier release that is harmless, and segments whose usual rates differ."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    traffic = Traffic(random, CALLS, *[(1, 0.0, 1), (4, 0.1, 10), (5, 0.3, 20)][seed % 3])
    onset = int(CALLS * random.uniform(0.72, 0.85))
    after = np.arange(CALLS) >= onset
    codes = {field: traffic.choice(shares) for field, shares in FIELDS.items()}
    codes["tags.release"] = (np.arange(CALLS) >= CALLS * random.uniform(0.2, 0.55)).astype(np.int32)
    field = list(FIELDS)[random.integers(4)]
    usual = random.uniform(0.01, 0.04) * np.where(codes["tags.plan"] == 0, 1.5, 1)
    rise = random.uniform(0.07, 0.14)
    if kind in ("release", "canary"):
        reached = after & (traffic.choice((0.3, 0.7)) == 0) if kind == "canary" else after
        codes["tags.release"][reached] = 2
        rates, field = usual + reached * rise * (2.5 if kind == "canary" else 1), "tags.release"
    elif kind == "segment":
        rates = usual + (after & (codes[field] == 0)) * rise * 2.5
    elif kind == "mix":
        codes[field][after & (traffic.choice((0.6, 0.4)) == 0)] = 0
        rates = usual + (codes[field] == 0) * rise * 3
    else:
        rates = usual + after * rise
    facts = traffic.facts(**{METRIC: traffic.flags(rates)})
    labels = {name: LabelColumn(each, tuple(f"v{n}" for n in range(40))) for name, each in codes.items()}
    return facts, AttributeFrame(facts.rows, LabelColumn.of(map(str, facts.rows)), labels), field, onset


def names_the_cause(kind, field, explanation):
    segment = explanation.segment and (explanation.segment.field, explanation.segment.value)
    first = next(((each.field, each.value) for each in explanation.coincided), None)
    if kind == "mix":
        return (explanation.kind, segment) == ("mix", (field, "v0"))
    expected = {
        "release": (None, (field, "v2")),
        "canary": ((field, "v2"), (field, "v2")),
        "segment": ((field, "v0"), None),
        "everywhere": (None, None),
    }
    return explanation.kind == "within" and (segment, first) == expected[kind]


def compared(facts, traits):
    """The explanation that the default comparison gives, if it alerts."""
    sides = facts.split(0.8)
    (rate,) = (each for each in rates_of(SIX_METRICS) if each.name == METRIC)
    for cell in compare(*sides, SIX_METRICS, Thresholds()).changes:
        if cell.metric == METRIC:
            return explain(cell, Evidence.of(cell, rate, sides, None), traits)
    return None


def monitored(facts, traits):
    """The explanation that a default monitor has when the traffic ends, if it opened an incident."""
    watch, latest = CohortState.of(MonitorSettings(), facts.take(slice(BASELINE)), SIX_METRICS), None
    for start in range(BASELINE, CALLS, COHORT):
        step = watch.look(facts.take(slice(start, start + COHORT)))
        latest = next((case for _, *case in watch.to_explain(step) if case[0].metric == METRIC), latest)
    return latest and explain(*latest, traits)


def score(kind, seeds, method):
    """How many alerted, how many were explained rightly, and the median error of the onset in calls."""
    right, errors = 0, []
    for seed in seeds:
        facts, traits, field, onset = planted(kind, seed)
        if explanation := method(facts, traits):
            right += names_the_cause(kind, field, explanation)
            errors.append(abs(to_micros(explanation.onset) - facts.started_at[onset]) / MINUTE)
    return len(errors), right, median(errors)


if __name__ == "__main__":
    _, seeds = seeds_from(argparse.ArgumentParser(description=__doc__), 200)
    for method in (compared, monitored):
        for kind in KINDS:
            alerted, right, error = score(kind, seeds, method)
            print(
                f"| {method.__name__} | {kind} | {alerted} of {len(seeds)} alerted | {right} named | {error:.0f} |"
            )
