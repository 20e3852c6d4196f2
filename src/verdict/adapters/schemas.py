"""Checking a model's JSON against the schema that it was given."""

import json
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable


def fits_schema(value: Any, schema: dict[str, Any]) -> bool | None:
    """None if the schema is itself at fault."""
    try:
        validator = _validator(json.dumps(schema))
        return validator and bool(validator.is_valid(value))
    except (Unresolvable, RecursionError):
        return None


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    kind = validators.validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError:
        return None
    # With an empty registry, a `$ref` to an address is never fetched.
    return kind(schema, registry=Registry())
