"""What a user may choose about redaction."""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from verdict.domain.errors import InputError
from verdict.domain.redaction.placeholders import Kind

_KIND_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")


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
            if kind.upper() not in Kind.__members__:
                raise InputError(f"cannot disable {kind!r}: the kinds are {', '.join(sorted(Kind))}")

    def __hash__(self) -> int:
        return hash((frozenset(self.patterns.items()), *self.fields, *self.disable))


class RedactionPolicy(msgspec.Struct, frozen=True):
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
