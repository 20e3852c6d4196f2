from enum import StrEnum
from typing import Literal

import pytest
import strawberry
from msgspec import Struct
from strawberry.schema.config import StrawberryConfig

from verdict.domain.errors import InputError
from verdict.entrypoints.graphql.mirror import Mirror, read_path
from verdict.entrypoints.graphql.scalars import SCALARS


class Colour(StrEnum):
    DARK_RED = "dark-red"


class Lid(Struct):
    colour: Colour


class Box(Struct):
    size: Literal["small", "large"] = "small"
    items: int = 1
    notes: dict[str, str | None] = {}
    lid: Lid | None = None
    secret: str = "kept"

    def __post_init__(self):
        if self.items < 0:
            raise InputError("Too few")

    @property
    def grams(self) -> tuple[int, ...]:
        return (self.items * 2**40,)


class Query: ...


def schema_of(fields):
    api = Mirror()
    api.output(Query, "Query")

    @api.field(Query)
    def echo(*, box: Box) -> Box:
        return box

    @api.field(Box)
    def items(box: Box) -> list[str]:
        return ["sock"] * box.items

    api.output(Box, "Box", fields)
    api.input(Box, "BoxInput", "size count=items notes lid")
    api.input(Lid, "LidInput", "colour")
    api.enum(Literal["large", "small"], "Size")
    api.enum(Colour, "Colour")
    config = StrawberryConfig(default_resolver=read_path, scalar_map=SCALARS)
    return strawberry.Schema(api.build()[Query], config=config)


SCHEMA = schema_of("size count=items notes grams lid.colour")


def echoed(box):
    return SCHEMA.execute_sync(f"{{ echo(box: {box}) {{ size count notes grams colour }} }}")


def test_only_named_fields_are_released_with_their_types():
    printed = " ".join(str(SCHEMA).split())
    box = "size: Size! count: Int64! notes: JSON! grams: [Int64!]! colour: Colour items: [String!]!"
    assert f"type Box {{ {box} }}" in printed
    assert "input BoxInput { size: Size = SMALL count: Int = 1 notes: JSON lid: LidInput }" in printed


def test_values_pass_through_the_struct_unchanged():
    given = '{size: LARGE, count: 0, notes: {a: null, b: ""}, lid: {colour: DARK_RED}}'
    expected = {
        "size": "LARGE",
        "count": 0,
        "notes": {"a": None, "b": ""},
        "grams": [0],
        "colour": "DARK_RED",
    }
    assert echoed(given).data["echo"] == expected


@pytest.mark.parametrize("given", ["{}", "{size: null, count: null, notes: null, lid: null}"])
def test_null_means_the_default(given):
    assert echoed(given).data["echo"] == {
        "size": "SMALL",
        "count": 1,
        "notes": {},
        "grams": [2**40],
        "colour": None,
    }


@pytest.mark.parametrize(
    ("given", "complaint"), [("{count: -1}", "^Too few$"), ("{notes: [1]}", "Expected `object`")]
)
def test_the_struct_refuses_bad_input(given, complaint):
    with pytest.raises(InputError, match=complaint):
        raise echoed(given).errors[0].original_error


def test_an_undeclared_struct_cannot_slip_in():
    with pytest.raises(TypeError, match=r"Lid.* has not been declared"):
        schema_of("lid")
