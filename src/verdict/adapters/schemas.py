"""Checking a model's JSON against the schema that it was given."""

import json
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, validators
from referencing import Registry


def fits_schema(value: Any, schema: dict[str, Any]) -> bool | None:
    """None if the schema is itself at fault."""
    try:
        return bool(_validator(json.dumps(schema)).is_valid(value))
    except Exception:  # a schema that passes its check can still fail in use, with an error of any type
        return None


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    kind = validators.validator_for(schema, Draft202012Validator)
    kind.check_schema(schema)
    # With an empty registry, a `$ref` to an address is never fetched.
    return kind(schema, registry=Registry())
