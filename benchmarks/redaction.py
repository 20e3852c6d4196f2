"""Redaction speed: `python benchmarks/redaction.py`. Times are CPU time, the best of several rounds.

Ordinary text is cut from the standard library's own prose and code, so every piece is different and the
redactor's memory cannot help. One piece in ten carries a secret. If logfire is installed, its scrubber
runs on the same pieces. Exits 1 if hostile text takes more than linear time.
"""

import random
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics

from verdict.domain.redaction import Redactor

PIECE = 3_000
CODE = ("argparse", "asyncio.base_events", "dataclasses", "http.client", "logging", "pathlib", "zipfile")
HOSTILE = (
    *(
        "a",
        "1",
        "1 ",
        "1.",
        "1-",
        "a@",
        "a.",
        "@a.",
        "a-",
        "::",
        "abcd:",
        "\\",
        '\\"',
        "<",
        "%40",
        "+1 ",
        "(1",
    ),
    *("sk-", "eyJ", "-eyJabcdefghi", "://a:", "://a:b@", "bearer ", "basic ", "4111 ", "DE89 ", "1.1.1.1 "),
    *("password", "password ", "password=", 'password="', "password:\n ", "token=[", "token: {a", "key"),
    *(
        "secret=f(",
        "cookie: a=b;",
        "cookie: a;",
        "mysql -p ",
        " -u a",
        '["-u",',
        " auth ",
        "password,a\n",
        "<token>",
        "<SECRET>",
        "密码",
        "a@b.co ",
    ),
    "-----BEGIN " + "PRIVATE KEY-----",
)


def ordinary_pieces() -> list[str]:
    rng = random.Random(1)
    prose = " ".join(topics.values())
    code = "".join(Path(find_spec(module).origin).read_text(encoding="utf-8") for module in CODE)
    half = PIECE // 2
    pieces = []
    for index, start in enumerate(range(0, min(len(prose), len(code)) - half, half)):
        secret = f" API_TOKEN={rng.randbytes(16).hex()}\n" if index % 10 == 0 else "\n"
        pieces.append(prose[start : start + half] + secret + code[start : start + half])
    return pieces


def seconds(prepare: Callable[[], Callable[..., object]], items: list[object], rounds: int) -> float:
    timings = []
    for _ in range(rounds):
        run = prepare()
        started = time.process_time()
        for item in items:
            run(item)
        timings.append(time.process_time() - started)
    return min(timings)


def logfire_scrubber() -> Callable[[str], object]:
    from logfire._internal.scrubbing import Scrubber

    scrubber = Scrubber(None)
    return lambda text: scrubber.scrub_value(("attributes", "text"), text)


def main() -> int:
    pieces = ordinary_pieces()
    megabytes = sum(len(piece.encode()) for piece in pieces) / 1e6
    print(f"3 KB of prose and code   {megabytes / seconds(lambda: Redactor().text, pieces, 9):7.1f} MB/s")
    if find_spec("logfire"):
        print(f"  logfire's scrubber     {megabytes / seconds(logfire_scrubber, pieces, 9):7.1f} MB/s")

    redactor = Redactor()

    def resend(text: bytes) -> object:
        # A new string each time, as Python remembers the hash of an old one.
        return redactor.message({"role": "user", "content": text.decode()})

    resent = seconds(lambda: resend, [piece.encode() for piece in pieces], 9) / len(pieces)
    print(f"a resent 3 KB message    {resent * 1e6:7.1f} µs")

    timings = {
        unit: [seconds(lambda: Redactor().text, [unit * (size // len(unit))], 1) for size in (250_000, 10**6)]
        for unit in HOSTILE
    }
    slowest = max(timings, key=lambda unit: timings[unit][1])
    growth = max(whole / max(quarter, 0.01) for quarter, whole in timings.values())
    print(f"1 MB of hostile text     {timings[slowest][1]:7.2f} s at worst ({slowest!r} repeated)")
    print(f"  for 4 times the text   {growth:7.1f} times the time at worst (16 would be quadratic)")
    return int(growth > 8)


if __name__ == "__main__":
    sys.exit(main())
