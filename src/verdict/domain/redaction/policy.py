"""What a user may choose about redaction, and the placeholders that stand for what was removed."""

import hmac
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum, auto

import msgspec

from verdict.domain.errors import InputError

REDACTED = "<REDACTED>"
OVERSIZE = "<OMITTED:oversize>"
BOUNDED = "<OMITTED:bounded>"
INVALID = "<OMITTED:invalid>"
NON_FINITE = "<OMITTED:non_finite>"
_OMISSIONS = "bounded|oversize|non_finite|invalid|image|audio|video|file"

_KIND_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")


class SensitiveKind(StrEnum):
    """The built-in kinds. Of two that cover the same text, the earlier names the placeholder."""

    PRIVATE_KEY = auto()
    PROVIDER_KEY = auto()
    GITHUB_TOKEN = auto()
    SERVICE_TOKEN = auto()
    BEARER_TOKEN = auto()
    BASIC_AUTH = auto()
    JWT = auto()
    SECRET = auto()
    EMAIL = auto()
    IBAN = auto()
    CREDIT_CARD = auto()
    SSN = auto()
    IPV6 = auto()
    IP = auto()
    PHONE = auto()


class Placeholders:
    """Writes and recognises placeholders. With a key, they carry a digest of what they replace."""

    def __init__(self, own_kinds: Iterable[str], key: str | None) -> None:
        labels = "|".join(kind.upper() for kind in (*SensitiveKind, "url", *own_kinds))
        self.pattern = re.compile(
            rf"<(?:{labels})(?::[0-9a-f]{{12}})?>|{REDACTED}|<OMITTED:(?:{_OMISSIONS})>"
        )
        self._key = None if key is None else key.encode(errors="surrogatepass")

    def write(self, kind: str, value: str) -> str:
        if self._key is None:
            return f"<{kind.upper()}>"
        return f"<{kind.upper()}:{hmac.digest(self._key, value.encode(), 'sha256').hex()[:12]}>"


def _names(setting: str, names: object) -> Iterator[str]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{setting} must be a list of names")
    return iter(names)


def _check_pattern(name: object, pattern: object) -> None:
    if not (isinstance(name, str) and _KIND_NAME.fullmatch(name)):
        raise InputError(f"the pattern name {name!r} must be a letter and up to 39 letters, digits or _")
    if not isinstance(pattern, str):
        raise InputError(f"the pattern {name} must be a string")
    if "\b" in pattern:
        raise InputError(
            f"the pattern {name} has a backspace for \\b; write it in 'single' quotes, or as r'...'"
        )
    try:
        matches_nothing = re.compile(pattern).fullmatch("")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the pattern {name} is not a regular expression: {error}") from error
    if matches_nothing:
        raise InputError(f"the pattern {name} matches empty text")


class RedactionRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A user's additions to the built-in rules, and exceptions from them."""

    patterns: Mapping[str, str] = {}
    """Regular expressions by the name of their placeholder. A group called `value` narrows what goes."""
    fields: Sequence[str] = ()
    """Field names whose values are secret, in any spelling: `door_code` covers `frontDoorCode`."""
    disable: Sequence[str] = ()
    """Built-in kinds to leave alone, such as `ip`."""

    def __post_init__(self) -> None:
        if not isinstance(self.patterns, Mapping):
            raise InputError("patterns must map a name to a regular expression")
        for name, pattern in self.patterns.items():
            _check_pattern(name, pattern)
        for field in _names("fields", self.fields):
            if not any(map(str.isalnum, field)):
                raise InputError(f"the field name {field!r} has no letter or digit")
        for kind in _names("disable", self.disable):
            if kind.upper() not in SensitiveKind.__members__:
                raise InputError(f"cannot disable {kind!r}: the kinds are {', '.join(sorted(SensitiveKind))}")

    def __hash__(self) -> int:
        return hash((frozenset(self.patterns.items()), *self.fields, *self.disable))


class RedactionPolicy(msgspec.Struct, frozen=True):
    """How to redact. In `hash` mode a placeholder carries a digest, under `secret`, of what it replaces."""

    mode: str = "redact"
    secret: str | None = None
    rules: RedactionRules = RedactionRules()

    def __post_init__(self) -> None:
        if self.mode not in ("redact", "hash"):
            raise InputError(f"The redaction mode must be 'redact' or 'hash', not {self.mode!r}")
        if self.mode == "hash" and not (isinstance(self.secret, str) and self.secret):
            raise InputError("The redaction mode 'hash' needs a redaction secret")
        if not isinstance(self.rules, RedactionRules):
            raise InputError(f"Redaction rules must be RedactionRules, not {type(self.rules).__name__}")

    def __repr__(self) -> str:
        return f"RedactionPolicy(mode={self.mode!r}, rules={self.rules!r})"  # never the secret
