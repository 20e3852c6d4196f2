"""Reports how well a judge agrees with people's labels. It is `verdict calibrate`, and takes the same flags."""

import sys

from verdict.entrypoints.cli import cli

if __name__ == "__main__":
    cli(["calibrate", *sys.argv[1:]], prog_name="verdict")
