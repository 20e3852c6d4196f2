"""Late feedback under the monitor's own rules, and the speed of a million scores.

python -m benchmarks.scores quiet|fall [RUNS [FIRST_SEED]] [--every HOURS] [--raw] [--rating]
python -m benchmarks.scores speed [SCORES]

A fifth of the calls of the `rhythm` traffic are rated. Thanks come evenly over two days, and complaints after two
hours on average. Each run of the monitor sees only the scores given by then. `--raw` counts them as they come.
With `--rating` the score is one to five stars, spread differently in each run. The opinion behind the stars
falls by half a standard deviation, where the flag's falls by three quarters.
One and two stars come as soon as complaints.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.normal_range import MONDAY, alerts, frame_of, generator
from benchmarks.rollups import seconds
from verdict.adapters.importers.files import FileReader
from verdict.app.drift.sources import Sources
from verdict.domain.drift.checkpoint import Checkpoint
from verdict.domain.drift.detection import Rules
from verdict.domain.drift.frame import LabelColumn
from verdict.domain.drift.model import TRACE_METRICS
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.drift.rollups import ALL_TIME, SLOT_MICROS, Rollups, roll_up
from verdict.domain.drift.score_rollups import ScoreRollups, in_step
from verdict.domain.drift.scores import SCORES_FOR_CUTS, ScoreValues, score_rules
from verdict.domain.ingest.formats import TableOptions
from verdict.domain.ingest.records import Entry, Import
from verdict.domain.scores.score import Kind, Series
from verdict.domain.traces.model import Trace
from verdict.domain.values import DAY_MICROS, LOCAL_TENANT, from_micros
from verdict.entrypoints.services import open_store

HOUR_MICROS = DAY_MICROS // 24


def _values(random, fallen, rating):
    """Each call's score, whether it is a complaint, and the rules that test the scores."""
    if not rating:
        helpful = random.random(len(fallen)) < np.where(fallen, 0.7, 0.9)
        series = Series("helpful", "helpful", Kind.FLAG)
        return 1.0 * helpful, ~helpful, list(score_rules("score.helpful", series, np.empty(0), []))
    shares = np.cumsum(random.dirichlet([2, 2, 4, 8, 8]))[:-1]
    bounds = [statistics.NormalDist().inv_cdf(each) for each in shares]
    stars = 1.0 + np.searchsorted(bounds, random.normal(size=len(fallen)) - 0.5 * fallen)
    series = Series("rating", "rating", Kind.NUMBER)
    return stars, stars < 3, list(score_rules("score.rating", series, stars[:SCORES_FOR_CUTS], []))


def first_alert(seed, first_day, last_day, how, falls_on=np.inf):
    """The day on which a run first raises an alert, if any does."""
    calls, random = generator().columns("rhythm", seed), np.random.default_rng([seed, 19])
    frame, size = frame_of(calls), len(calls["day"])
    rated = random.random(size) < 0.2
    numbers, complains, rules = _values(random, calls["day"] >= falls_on, how.rating)
    hours = np.where(~complains, random.uniform(0, 48, size), np.minimum(random.exponential(2, size), 48))
    given_at = frame.started_at + (hours * HOUR_MICROS).astype(np.int64)
    traffic, checkpoint = roll_up(frame, TRACE_METRICS[:1]), Checkpoint()
    for day in np.arange(first_day, last_day + 0.001, how.every / 24):
        now = MONDAY + int(day * DAY_MICROS)
        seen = frame.take(known := rated & (given_at <= now))
        none = LabelColumn(np.zeros(len(seen), np.int32), (None,))
        values = ScoreValues(seen.rows, seen.started_at, given_at[known], numbers[known], none, seen.runs())
        # Scores that seem to have had no delay are all counted.
        values = replace(values, given_at=seen.started_at) if how.raw else values
        scores, metrics = (
            in_step([ScoreRollups.of(values, rules, seen)], rules),
            tuple(each.metric for each in rules),
        )
        rollups = Rollups.joined([traffic.between(0, now // SLOT_MICROS), *scores], traffic.fields)
        checkpoint, events = checkpoint.advanced(rollups, Rules(metrics), now // SLOT_MICROS)
        # The first run also looks back over the history, which is not the week being measured.
        if day > first_day and alerts(events):
            return day
    return None


def quiet(seeds, how):
    alarmed = [seed for seed in seeds if first_alert(seed, 7, 14, how)]
    print(f"Unchanged weeks with an alert on the score: {len(alarmed)} of {len(seeds)} {alarmed}")


def fall(seeds, how):
    delays = []
    for seed in seeds:
        at = 9 + seed % 12 / 4
        if day := first_alert(seed, at, at + 2, how, falls_on=at):
            delays.append(24 * (day - at))
    print(
        f"Falls caught within 48 hours: {len(delays)} of {len(seeds)}, median {statistics.median(delays):g} h"
    )


async def speed(count):
    """Five scores on each of `count / 5` calls of two weeks. Reads are timed at a tenth of that, and at the whole."""
    with tempfile.TemporaryDirectory() as folder:
        store, path, done = open_store(f"{folder}/scores.db"), Path(folder, "scores.jsonl"), 0
        for calls in (count // 50, count // 5):
            numbers, done = range(done, calls), calls
            await store.ingest.import_all(Entry("", (_call(n),)) for n in numbers)
            with path.open("w") as file:
                file.writelines(json.dumps(score) + "\n" for n in numbers for score in _scores(n))
            ingest, began = store.using(origin=Import.of("file")).ingest, time.process_time()
            summary = await ingest.import_all(FileReader("verdict", TableOptions()).read_path(path))
            rate = summary.stored / (time.process_time() - began)
            print(f"{5 * calls:,} scores on {calls:,} calls: imported at {rate:,.0f} a second of CPU time")
            for query in (
                "model=small",
                "score.helpful=false",
                "score.rating<3",
                "model=rare",
                "score.topic=rare",
            ):
                print(f"  {query}: {1000 * min([await _page(store, query) for _ in range(3)]):.1f} ms")
            for name, read in READS.items():
                first, *later = [await seconds(read(store)) for _ in range(4)]
                print(f"  {name}: {1000 * min(later):,.0f} ms, and {1000 * first:,.0f} ms the first time")
        await store.close()


async def _look(store):
    """What a monitor's look reads of calls and scores."""
    sources = Sources(
        store.aggregate_repository, store.score_repository, store.cluster_repository, store.projection
    )
    await sources.rollups(LOCAL_TENANT, MonitorSettings(), ALL_TIME)


READS = {
    "a look's sums": _look,
    "score list": lambda store: store.scores.summaries(LOCAL_TENANT),
    "count of score.rating<3": lambda store: store.explore.count(LOCAL_TENANT, "score.rating<3"),
}


def _call(n):
    model = "rare" if n < 20 else "small" if n % 10 == 0 else "large"
    return Trace(
        f"{n * 2654435761 % 2**32:032x}",
        from_micros(MONDAY) + timedelta(seconds=n * 7919 % (14 * 86_400)),
        request_model=model,
    )


def _scores(n):
    values = {"helpful": n % 10 > 0, "rating": 1 + n % 5, "topic": "rare" if n < 20 else "billing"}
    values |= {"relevance": n % 97 / 97, "safe": True}
    return ({"name": name, "value": value, "trace_id": _call(n).trace_id} for name, value in values.items())


async def _page(store, query):
    """What the list of traces reads."""
    began = time.process_time()
    page = await store.explore.page(LOCAL_TENANT, query)
    total = await store.explore.quick_count(LOCAL_TENANT, query) if page.has_more else len(page.items)
    await store.explore.facets(LOCAL_TENANT, query, total)
    return time.process_time() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["quiet", "fall", "speed"])
    parser.add_argument("runs", nargs="?", type=int)
    parser.add_argument("first_seed", nargs="?", type=int, default=3000)
    parser.add_argument("--every", type=float, default=6)
    parser.add_argument("--raw", action="store_true")
    parser.add_argument("--rating", action="store_true")
    given = parser.parse_args()
    if given.table == "speed":
        asyncio.run(speed(given.runs or 1_000_000))
    else:
        seeds = range(given.first_seed, given.first_seed + (given.runs or 100))
        {"quiet": quiet, "fall": fall}[given.table](seeds, given)
