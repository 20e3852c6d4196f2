"""Release checks on traffic with the shape of production, judged by the product's own rules.

python -m benchmarks.releases [RUNS [FIRST_SEED]] [--only WORD]

The traffic comes from ../shared/traffic. Seeds below 2000 were used for tuning.
"""

import argparse
from collections import Counter

import numpy as np
from msgspec.structs import replace

from benchmarks.normal_range import MONDAY, frame_of, generator
from verdict.domain.drift.frame import LabelColumn, MetricFrame
from verdict.domain.drift.model import TRACE_METRICS
from verdict.domain.drift.releases import judge_release, sides_of, stages
from verdict.domain.drift.rollouts import PLACES, RELEASE, rollouts
from verdict.domain.drift.rollups import SLOT_MICROS, roll_up
from verdict.domain.values import DAY_MICROS

# Someone asks when a release has this many calls, and then at the end.
ASKED_AT = (50, 100, 200, 400, 700, 1400, 2500)


def traffic(scenario, seed, change=None, share=1.0, every=None):
    """A release in the second week, to a `share` of the conversations. Others came `every` so many days."""
    chance = np.random.default_rng(seed)
    at = chance.uniform(7, 11)
    old, new = (frame_of(generator().columns(scenario, seed, each, at)) for each in (None, change))
    days = (old.started_at - MONDAY) / DAY_MICROS
    is_new = (days >= at) & (old.units % 100 < 100 * share)
    calls = MetricFrame.joined([old.take(~is_new), new.take(is_new)]).take(
        np.argsort(np.argsort(is_new, kind="stable"))
    )
    earlier = np.floor((at - days).clip(0) / (every or 99)).astype(np.int32) + 1
    labels = {field: LabelColumn(0 * earlier, (None,)) for field in PLACES[RELEASE]}
    labels[RELEASE] = LabelColumn(earlier * ~is_new, ("new", *map(str, range(earlier.max()))))
    return replace(calls, labels={**calls.labels, **labels})


def verdict(calls):
    """The result on the newest release, and the calls that it took."""
    (rollout,) = (each for each in rollouts(roll_up(calls, ())) if each.value == "new")
    for end, _ in stages(rollout):
        sides, _ = sides_of(rollout, calls.take(calls.started_at < end * SLOT_MICROS))
        if (result := judge_release(sides, TRACE_METRICS).result) != "inconclusive":
            break
    return result, len(sides[1])


def row(seeds, *shape, repeatedly=False, **more):
    results, ever = Counter(), 0
    for seed in seeds:
        calls = traffic(shape[0], seed, *shape[1:], **more)
        results[result := verdict(calls)[0]] += 1
        times = calls.started_at[calls.labels[RELEASE].having("new")]
        looks = (
            calls.take(calls.started_at <= times[at]) for at in ASKED_AT if repeatedly and at < len(times)
        )
        ever += result == "regression" or any(verdict(each)[0] == "regression" for each in looks)
    said = ", ".join(f"{results[each]} {each}" for each in ("regression", "no_regression", "inconclusive"))
    return said + f"; regression at any look {ever}" * repeatedly


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("runs", nargs="?", type=int, default=100)
    parser.add_argument("first_seed", nargs="?", type=int, default=2000)
    parser.add_argument("--only", default="")
    given = parser.parse_args()
    rows = {
        "harmless": {"repeatedly": True},
        "harmless, to 20%": {"share": 0.2},
        "harmless, one a day": {"every": 1},
        "harmless, four a day": {"every": 0.25},
        **{change: {"change": change} for change in ("errors", "refusals", "latency")},
        "refusals, to 20%": {"change": "refusals", "share": 0.2},
    }
    for scenario in ("rhythm", "mix"):
        for name, shape in rows.items():
            if given.only in f"{scenario}, {name}":
                runs = given.runs if name == "harmless" else given.runs * 2 // 5
                seeds = range(given.first_seed, given.first_seed + runs)
                print(f"{scenario}, {name}: {row(seeds, scenario, **shape)}", flush=True)


if __name__ == "__main__":
    main()
