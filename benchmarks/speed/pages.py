"""Whole pages over HTTP, beside the two GraphQL queries behind Phoenix's project page."""

import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.speed import servers
from benchmarks.speed.printing import growth, ratio, table
from benchmarks.speed.stores import DAYS, RARE_CALLS, RARE_WORD

_OF_PROJECT = "query ($range: TimeRange) {{ projects(first: 1) {{ edges {{ node {{ {} }} }} }} }}"
_PHOENIX = {
    "summary": """
        traceCount(timeRange: $range) costSummary(timeRange: $range) { total { cost } }
        p50: latencyMsQuantile(probability: 0.5, timeRange: $range)
        p99: latencyMsQuantile(probability: 0.99, timeRange: $range)
    """,
    "list": """
        spans(first: 30, sort: {col: startTime, dir: desc}, filterCondition: "parent_span is None", timeRange: $range) {
            edges { node { name statusCode startTime latencyMs input { truncatedValue } output { truncatedValue } } }
        }
    """,
}
# The page, which of Phoenix's it is held against, and the most that it may take of that one's time.
_TARGETS = (
    ("overview", "summary", 1 / 20),
    ("report", "summary", 1 / 20),
    ("list", "list", 1 / 20),
    ("deep list", "list", 1 / 20),
    ("rare word", "list", 1 / 10),
    ("comparison", "summary", 0.3),
)
# These may take twice as long with ten times the calls, and the others three times.
_FLAT = ("comparison", "report by a tag", "filter on a tag", "filter on a score")


def run(kept, plan):
    sizes = plan.sizes
    times = {size: _measure(kept, size, plan) for size in sizes}
    for size, own in times.items():
        rows = {page: (own["SQLite", page], own["PostgreSQL", page]) for page in _pages(size)}
        table(f"Milliseconds at {size:,} traces", ("SQLite", "PostgreSQL"), rows)
        table("Phoenix", _PHOENIX, {"SQLite": [own["Phoenix", page] for page in _PHOENIX]})
    largest = times[sizes[-1]]
    for store in ("SQLite", "PostgreSQL"):
        for page, peer, most in _TARGETS:
            against = largest[store, page] / largest["Phoenix", peer]
            ratio(f"{page} on {store} against Phoenix's {peer}", against, at_most=most)
        for page in _pages(sizes[0]):
            by_size = {size: own[store, page] for size, own in times.items()}
            growth(f"{page} on {store}", by_size, at_most=2 if page in _FLAT else 3)


def _pages(size):
    """Each page's address, and words that show that it is not empty."""
    deep = round((time.time() - (DAYS - 2) * 86_400) * 1e6)
    return {
        "overview": ("overview", f"{size + RARE_CALLS:,}"),
        "report": ("report", f"{size + RARE_CALLS:,}"),
        "list": ("explore", "gpt-4o"),
        "deep list": (f"explore?after={deep}_0", "gpt-4o"),
        "rare word": (f"explore?q={RARE_WORD}", f"{RARE_CALLS} traces"),
        "common word": ("explore?q=the", "gpt-4o"),
        "filter on a tag": ("explore?q=tags.plan=team", "gpt-4o"),
        "filter on a score": ("explore?q=score.rating<3", "gpt-4o"),
        "report by a tag": ("report?by=tags.customer", "customer-"),
        "comparison": None,
    }


def _measure(kept, size, plan):
    with ExitStack() as running:
        start = running.enter_context
        phoenix = start(servers.phoenix(kept.python("phoenix"), kept.phoenix(size)))
        asks = {
            ("Phoenix", name): partial(_ask_phoenix, phoenix, fields) for name, fields in _PHOENIX.items()
        }
        for store, storage in (("SQLite", kept.sqlite(size)), ("PostgreSQL", start(kept.postgres(size)))):
            client = start(servers.dashboard(storage))
            # It adds up the hours, as a running monitor would have.
            _compare(client)
            for name, page in _pages(size).items():
                asks[store, name] = partial(_open, client, *page) if page else partial(_compare, client)
        times = defaultdict(list)
        for _ in range(plan.rounds):
            for key, ask in asks.items():
                times[key].append(statistics.median(milliseconds(ask) for _ in range(plan.repeats)))
    return {key: statistics.median(each) for key, each in times.items()}


def milliseconds(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def _open(client, address, expected):
    if expected not in client.get(f"/dashboard/{address}").raise_for_status().text:
        sys.exit(f"{address} does not say {expected}")


def _compare(client):
    servers.graphql(client, "{ comparison { status cells { explanation { summary } } } }")


def _ask_phoenix(client, fields):
    """The range moves with the clock, as a visitor's does, so that Phoenix cannot answer from its cache."""
    now = datetime.now(UTC)
    period = {"start": (now - timedelta(days=30)).isoformat(), "end": now.isoformat()}
    project = servers.graphql(client, _OF_PROJECT.format(fields), range=period)["projects"]["edges"][0][
        "node"
    ]
    if not (project.get("traceCount") or project["spans"]["edges"]):
        sys.exit("Phoenix found no traces")
