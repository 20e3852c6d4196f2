"""Reads a user's redaction rules from a TOML file."""

import tomllib
from pathlib import Path

import msgspec

from verdict.domain.errors import InputError
from verdict.domain.redaction import RedactionRules


def load_rules(path: str | Path) -> RedactionRules:
    try:
        return msgspec.convert(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")), RedactionRules)
    except OSError as error:
        raise InputError(f"Cannot read the redaction rules {path}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"The redaction rules {path} (TOML, UTF-8) are not valid: {error}") from error
