"""The normal range on traffic with the shape of production, judged by the product's own rules.

python -m benchmarks.normal_range TABLE [RUNS [FIRST_SEED]] [--only WORD] [--show]

TABLE is quiet, volume, young, life, changes, tail, climb or conversations. The traffic comes from ../shared/traffic.
Seeds below 2200 were used for tuning, and for conversations those below 3100.
"""

import argparse
import importlib.util
import sys
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.traffic import Traffic, hashed
from verdict.domain.drift.changes import TRAFFIC
from verdict.domain.drift.compare import Thresholds, compare
from verdict.domain.drift.detection import Rules, advance, start
from verdict.domain.drift.frame import LabelColumn, MetricFrame
from verdict.domain.drift.model import TRACE_METRICS
from verdict.domain.drift.rollups import DAY, SLOT_MICROS, roll_up
from verdict.domain.drift.sides import judge_sides
from verdict.domain.values import DAY_MICROS, to_micros

MONDAY = to_micros(datetime(2026, 11, 2, tzinfo=UTC))
BORN = MONDAY // SLOT_MICROS
CHANGED = {
    "errors": "provider_error",
    "refusals": "refusal_signature",
    "step-refusals": "refusal_signature",
    "latency": "latency_ms",
    "outage": "provider_error",
}


@cache
def generator():
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location(
        "shapes", Path(__file__).parents[2] / "shared/traffic/traffic.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def frame_of(calls):
    """The columns that importing the generator's records would store."""
    rows, failed, refused = np.arange(len(calls["day"])), calls["failed"], calls["refused"]
    answered = {
        **dict.fromkeys(("response_empty", "valid_json", "truncated", "tool_call", "code_fence"), 0),
        "refusal_signature": refused,
        "latency_ms": calls["latency"],
        "input_tokens": calls["input"],
        "output_tokens": calls["output"],
        "cost_usd": (0.15 * calls["input"] + 0.6 * calls["output"]) / 1e6,
        "response_characters": np.where(refused, 38, 6.4 * (3 + np.minimum(calls["output"], 400) // 8)),
    }
    columns = {name: np.where(failed, np.nan, values).astype(np.float32) for name, values in answered.items()}
    labels = {}
    if calls["tag"]:
        labels[f"tags.{calls['tag']}"] = LabelColumn(calls["kind"].astype(np.int32), tuple(calls["names"]))
    times = MONDAY + (calls["day"] * DAY_MICROS).astype(np.int64)
    columns["provider_error"] = failed.astype(np.float32)
    return MetricFrame(rows, times, hashed(calls.get("session", rows)), columns, labels)


def watched(frame, first_day, last_day, metric=None):
    """A live monitor's events. Each metric is judged apart, so one can be replayed alone to save time."""
    metrics = tuple(each for each in TRACE_METRICS if metric in (None, each.name))
    rollups, state = roll_up(frame, metrics), start(BORN, BORN + int(first_day * DAY))
    until = min(BORN + int(last_day * DAY), int(rollups.slots[-1]) + 1)
    return advance(state, rollups, Rules(metrics, live=True), until)[1]


def alerts(events, *, silences=False):
    """The events that would wake someone."""
    news = (each for each in events if each.kind in ("opened", "worsened"))
    leads = ((each, each.changes[0]) for each in news)
    return [
        each for each, lead in leads if lead.severity == "alert" and (silences or lead.metric != TRAFFIC.name)
    ]


def judged(sides, metrics=TRACE_METRICS):
    cells = compare(*sides, metrics, Thresholds()).cells
    return [case for group in judge_sides(cells, [sides], metrics, Thresholds()) for case in group]


def gate_fails(frame):
    return any(cell.severity == "alert" for cell, _ in judged(frame.split(0.8)))


def quiet_row(name, seeds, show, scenario, first_day=7, last_day=14, **shape):
    alarmed, stopped, notes, gates = [], [], [], []
    for seed in seeds:
        frame = frame_of(generator().columns(scenario, seed, **shape))
        frame = frame.take(frame.started_at < MONDAY + last_day * DAY_MICROS)
        if not len(frame):
            continue
        events = watched(frame, first_day, last_day)
        alarmed.append(bool(alerts(events)))
        stopped.append(bool(alerts(events, silences=True)))
        notes.append(sum(each.kind == "opened" and each.changes[0].severity == "note" for each in events))
        gates.append(gate_fails(frame))
        for event in alerts(events) if show else ():
            lead = event.changes[0]
            began = f"day {(lead.onset - BORN) / DAY:.2f}, {(event.slot + 1 - lead.onset) / 6:.1f} h"
            print(
                f"    seed {seed}, {began}: {lead.metric} {lead.scope.value if lead.scope else ''} {lead.deviation}"
            )
    return (
        f"{name}: an alert in {sum(alarmed)} of {len(alarmed)} ({sum(stopped)} if a silence counts), "
        f"compare fails {sum(gates)}, "
        f"median {np.median(notes):g} notes"
    )


def quiet(seeds, show):
    for scenario in generator().SCENARIOS:
        yield scenario, lambda scenario=scenario: quiet_row(scenario, seeds, show, scenario)


def volume(seeds, show):
    for calls in (100, 100_000):
        name = f"rhythm, {calls:,} a day"
        yield name, lambda name=name, calls=calls: quiet_row(name, seeds, show, "rhythm", per_day=calls)


def young(seeds, show):
    for scenario in generator().SCENARIOS:
        name = f"{scenario}, first three days"
        yield name, lambda name=name, scenario=scenario: quiet_row(name, seeds, show, scenario, 0, 3)


def life(seeds, show):
    def row():
        weeks = np.zeros(8, int)
        for seed in seeds:
            events = alerts(watched(frame_of(generator().columns("rhythm", seed, days=63)), 7, 63))
            weeks[list({(each.slot - BORN) // (7 * DAY) - 1 for each in events})] += 1
        return f"rhythm, eight weeks: of {len(seeds)}, those with an alert in each week: {weeks.tolist()}"

    yield "rhythm", row


def delay(events, day):
    """Hours from the change to the end of the first slot at which it was an open alert."""
    for event in events:
        hours = ((event.slot + 1 - BORN) / DAY - day) * 24
        own = (each for each in event.changes if each.metric != TRAFFIC.name and each.ended is None)
        if hours > 0 and any(each.severity == "alert" for each in own):
            return hours
    return np.inf


def changes(seeds, show):
    def row(scenario, change):
        delays = []
        for seed in seeds:
            day = 8 + seed * 0.37 % 3
            frame = frame_of(generator().columns(scenario, seed, change, day))
            delays.append(delay(watched(frame, 7, day + 2, CHANGED[change]), day))
        detail = f" {np.round(delays, 1).tolist()}" if show else ""
        caught = sum(each <= 48 for each in delays)
        return f"{scenario} {change}: {caught} of {len(seeds)} within 48 h, median {np.median(delays):.2f} h{detail}"

    for scenario in ("rhythm", "mix", "real"):
        for change in CHANGED:
            if change != "step-refusals" or scenario == "rhythm":
                yield f"{scenario} {change}", lambda scenario=scenario, change=change: row(scenario, change)


def tail(seeds, show):
    def row():
        delays = []
        for seed in seeds:
            day, calls = 8 + seed * 0.37 % 3, generator().columns("rhythm", seed)
            slow = (calls["day"] >= day) & (np.random.default_rng(seed).random(len(calls["day"])) < 0.1)
            calls["latency"][slow] *= 10
            delays.append(delay(watched(frame_of(calls), 7, day + 2, "latency_ms"), day))
        caught = sum(each <= 48 for each in delays)
        return f"a tenth ten times slower: {caught} of {len(seeds)} within 48 h, median {np.median(delays):.2f} h"

    yield "rhythm", row


def climb(seeds, show):
    def row():
        days = []
        for seed in seeds:
            calls = generator().columns("rhythm", seed, days=24)
            added = 0.075 * np.clip((calls["day"] - 10) / 14, 0, 1)
            calls["failed"] |= np.random.default_rng(seed).random(len(added)) < added
            days.append(delay(watched(frame_of(calls), 7, 24, "provider_error"), 10) / 24)
        caught = sum(each < 14 for each in days)
        return f"0.5% to 8% in two weeks: {caught} of {len(seeds)} in time, median {np.median(days):.1f} days"

    yield "rhythm", row


def conversations(seeds, show):
    """A call a minute, 2,000 of baseline and 20,000 watched."""

    def row(shape, rise):
        found = []
        for seed in seeds:
            traffic = Traffic([seed, shape[0], shape[2]], 22_000, *shape)
            refusals = traffic.flags(np.where(np.arange(22_000) >= 12_000, 0.05 + rise, 0.05))
            frame = traffic.facts(full=True, refusal_signature=refusals)
            metrics = tuple(each for each in TRACE_METRICS if not rise or each.name == "refusal_signature")
            rollups = roll_up(frame, metrics)
            born = int(rollups.slots[0])
            events = alerts(advance(start(born, born + 200), rollups, Rules(metrics), born + 2200)[1])
            for lead in (each.changes[0] for each in events if show and not rise):
                print(f"    seed {seed}, slot {lead.opened - born}: {lead.metric} {lead.deviation}")
            found += [
                (each.slot - born - 1200) * 10 for each in events if not rise or each.slot > born + 1200
            ][:1]
        detail = f", median {np.median(found):.0f} calls after the rise" if rise and found else ""
        return f"{shape[0]} calls, correlation {shape[1]}, rise {rise}: {len(found)} of {len(seeds)} alert{detail}"

    unchanged = [((1, 0.0, 1), 0), ((5, 0.8, 1), 0), ((8, 0.3, 1), 0), ((20, 0.5, 1), 0), ((20, 0.5, 60), 0)]
    for shape, rise in [*unchanged, ((1, 0.0, 1), 0.05), ((1, 0.0, 1), 0.03), ((8, 0.3, 60), 0.1)]:
        yield f"{shape} {rise}", lambda shape=shape, rise=rise: row(shape, rise)


if __name__ == "__main__":
    tables = {
        each.__name__: each for each in (quiet, volume, young, life, changes, tail, climb, conversations)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("runs", type=int, nargs="?", default=100)
    parser.add_argument("first_seed", type=int, nargs="?", default=3000)
    parser.add_argument("--only", default="", help="Only the rows whose name holds this")
    parser.add_argument("--show", action="store_true", help="Print each false alert or delay")
    given = parser.parse_args()
    for name, measure in tables[given.table](
        range(given.first_seed, given.first_seed + given.runs), given.show
    ):
        if given.only in name:
            began = time.process_time()
            print(f"{measure()} ({(time.process_time() - began) / given.runs:.2f} s a run)", flush=True)
