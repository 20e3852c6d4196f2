"""Records as rows: a field is the column of the same name, so a new field needs only its migration."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from enum import Enum
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, Generic, TypeVar, get_args

import msgspec
from msgspec import Struct

from verdict.adapters.sql.database import Row
from verdict.domain.times import from_micros, to_micros

S = TypeVar("S", bound=Struct)
Convert = Callable[[Any], Any]


class RowCodec(Generic[S]):
    """Times become microseconds, flags 0 or 1, enums their value, and anything nested JSON text."""

    def __init__(self, record_type: type[S], without: Collection[str] = ()) -> None:
        fields = [field for field in msgspec.structs.fields(record_type) if field.name not in without]
        self.columns = tuple(field.name for field in fields)
        self._type = record_type
        self._values = attrgetter(*self.columns)
        self._converted = [
            (position, *converters)
            for position, field in enumerate(fields)
            if (converters := _converters(field.type))
        ]

    def select(self, alias: str) -> str:
        return ", ".join(f"{alias}.{column}" for column in self.columns)

    def row(self, record: S) -> list[Any]:
        values = list(self._values(record))
        for position, encode, _ in self._converted:
            if values[position] is not None:
                values[position] = encode(values[position])
        return values

    def record(self, row: Row, **rest: Any) -> S:
        """Reads the row's first columns. `rest` gives the fields that were left out."""
        values = list(row[: len(self.columns)])
        for position, _, decode in self._converted:
            if values[position] is not None:
                values[position] = decode(values[position])
        return self._type(**dict(zip(self.columns, values, strict=True)), **rest)


def insert_sql(table: str, columns: Sequence[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def upsert_sql(table: str, columns: Sequence[str], key: Sequence[str], keep: Collection[str] = ()) -> str:
    """Inserts a row, or replaces all of it but `keep` if its key is known."""
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in (*key, *keep))
    return f"{insert_sql(table, columns)} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _converters(annotation: Any) -> tuple[Convert, Convert] | None:
    kinds = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    kind = next(each for each in kinds if each is not NoneType)
    if kind in (str, int, float, bytes):
        return None
    if kind is bool:
        return int, bool
    if kind is datetime:
        return to_micros, from_micros
    if isinstance(kind, type) and issubclass(kind, Enum):
        return attrgetter("value"), kind
    return to_json, msgspec.json.Decoder(annotation).decode
