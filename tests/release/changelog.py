"""The breaks that CHANGELOG.md announces."""

import re
from pathlib import Path

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


def unannounced(breaks, changelog=None):
    """The breaks that no single upgrade step names in backticks.

    A break reads "THING is gone" or "THING: PART was ...", and its step must quote both THING and PART.
    """
    sections = re.findall(r"^### Upgrading\n(.*?)(?=^#|\Z)", changelog or CHANGELOG.read_text(), re.M | re.S)
    steps = [step for section in sections for step in re.split(r"^- ", section, flags=re.M)]
    quoted = [_names(" ".join(re.findall(r"`([^`]+)`", step))) for step in steps]
    return [
        each
        for each in breaks
        if not any(_names(re.split(r" (?:is|was|has) ", each)[0]) <= names for names in quoted)
    ]


def _names(text):
    return set(re.findall(r"[\w-]+", text)) - {"import"}
