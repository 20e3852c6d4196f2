"""Rubrics in TOML, and sentinel sets in JSON Lines."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from verdict.adapters.importers.json_lines import json_objects
from verdict.domain.errors import InputError
from verdict.domain.evaluation.health import SentinelExample
from verdict.domain.evaluation.rubric import Rubric
from verdict.domain.judgment import Verdict
from verdict.domain.records import Skip
from verdict.domain.text import clean_text

MAX_SENTINEL_EXAMPLES = 10_000


def load_rubric(path: str | PathLike[str]) -> Rubric:
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        if isinstance(table.get("version"), int):
            table["version"] = str(table["version"])
        return msgspec.convert(table, Rubric)
    except OSError as error:
        raise InputError(f"Cannot read the rubric {path}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"The rubric {path} (TOML, UTF-8) is not valid: {error}") from error


def load_sentinel_set(path: str | PathLike[str]) -> tuple[str, list[SentinelExample]]:
    """The set's name and examples. One bad row refuses the file, since a smaller set would be another test."""
    name, examples = Path(path).stem, dict[str, SentinelExample]()
    with Path(path).open("rb") as stream:
        for item in json_objects(stream):
            if isinstance(item, Skip):
                raise InputError(f"{path}, {item.location}: {item.detail}")
            location, row = item
            if row.keys() == {"set_name"} and isinstance(row["set_name"], str) and not examples:
                name = clean_text(row["set_name"])
                continue
            example = _example(row, f"{path}, {location}")
            if examples.setdefault(example.sentinel_id, example) is not example:
                raise InputError(f"{path}, {location}: the sentinel_id {example.sentinel_id!r} is used twice")
            if len(examples) > MAX_SENTINEL_EXAMPLES:
                raise InputError(f"{path} has more than {MAX_SENTINEL_EXAMPLES:,} examples")
    if not examples:
        raise InputError(f"{path} holds no example")
    return name, list(examples.values())


def _example(row: dict[str, Any], where: str) -> SentinelExample:
    labels = row.get("labels")
    words = (
        {name: str(label).strip().lower() for name, label in labels.items()}
        if isinstance(labels, dict)
        else {}
    )
    if not words or not set(words.values()) <= {Verdict.PASS, Verdict.FAIL}:
        raise InputError(f"{where}: labels must give PASS or FAIL for one or more dimensions")
    fields = {name: clean_text(value) if isinstance(value, str) else value for name, value in row.items()}
    if isinstance(row.get("sentinel_id"), int):
        fields["sentinel_id"] = str(row["sentinel_id"])
    try:
        return msgspec.convert({**fields, "labels": words}, SentinelExample)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}") from None
