"""Rubrics in TOML, and sentinel sets in JSON Lines."""

from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from verdict.adapters.importers.json_lines import json_objects
from verdict.adapters.importers.table.columns import plain
from verdict.adapters.toml_files import read_toml
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Skip
from verdict.domain.scores.calibration import SentinelExample
from verdict.domain.scores.judging import Rubric
from verdict.domain.values import Verdict, clean_text

_MAX_SENTINEL_EXAMPLES = 10_000

_SENTINEL_KEYS = {plain(name): name for name in ("set_name", *SentinelExample.__struct_fields__)}


def load_rubric(path: str | PathLike[str]) -> Rubric:
    table = read_toml(path, "the rubric")
    if isinstance(table.get("version"), float):
        raise InputError(f"The rubric {path} needs its version in quotation marks, since 1.10 would be 1.1")
    if isinstance(table.get("version"), int):
        table["version"] = str(table["version"])
    try:
        return msgspec.convert(table, Rubric)
    except ValueError as error:
        raise InputError(f"The rubric {path} is not valid: {error}") from error


def load_sentinel_set(path: str | PathLike[str]) -> tuple[str, list[SentinelExample]]:
    """The set's name and examples. One bad row refuses the file, since a smaller set would be another test."""
    name, examples = Path(path).stem, dict[str, SentinelExample]()
    with Path(path).open("rb") as stream:
        for item in json_objects(stream):
            if isinstance(item, Skip):
                raise InputError(
                    f"{path}, {item.location}: {item.detail}. A set has one JSON object on each line"
                )
            location, written = item
            row = {known: each for key, each in written.items() if (known := _SENTINEL_KEYS.get(plain(key)))}
            if row.keys() == {"set_name"} and not examples:
                name = clean_text(str(row["set_name"] or "")).strip() or name
                continue
            example = _example(row, f"{path}, {location}")
            if examples.setdefault(example.sentinel_id, example) is not example:
                raise InputError(f"{path}, {location}: the sentinel_id {example.sentinel_id!r} is used twice")
            if len(examples) > _MAX_SENTINEL_EXAMPLES:
                raise InputError(f"{path} has more than {_MAX_SENTINEL_EXAMPLES:,} examples")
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
