"""How often an explanation names a planted cause: python -m benchmarks.explanations [EACH_KIND [FIRST_SEED]]"""

import argparse
import asyncio

import numpy as np
from msgspec.structs import replace

from benchmarks.normal_range import judged
from benchmarks.traffic import SIX_METRICS, Traffic
from verdict.app.drift.descriptions import Describer
from verdict.domain.drift.detection import Rules, advance, start
from verdict.domain.drift.explain import explain
from verdict.domain.drift.frame import AttributeFrame, LabelColumn
from verdict.domain.drift.mix import MIX
from verdict.domain.drift.policy import MonitorSettings, Policy
from verdict.domain.drift.rollups import SLOT_MICROS, roll_up
from verdict.domain.drift.sides import settled
from verdict.domain.values import utc_now

METRIC = "refusal_signature"
KINDS = ("release", "canary", "segment", "mix", "everywhere")
CALLS, BASELINE = 6000, 2000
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


class Stored:
    """Answers what describing an incident asks of the store, from columns in memory."""

    def __init__(self, frame, attributes):
        self.frame, self.attributes = frame, attributes

    async def names(self, tenant_id):
        return {}

    async def metric(self, tenant_id, name):
        return next(each for each in (*SIX_METRICS, MIX) if each.name == name)

    async def facts(self, tenant_id, settings, metric, span, fields):
        return self.frame.take((self.frame.started_at >= span.start) & (self.frame.started_at < span.stop))

    async def with_diffs(self, tenant_id, explanation):
        return explanation

    async def explain(self, tenant_id, cases, fingerprint):
        return [
            replace(cell, explanation=explain(cell, evidence, self.attributes)) for cell, evidence in cases
        ]


def monitored(frame, attributes):
    """The cell that a default monitor's incident has when the traffic ends, if it opened one."""
    frame = replace(frame, labels=attributes.labels)
    rollups, store = roll_up(frame, SIX_METRICS), Stored(frame, attributes)
    born, started, last = (frame.started_at[[0, BASELINE, -1]] // SLOT_MICROS).tolist()
    events = advance(start(born, started), rollups, Rules(SIX_METRICS), last + 1)[1]
    policy, still_open = Policy("planted", utc_now(), MonitorSettings()), {}
    asyncio.run(Describer(store, store).tell("", policy, rollups, events, (), still_open, int))
    cells = (cell for incident in still_open.values() for cell in incident.cells)
    return next((cell for cell in cells if cell.metric == METRIC), None)


def score(kind, seeds, method=compared):
    """How many were reported, how many as alerts, and how many were explained rightly."""
    reported = alerts = right = 0
    for seed in seeds:
        frame, attributes, field = planted(kind, seed)
        if cell := method(frame, attributes):
            reported += 1
            alerts += cell.severity == "alert"
            right += names_the_cause(kind, field, cell.explanation)
    return reported, alerts, right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=100)
    parser.add_argument("first_seed", type=int, nargs="?", default=3000)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.runs)
    for method in (compared, monitored):
        for kind in KINDS:
            reported, alerts, right = score(kind, seeds, method)
            print(
                f"{method.__name__}, {kind}: {reported} of {given.runs} reported, {alerts} as alerts, {right} named"
            )
