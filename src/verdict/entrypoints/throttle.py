"""A limit on failed sign-ins from one address."""

import ipaddress
import math
import time
from collections.abc import Callable

MAX_GUESSES = 10
WINDOW_SECONDS = 60
_MAX_ADDRESSES = 10_000


class Throttle:
    """Counts different wrong credentials. A client that repeats a stale one is not guessing."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._guesses: dict[str, dict[int, float]] = {}

    def wait(self, address: str) -> int:
        """The seconds until this address may guess again."""
        recent = self._recent(_network(address))
        if len(recent) < MAX_GUESSES:
            return 0
        return math.ceil(min(recent.values()) + WINDOW_SECONDS - self._clock())

    def knows(self, address: str, guess: str) -> bool:
        return hash(guess) in self._recent(_network(address))

    def count(self, address: str, guess: str) -> None:
        network = _network(address)
        recent = self._recent(network)
        recent[hash(guess)] = self._clock()
        self._guesses.pop(network, None)
        self._guesses[network] = recent
        if len(self._guesses) > _MAX_ADDRESSES:
            del self._guesses[next(iter(self._guesses))]

    def _recent(self, network: str) -> dict[int, float]:
        since = self._clock() - WINDOW_SECONDS
        return {guess: at for guess, at in self._guesses.get(network, {}).items() if at > since}


def _network(address: str) -> str:
    """One IPv6 client usually has a whole /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
