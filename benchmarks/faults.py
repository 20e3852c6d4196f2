"""A fleet under faults: every record must be stored exactly once, and no secret may be left anywhere."""

import argparse
import itertools
import json
import math
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.citus import Cluster
from tests.support.fleet import ENDPOINT_FAULTS, SHIPPER_FAULTS, SPOOLS, TENANT, run_fleet
from tests.support.postgres import ThrowawayPostgres


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    setup = parser.add_mutually_exclusive_group()
    setup.add_argument("--shippers", action="store_true", help="use shippers and collectors")
    setup.add_argument("--citus", metavar="URL", help="an empty database; see CONTRIBUTING.md")
    given = parser.parse_args()
    producers = SPOOLS * (1 if given.shippers else 2)
    started = time.monotonic()
    with ExitStack() as stack:
        if given.citus:
            database, kinds = Cluster(given.citus, TENANT), ("stop_worker", "move_shard", "kill_server")
        else:
            database = stack.enter_context(ThrowawayPostgres(durable=True))
            kinds = SHIPPER_FAULTS if given.shippers else ENDPOINT_FAULTS
        result = run_fleet(
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            database,
            requests=math.ceil(given.calls / producers / given.faults),
            plan=itertools.islice(itertools.cycle(kinds), given.faults),
            seed=given.seed,
            shippers=given.shippers,
        )
    print(json.dumps({**result, "seconds": round(time.monotonic() - started)}, indent=2))


if __name__ == "__main__":
    main()
