"""Seeded damage to good input. VERDICT_TEST_FUZZ_SECONDS gives each test that much processor time instead."""

import json
import os
import random
import time
import traceback
from itertools import count, takewhile

from verdict.adapters.values import parsed

ODD_VALUES = [
    *(None, True, -1, 0, 0.5, 2**63, 10**400, float("nan"), float("inf"), 1e300),
    *("", " ", "\ud800\0", "9" * 5000, "²", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00"),
    *([], [[]], [1], [{}], {}, {"a": []}, {"\ud800": "\0"}),
]
_ODD_BYTES = [
    *(bytes([byte]) for byte in b"\0\r\n\t \"'\\,;:=.-[]{}\xff\x80"),
    *(
        b"\xef\xbb\xbf",
        b"\\ud800",
        b"\\u0000",
        b"1e999",
        b"9" * 30,
        b"9" * 5000,
        b"[" * 2000,
        b"null",
        b"NaN",
    ),
    *(text.encode() for text in ("²", "٣", "\u2028", "İ", "“")),
]


def spoil(value, rng, rate=0.03):
    """A copy in which some values, also within embedded JSON, have a type or a size that nobody expects."""
    if rng.random() < (rate / 6 if isinstance(value, dict | list) else rate):
        return rng.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {name: spoil(each, rng, rate) for name, each in value.items() if rng.random() > rate / 6}
    if isinstance(value, list):
        return [spoil(each, rng, rate) for each in value]
    inner = parsed(value)
    return value if inner is value else json.dumps(spoil(inner, rng, rate))


def scramble(data, rng):
    """A copy with a few stretches of bytes dropped, replaced or repeated."""
    for _ in range(rng.randint(1, 4)):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        inserted = rng.choice([b"", rng.randbytes(1), data[other : other + 20], *rng.sample(_ODD_BYTES, 3)])
        data = data[:at] + inserted + data[at + rng.choice([0, 0, 1, 1, 8]) :]
    return data


def damage(data, rng):
    """JSON and JSON Lines mostly stay well-formed, so that the damage gets past their parser."""
    if rng.random() < 0.2:
        return scramble(data, rng)
    rate = rng.choice([0.01, 0.03, 0.1])
    for documents in ([data], data.splitlines()):
        try:
            return "".join(
                f"{json.dumps(spoil(json.loads(each), rng, rate))}\n" for each in documents
            ).encode()
        except ValueError:
            continue
    return scramble(data, rng)


async def failures(attempt, rounds):
    """Each place where `attempt` raised, with the first seed that led there."""
    seconds = float(os.environ.get("VERDICT_TEST_FUZZ_SECONDS", 0))
    deadline = time.process_time() + seconds
    found = {}
    for seed in takewhile(lambda _: time.process_time() < deadline, count()) if seconds else range(rounds):
        try:
            await attempt(random.Random(seed))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in frames if "site-packages" not in frame.filename][-3:]
            found.setdefault(
                str(place), f"seed {seed}: {error!r:.600}\n{''.join(traceback.format_list(place))}"
            )
    print(f"{seed + 1} rounds")
    return "\n".join(found.values())
