"""Tells a secret's own value from text that only describes or refers to one."""

import re

_TOKEN = re.compile(r"[\w+/%.~:|-]{12,}+={0,2}", re.ASCII)
_CODE = re.compile(r"\d{3,10}|\d{3,4}[ -]\d{3,4}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SYLLABLES = re.compile(r"(?i)(?![a-f]+$)[^aeiouy\d]{0,3}(?:[aeiouy]{1,2}[^aeiouy\d]{1,3})*[aeiouy]{0,2}")
_MIXED = re.compile(r"(?=.*[A-Za-z]).*?(?:\d|\w[!@#$%^&*+]++\w)")
_REFERENCE = re.compile(
    r"""(?x)(?:(?i:bearer|basic|token)\ )?(?:
      \$(?:[A-Z_][A-Z\d_]*+|[a-z_]++(?:[A-Z][a-z]++)*|\d|env:\w++)(?:(?:\.|->)\w++)*  # $TOKEN
    | [$#%@]?\{[\w\ .:{}\[\]()'"|?!$-]*+ | \$\(.*           # ${TOKEN}, {{ token }}, $(cat file)
    | %\w++% | %(?:\(\w++\))?[sdvq]                         # %TOKEN%, %s
    | <[A-Za-z\ /|_-]*+>? | \[(?:[A-Z]++|filtered|hidden)]  # <your key>, [MASK]
    | (?i:(?:[a-z]++[_-])?your[_\ -][a-z_\ -]++)            # YOUR_API_KEY
    | (?:[a-z]{2,6}[_-]){0,2}(?:[*.•…?]++|[xX]{3,}+)        # ****, sk-...
    | true | false | null | include | omit | same-origin    # a setting
    )"""
)
_NOT_A_PASSWORD = re.compile(
    r"""(?x)
      \w++://.* | [~.]{0,2}(?:/[A-Z]?[a-z._\d-]*+)++   # an address or a path
    | \d++(?:[a-z]{1,2}|-?[a-z]{3,10})                 # 2nd, 30s, 256-bit
    | \d++[.:/-][\d.:/TZ+-]*+                          # a date, a time or a version
    | [^\[]*+\[.*].* | \\.* | [^(]*+\(.*[|?\\].*       # a regular expression
    | [A-Za-z_.]+\.[a-z]++:\d++                        # file.py:12
    | (?i:(?:sha|md|aes|rsa|[her]s|utf|base|oauth|argon|pbkdf|ed|tls|ipv|x|v)-?\d++[a-z]{0,2}(?:-\w++)*+)
    """
)
# Only the start of a long value is examined.
_SAMPLE = 64


def looks_random(value: str) -> bool:
    """Whether a generator wrote it: it falls into many short pieces, few of which can be pronounced."""
    if not _TOKEN.fullmatch(value):
        return False
    pieces = _PIECE.findall(value, 0, _SAMPLE)
    joints = len(pieces) - len(re.findall(r"[A-Za-z\d]+", value[:_SAMPLE]))
    wordy = sum(len(piece) for piece in pieces if len(piece) > 3 and _SYLLABLES.fullmatch(piece))
    allowed = 0.6 if joints < 6 or value.isalpha() else 0.8
    return joints >= 3 and wordy < allowed * sum(map(len, pieces))


def looks_like_code(value: str) -> bool:
    return _CODE.fullmatch(value) is not None or looks_random(value)


def looks_like_password(value: str) -> bool:
    """Whether it could be no ordinary word: it mixes letters with digits or signs, or is random."""
    sample = value[:_SAMPLE]
    if len(value) < 6 or " " in value or is_reference(value) or _NOT_A_PASSWORD.fullmatch(sample):
        return False
    return _MIXED.match(sample) is not None or looks_random(value)


def is_strong_password(value: str) -> bool:
    """Whether it also has both letter cases, which the names of files and settings seldom do."""
    return looks_like_password(value) and value not in (value.lower(), value.upper()) and "/" not in value


def is_reference(value: str) -> bool:
    """Whether it is a variable, a template's gap or an obvious stand-in."""
    return _REFERENCE.fullmatch(value) is not None and not (
        value[0] in "{<" and looks_random(value[1:].rstrip("}>"))
    )
