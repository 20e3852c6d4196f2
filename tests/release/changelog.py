"""The breaks that CHANGELOG.md announces."""

import re
from pathlib import Path

from packaging.version import Version

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
RELEASES = sorted((each.name for each in Path(__file__).with_name("data").iterdir()), key=Version)


def unannounced(breaks, since=None, changelog=None):
    """The breaks that no single upgrade step names in backticks, after a release: by default the last.

    A break reads "THING is gone" or "THING: PART was ...", and its step must quote both THING and PART.
    """
    later, _ = (changelog or CHANGELOG.read_text()).split(f"## {since or RELEASES[-1]}\n")
    sections = re.findall(r"^### Upgrading\n(.*?)(?=^#|\Z)", later, re.M | re.S)
    steps = [step for section in sections for step in re.split(r"^- ", section, flags=re.M)]
    quoted = [_names(" ".join(re.findall(r"`([^`]+)`", step))) for step in steps]
    return [
        each
        for each in breaks
        if not any(_names(re.split(r" (?:is|was|has) ", each)[0]) <= names for names in quoted)
    ]


def _names(text):
    return set(re.findall(r"[\w-]+", text)) - {"import"}
