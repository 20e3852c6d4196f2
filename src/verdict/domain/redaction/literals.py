"""Tells a secret's own value from text that only describes or refers to one."""

import re

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TOKEN = re.compile(r"[\w+/%.~:-]{12,}+={0,2}", re.ASCII)
_CODE = re.compile(r"\d{3,10}|\d{3,4}[ -]\d{3,4}")
_CLASS_CHANGE = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")


def looks_random(value: str) -> bool:
    """Whether a generator wrote it: letter case and digits alternate far more than in any name."""
    if not _TOKEN.fullmatch(value):
        return False
    sample = value[:64]
    changes = len(_CLASS_CHANGE.findall(sample))
    return changes >= 3 and changes * 5.5 >= len(sample)


def looks_like_code(value: str) -> bool:
    return _CODE.fullmatch(value) is not None or looks_random(value)
