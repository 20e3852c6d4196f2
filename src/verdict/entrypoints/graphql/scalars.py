"""The schema's scalars, written as the command line's JSON writes them."""

from datetime import date, datetime
from typing import Any, NewType, get_origin

import msgspec
import strawberry
from graphql import GraphQLError

from verdict.domain.values import as_utc

Int64 = NewType("Int64", int)
Json = NewType("Json", object)
Base64 = NewType("Base64", str)


def scalar_for(hint: Any, *, given: bool) -> Any:
    """The scalar for a Python type, or None. GraphQL's own Int has 32 bits, too few for a month of tokens."""
    if hint is Any or get_origin(hint) is dict:
        return Json
    if hint is int:
        return int if given else Int64
    if hint is bytes:
        return Base64
    return hint if hint in (str, float, bool, date, datetime) else None


def _moment(written: Any) -> datetime:
    try:
        return as_utc(datetime.fromisoformat(written))
    except (TypeError, ValueError, OverflowError):
        raise GraphQLError("A DateTime is written like 2026-12-01T09:30:00Z") from None


SCALARS: dict[object, Any] = {
    Int64: strawberry.scalar(name="Int64", description="A 64-bit integer, as a JSON number.", serialize=int),
    Json: strawberry.scalar(name="JSON", description="Any JSON value.", serialize=msgspec.to_builtins),
    Base64: strawberry.scalar(name="Base64", description="Bytes, in standard Base64."),
    datetime: strawberry.scalar(
        name="DateTime",
        description="An instant in ISO 8601. Without a zone, it is taken as UTC.",
        serialize=msgspec.to_builtins,
        parse_value=_moment,
    ),
}
