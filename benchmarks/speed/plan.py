"""How much work a run does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    rounds: int = 5
    # Calls in the large stores, each a multiple of `seed_calls` times the days that they cover.
    sizes: tuple[int, ...] = (100_000, 1_000_000)
    seed_calls: int = 2000
    short: bool = False
    # Calls that a server is sent in a round, and before the first.
    calls: int = 3000
    phoenix_calls: int = 400
    warm_up: int = 400
    # Blocks of each scenario in a round of capture, and what a block's calls are divided by.
    turns: int = 10
    thinning: int = 1
    # Calls that a command imports at most, and that the dashboard does.
    imported_calls: int = 100_000
    dashboard_calls: int = 10_000
    look_calls: int = 1000
    # Times in a row that a page is opened, since the first may find its store gone from the system's cache.
    repeats: int = 5


# Shows that every part works. Its figures mean nothing.
SMALL = Plan(
    rounds=1,
    sizes=(500, 1000),
    seed_calls=20,
    calls=200,
    phoenix_calls=10,
    warm_up=5,
    turns=1,
    thinning=5,
    imported_calls=1000,
    dashboard_calls=50,
    look_calls=20,
    repeats=1,
)
