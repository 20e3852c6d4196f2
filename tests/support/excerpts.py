"""The output that documents show."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def without_times(text):
    """Some traffic is dated from today."""
    return re.sub(r"\d+ \w{3} \d\d:\d\d UTC", "TIME", text)


def excerpt(document, number=0):
    blocks = re.findall(r"```text\n(.+?)```", (ROOT / document).read_text(encoding="utf-8"), re.DOTALL)
    return without_times(blocks[number])
