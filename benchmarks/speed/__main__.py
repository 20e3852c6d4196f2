"""Verdict beside its peers: make bench ARGS="pages --sizes 100000"."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.speed import capture, ingest, jobs, pages, stores

PARTS = {
    "capture": lambda kept, sizes, rounds: capture.run(kept.python("tracers"), rounds),
    "ingest": ingest.run,
    "pages": pages.run,
    "jobs": jobs.run,
}


def size(text):
    step = stores.SEED_CALLS * stores.DAYS
    if int(text) < step or int(text) % step:
        raise argparse.ArgumentTypeError(f"a size is a multiple of {step}")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--folder", type=Path, default=".bench", help="keeps the peers and the large stores")
    parser.add_argument(
        "--sizes", type=size, nargs="+", default=[100_000, 1_000_000], help="traces in a store"
    )
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")

    kept = stores.Kept(options.folder.absolute())
    with tempfile.TemporaryDirectory(dir=options.folder.absolute()) as scratch:
        # PostgreSQL may run as another user.
        Path(scratch).chmod(0o755)
        tempfile.tempdir = os.environ["TMPDIR"] = os.environ["HOME"] = scratch
        for part in options.parts or PARTS:
            PARTS[part](kept, sorted(options.sizes), options.rounds)


main()
