"""Verdict beside its peers: make bench ARGS="capture ingest --rounds 3"."""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.speed import capture, ingest, jobs, pages, stores, text, writers
from benchmarks.speed.plan import SMALL, Plan

PARTS = {
    "capture": capture.run,
    "ingest": ingest.run,
    "writers": writers.run,
    "growth": ingest.run_at_sizes,
    "pages": pages.run,
    "jobs": jobs.run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    add("--folder", type=Path, default=".bench", help="keeps the peers and the large stores")
    add("--sizes", type=int, nargs="+", help="calls in the large stores; by default 100000 1000000")
    add("--rounds", type=int, help="by default 5")
    add("--text", type=Path, nargs="+", help="CSV or JSON with real writing, or folders of it")
    add(
        "--short", action="store_true", help="fill the large stores with short calls, so that ten million fit"
    )
    add("--small", action="store_true", help="a very small run, which only shows that the parts work")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    plan = SMALL if options.small else Plan()
    sizes = tuple(sorted(options.sizes or plan.sizes))
    plan = replace(plan, sizes=sizes, rounds=options.rounds or plan.rounds, short=options.short)
    step = plan.seed_calls * stores.DAYS
    if any(size < step or size % step for size in sizes):
        parser.error(f"a size is a multiple of {step}")

    # An installed package has its bytecode, so a checkout and the peers must be allowed to write theirs.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    folder = options.folder.absolute()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # PostgreSQL may run as another user.
        Path(scratch).chmod(0o755)
        tempfile.tempdir = os.environ["TMPDIR"] = os.environ["HOME"] = scratch
        if options.text:
            text.collect(options.text, Path(scratch) / "text.json")
        for part in options.parts or PARTS:
            PARTS[part](stores.Kept(folder, plan), plan)


main()
