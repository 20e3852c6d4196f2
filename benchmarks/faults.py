"""A fleet under faults: every spooled record must be stored exactly once, and no secret may be left anywhere."""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path

from tests.support.fleet import PRODUCERS, run_fleet

# A trace and a span for each request, and a run in five pieces for every tenth.
RECORDS_PER_REQUEST = 2.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    requests = math.ceil(given.records / RECORDS_PER_REQUEST / PRODUCERS / given.faults)
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        result = run_fleet(
            Path(folder), requests=requests, faults=given.faults, seed=given.seed, durable=True
        )
    print(json.dumps({**result, "seconds": round(time.monotonic() - started)}, indent=2))


if __name__ == "__main__":
    main()
