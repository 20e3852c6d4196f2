"""Simulated monitors, run by the product's own rules: python -m benchmarks.monitor TABLE [MONITORS [FIRST_SEED]]

TABLE is alarms, full, groups, detection, recovery or cost. Each monitor of a row has the next seed.
"""

import argparse
import time
from statistics import median

import numpy as np

from benchmarks.traffic import SIX_METRICS, Traffic
from verdict.domain.drift.frame import LabelColumn
from verdict.domain.drift.model import TRACE_METRICS
from verdict.domain.drift.monitor import CohortState
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.traces.filters import PROVIDER_MODEL

BASELINE, COHORT, LOOKS = 2000, 200, 100
METRIC = "refusal_signature"

# Mean calls a conversation, their correlation, and conversations under way at once.
INDEPENDENT, CONVERSATIONS = (1, 0.0, 1), (8, 0.3, 60)
SHAPES = (INDEPENDENT, (4, 0.1, 1), (5, 0.8, 1), (8, 0.3, 1), (20, 0.5, 1), (20, 0.5, 60))


def steps(seed, shape, *, full=False, groups=0, rates=(), looks=LOOKS):
    """Each look's number and step. `rates` are pairs of a look and the rate of refusals after it.

    Groups have shares of 1, 1/2, 1/3 and so on, and a change touches only the third.
    """
    calls = BASELINE + looks * COHORT
    traffic = Traffic([seed, shape[0], shape[2], groups], calls, *shape)
    labels, changing = {}, np.ones(calls, bool)
    if groups:
        weights = 1 / np.arange(1, groups + 1)
        codes = traffic.choice(weights / weights.sum())
        labels, changing = (
            {PROVIDER_MODEL: LabelColumn(codes, tuple(f"m{n}" for n in range(groups)))},
            codes == 2,
        )
    planned = np.full(calls, 0.05)
    for look, rate in rates:
        planned[changing & (np.arange(calls) >= BASELINE + look * COHORT)] = rate
    facts = traffic.facts(full=full, labels=labels, **{METRIC: traffic.flags(planned)})
    settings = MonitorSettings(grouping_mode=PROVIDER_MODEL if groups else "none")
    watch = CohortState.of(settings, facts.take(slice(BASELINE)), TRACE_METRICS if full else SIX_METRICS)
    for start in range(BASELINE, calls, COHORT):
        step = watch.look(facts.take(slice(start, start + COHORT)))
        yield watch.looks, step


def false_alarms(seeds, shape, **options):
    """How many monitors ever open an incident on unchanged traffic."""
    return sum(any(step.opened for _, step in steps(seed, shape, **options)) for seed in seeds)


def delays(seeds, shape, rate, **options):
    """For each monitor that catches a change after look 50 by look 100, how many cohorts it took."""
    wanted = METRIC, "m2" if options.get("groups") else None
    found = []
    for seed in seeds:
        looks = steps(seed, shape, rates=[(50, rate)], **options)
        caught = (
            n for n, step in looks if n > 50 and wanted in {each.change for each in step.opened.values()}
        )
        found += [n - 50 for n in [next(caught, None)] if n]
    return found


def recoveries(seeds, shape, rate):
    """A change lasts from look 21 to 70. Returns the monitors that caught it, those that wrongly resolved it,
    those that opened another incident after it ended, and the delays of the resolutions by look 120."""
    caught = early = reopened = 0
    waits = []
    for seed in seeds:
        opened, resolved = [], []
        for n, step in steps(seed, shape, rates=[(20, rate), (70, 0.05)], looks=120):
            opened += [n for key in step.opened if key.endswith(METRIC) and n > 20]
            resolved += [n for key in step.resolved if key.endswith(METRIC) and opened]
        if opened:
            caught += 1
            early += any(n <= 70 for n in resolved)
            waits += [n - 70 for n in resolved if n > 70][:1]
            reopened += any(n > ended > 70 for n in opened for ended in resolved)
    return caught, early, reopened, waits


def _row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _alarms(seeds, shapes, **options):
    for shape in shapes:
        alarms = false_alarms(seeds, shape, **options)
        _row(shape, options, f"{alarms} of {len(seeds)} ({alarms / len(seeds):.1%})")


def _detection(seeds):
    for shape, rate, options in (
        (INDEPENDENT, 0.10, {}),
        (INDEPENDENT, 0.08, {}),
        (CONVERSATIONS, 0.15, {}),
        (INDEPENDENT, 0.08, {"full": True}),
        (INDEPENDENT, 0.20, {"groups": 10}),
    ):
        found = delays(seeds, shape, rate, **options)
        _row(shape, rate, options, f"{len(found)} of {len(seeds)}", f"median delay {median(found)}")


def _recovery(seeds):
    for shape, rate in ((INDEPENDENT, 0.08), (INDEPENDENT, 0.15), (INDEPENDENT, 0.5), (CONVERSATIONS, 0.15)):
        caught, early, reopened, waits = recoveries(seeds, shape, rate)
        resolved = f"{len(waits)} resolved, median delay {median(waits)}"
        _row(
            shape,
            rate,
            f"{caught} of {len(seeds)} caught",
            f"{early} too early",
            resolved,
            f"{reopened} reopened",
        )


def _cost(seeds):
    """One monitor, with as many looks as there are seeds."""
    times = [time.process_time() for _ in steps(seeds[0], CONVERSATIONS, full=True, looks=len(seeds))]
    for first in (100, len(seeds) - 101):
        _row(f"looks {first} to {first + 100}", f"{10 * (times[first + 100] - times[first]):.1f} ms each")


def seeds_from(parser, count):
    """Adds the arguments that choose seeds. Rules are tuned on those below 10,000, and measured on the rest."""
    parser.add_argument("count", type=int, nargs="?", default=count)
    parser.add_argument("first_seed", type=int, nargs="?", default=10_000)
    arguments = parser.parse_args()
    return arguments, range(arguments.first_seed, arguments.first_seed + arguments.count)


if __name__ == "__main__":
    tables = {
        "alarms": lambda seeds: _alarms(seeds, SHAPES),
        "full": lambda seeds: _alarms(seeds, SHAPES, full=True),
        "groups": lambda seeds: _alarms(seeds, (INDEPENDENT, CONVERSATIONS), full=True, groups=10),
        "detection": _detection,
        "recovery": _recovery,
        "cost": _cost,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    arguments, seeds = seeds_from(parser, 1000)
    tables[arguments.table](seeds)
