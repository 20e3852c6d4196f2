"""Reads a user's redaction rules from a TOML file."""

from pathlib import Path

import msgspec

from verdict.adapters.toml_files import read_toml
from verdict.domain.errors import InputError
from verdict.domain.redaction import RedactionRules


def load_rules(path: str | Path) -> RedactionRules:
    table = read_toml(path, "the redaction rules")
    try:
        return msgspec.convert(table, RedactionRules)
    except ValueError as error:
        remedy = (
            ". Put fields and disable above [patterns]" if "`array` - at `$.patterns" in str(error) else ""
        )
        raise InputError(f"The redaction rules {path} are not valid: {error}{remedy}") from error
