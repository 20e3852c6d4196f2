"""How often an explanation names a planted cause: python -m benchmarks.explanations [EACH_KIND [FIRST_SEED]]"""

import argparse

import numpy as np
from msgspec.structs import replace

from benchmarks.normal_range import judged
from benchmarks.traffic import SIX_METRICS, Traffic
from verdict.domain.drift.explain import explain
from verdict.domain.drift.frame import AttributeFrame, LabelColumn
from verdict.domain.drift.sides import settled

METRIC = "refusal_signature"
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
    frame = traffic.facts(**{METRIC: traffic.flags(rates)})
    labels = {name: LabelColumn(each, tuple(f"v{n}" for n in range(40))) for name, each in codes.items()}
    return frame, AttributeFrame(frame.rows, LabelColumn.of(map(str, frame.rows)), labels), field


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


def compared(frame, attributes):
    """The explanation that the default comparison gives, if it reports the change."""
    for cell, evidence in judged(replace(frame, labels=attributes.labels).split(0.8), SIX_METRICS):
        if cell.metric == METRIC and evidence:
            (cell,) = settled([replace(cell, explanation=explain(cell, evidence, attributes))])
            return cell if cell.alert else None
    return None


def score(kind, seeds):
    """How many were reported, how many as alerts, and how many were explained rightly."""
    reported = alerts = right = 0
    for seed in seeds:
        frame, attributes, field = planted(kind, seed)
        if cell := compared(frame, attributes):
            reported += 1
            alerts += cell.severity == "alert"
            right += names_the_cause(kind, field, cell.explanation)
    return reported, alerts, right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=100)
    parser.add_argument("first_seed", type=int, nargs="?", default=2000)
    given = parser.parse_args()
    for kind in KINDS:
        reported, alerts, right = score(kind, range(given.first_seed, given.first_seed + given.runs))
        print(f"{kind}: {reported} of {given.runs} reported, {alerts} as alerts, {right} named", flush=True)
