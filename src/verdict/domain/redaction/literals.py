"""Tells a secret's own value from text that only describes or refers to one."""

import re

_TOKEN = re.compile(r"[\w+/%.~:|-]{12,}+={0,2}", re.ASCII)
_CODE = re.compile(r"\d{3,10}|\d{3,4}[ -]\d{3,4}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_REFERENCE = re.compile(
    r"""(?x)(?:(?i:bearer|basic|token)\ )?(?:
      \$(?:[A-Z_][A-Z\d_]*|[a-z_]+(?:[A-Z][a-z]+)*|\d|env:\w+)(?:(?:\.|->)\w+)*  # $TOKEN
    | [$#%@]?\{[\w\ .:{}\[\]()'"|?!$-]*\}? | \$\(.*                            # ${TOKEN}, {{ token }}, $(cat file)
    | true | false | null | include | omit | same-origin                       # a setting
    | %\w+% | %(?:\(\w+\))?[sdvq]                                            # %TOKEN%, %s
    | <[A-Za-z\ /|_-]*>? | \[(?:[A-Z]+|filtered|hidden|redacted)\]             # <your key>, [MASK]
    | (?i:(?:[a-z]+[_-])?your[_ -][a-z_ -]+)                                 # YOUR_API_KEY
    | (?:[a-z]{2,6}[_-]){0,2}(?:[*.•…?]+|[xX]{3,})                             # ****, sk-...
    )"""
)
_NOT_A_PASSWORD = re.compile(
    r"""(?x)
      \w+://.* | [~.]{0,2}(?:/[\w.]?[a-z._\d-]*)+         # an address or a path
    | (?i:(?:sha|md|aes|rsa|hs|rs|es|utf|base|oauth|argon|pbkdf|ed|tls|ipv|x|v)-?\d+[a-z]{0,2}\d{0,2}(?:-\w+)*)
    | \d+(?:st|nd|rd|th|[a-z]{1,2}|-?[a-z]{3,10})    # 2nd, 30s, 256-bit
    | [\d.:/TZ+-]*[.:/-][\d.:/TZ+-]*                 # a date, a time or a version
    | .*\[.*\].* | \\.* | .*\(.*[|?\\].*\).*         # a regular expression
    | [A-Za-z_]+(?:\.[A-Za-z_]+)*\.[a-z]+:\d+        # file.py:12
    """
)


def looks_random(value: str) -> bool:
    """Whether a generator wrote it: it falls into far shorter pieces than any name does."""
    if not _TOKEN.fullmatch(value):
        return False
    pieces = _PIECE.findall(value, 0, 64)
    joints = len(pieces) - len(re.findall(r"[A-Za-z\d]+", value[:64]))
    wordy = sum(len(piece) for piece in pieces if len(piece) > 3 and _is_pronounceable(piece))
    return joints >= 3 and wordy < (0.6 if joints < 6 or value.isalpha() else 0.8) * sum(map(len, pieces))


def _is_pronounceable(piece: str) -> bool:
    return re.fullmatch(
        r"(?i)[^aeiouy\d]{0,3}(?:[aeiouy]{1,2}[^aeiouy\d]{1,3})*[aeiouy]{0,2}", piece
    ) is not None and (piece.strip("abcdef") != "")


def looks_like_code(value: str) -> bool:
    return _CODE.fullmatch(value) is not None or looks_random(value)


def looks_like_password(value: str) -> bool:
    """Whether it could be no ordinary word: it mixes letters with digits or signs, or is random."""
    if (
        not 6 <= len(value) <= 8192
        or " " in value
        or is_reference(value)
        or _NOT_A_PASSWORD.fullmatch(value[:100])
    ):
        return False
    mixed = re.search(r"\d|\w[!@#$%^&*+]+\w", value) and re.search(r"[A-Za-z]", value)
    return bool(mixed) or looks_random(value)


def is_strong_password(value: str) -> bool:
    """Whether it also has both letter cases, which the names of files and settings seldom do."""
    return looks_like_password(value) and value not in (value.lower(), value.upper()) and "/" not in value


def is_reference(value: str) -> bool:
    """Whether it is a variable, a template's gap or an obvious stand-in."""
    return _REFERENCE.fullmatch(value) is not None and not (
        value[0] in "{<" and looks_random(value[1:].rstrip("}>"))
    )
